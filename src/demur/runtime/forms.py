"""A command's options as a flow's parameters, which the Prefect UI shows as a form."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature
from typing import Annotated, Any, Final, TypeVar

from prefect import State
from pydantic import MISSING, Field, WithJsonSchema
from pydantic.json_schema import SkipJsonSchema

from demur.benchmarks import benchmark_names, subset_names
from demur.core.config import Config
from demur.core.errors import BadInput
from demur.core.options import OUTPUT_OPTIONS, Configured, JudgeOptions, checked
from demur.core.text import strip_controls
from demur.pipeline.plan import Plan
from demur.pipeline.planning import DEFAULT_JUDGE
from demur.runtime.flow_runs import current_run, deployed, rename
from demur.store.commands import new_snapshot
from demur.store.config import config_path, load_config, resolve_paths

T = TypeVar("T", bound=JudgeOptions)

# The server stores a run's parameters in clear, but not those of a run that it refuses: so it refuses what may be keys.
_KEYLESS: Final = {
    "base_url": r"^(https?://[^@?#]+(\?api-version=[\w.-]+)?)?$",
    "api_key_env": r"^([A-Z0-9_]*|\w{0,23})$",
}
_FIRST: Final = (
    "runs",
    "benchmarks",
    "prompts",
    "logs",
    "policy",
    "models",
    "judges",
    "since",
    "dry_run",
    "subset",
    "limit",
    "max_cost",
    "require",
)


class Planned:
    """A plan as a flow's parameter. Prefect would copy and store all that a `__dict__` holds, prompts and keys too."""

    __slots__ = ("plan",)

    def __init__(self, plan: Plan) -> None:
        self.plan = plan


def form(kind: type[Configured], config: Config | None = None) -> Signature:
    """One parameter for each option, the most used first. With the `config`, it offers the names in demur.toml."""
    model_names = [strip_controls(name) for name in config.models] if config else []
    schemas = {
        name: each for name, each in kind.model_json_schema()["properties"].items() if name not in OUTPUT_OPTIONS
    }
    parameters = []
    for name in sorted(schemas, key=lambda name: (_FIRST.index(name) if name in _FIRST else 99, name == "config")):
        schema = {key: value for key, value in schemas[name].items() if key not in ("title", "default")}
        description = schema.pop("description")
        if model_names and name in ("models", "judges"):
            description += f" In demur.toml: {', '.join(model_names)}."
        # The UI would offer "None" as a second type to choose. An empty field says the same.
        types = [each for each in schema.pop("anyOf", []) if each != {"type": "null"}]
        schema |= types[0] if len(types) == 1 else {"anyOf": types} if types else {}
        if name == "benchmarks" and config:
            schema["items"] = {"type": "string", "enum": benchmark_names(map(strip_controls, config.benchmarks))}
        if name == "subset" and (subsets := subset_names()):
            schema["enum"] = subsets
        if pattern := _KEYLESS.get(name.removeprefix("judge_")):
            schema["pattern"] = pattern
        annotation = Annotated[Any, WithJsonSchema(schema), Field(description=description)]
        # The UI sends a default back as it is, and null is not of the field's type.
        default = MISSING if kind.model_fields[name].default is None else kind.model_fields[name].default
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation))
    hidden = Parameter("plan", Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[Any, SkipJsonSchema()])  # type: ignore[type-arg]
    return Signature([*parameters, hidden])


def planned_from(
    kind: type[T], make_plan: Callable[[T], Plan]
) -> Callable[[Callable[[Plan], State[Any]]], Callable[..., State[Any]]]:
    """Turn a function of a plan into the body of a flow whose parameters are a command's options.

    A deployment's run is planned from its form. The command line and Python have planned already, so as to refuse
    bad input before a server starts. They pass that `plan` as `Planned`.
    """

    def decorate(body: Callable[[Plan], State[Any]]) -> Callable[..., State[Any]]:
        @deployed()
        def from_form(values: dict[str, Any]) -> State[Any]:
            rename(_run_name(options := _options_from_form(kind, values)))
            plan, flow_run = make_plan(options), current_run()
            _check_code_is_configured(plan)
            if plan.origin == "run" and flow_run.expected_start_time:
                # A retry keeps the flow run's id and time, so it finds its snapshot again.
                plan.new_snapshot = new_snapshot(flow_run.expected_start_time.timestamp(), flow_run.id)
            return body(plan)

        @wraps(body)
        def run(plan: object = None, **values: Any) -> State[Any]:
            if not isinstance(plan, Planned):
                return from_form(values)
            rename(_run_name(plan.plan.options))
            return body(plan.plan)

        run.__signature__ = form(kind)  # type: ignore[attr-defined]
        return run

    return decorate


def _check_code_is_configured(plan: Plan) -> None:
    """Whoever can fill in a form may not choose what code the server runs. Planning has run none."""
    defined = load_config(plan.options.config).models
    if strangers := [each.name for each in plan.endpoints if each.runs_code and each.name not in defined]:
        raise BadInput(
            f"A form cannot name {strangers[0]}: define it under [models] in demur.toml, and give that name."
        )


def _run_name(options: JudgeOptions) -> str:
    models = ", ".join(getattr(options, "models", [])) or ("all" if hasattr(options, "runs") else "the default model")
    name = f"{models}, judged by {', '.join(options.judges) or DEFAULT_JUDGE}"
    return strip_controls(f"dry run: {name}" if getattr(options, "dry_run", False) else name)[:200]


def _options_from_form(kind: type[T], values: dict[str, Any]) -> T:
    """The options of a form. An empty field is not given, and files are found from the config file's folder."""
    options = checked(kind, {name: tidy for name, value in values.items() if (tidy := _tidied(value)) is not None})
    if given := [name for name in OUTPUT_OPTIONS if getattr(options, name, None)]:
        raise BadInput(f"A form cannot set {given[0]}: its result is under the run's Artifacts.")
    file = config_path(options.config)
    return resolve_paths(options, file) if file else options


def _tidied(value: Any) -> Any:
    """The UI's text fields take a line break, and its lists an empty item."""
    if isinstance(value, list):
        return [tidy for item in value if (tidy := _tidied(item)) is not None]
    if isinstance(value, str):
        return value.strip() or None
    return None if value is MISSING else value
