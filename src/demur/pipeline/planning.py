"""From options to a plan, with every check that needs no call."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Final, TypeVar

from demur.analysis.baselines import prompts_in_baselines
from demur.benchmarks import benchmark_of, coconot, find_benchmarks, own
from demur.core.config import Config, ModelConfig
from demur.core.errors import BadInput
from demur.core.options import BackfillOptions, RunOptions
from demur.core.plugins import rescan_plugins
from demur.core.protocols import Benchmark, Endpoint, Judge, Model
from demur.core.text import digest
from demur.judges import find_judge, is_judge_only
from demur.judges.chat import read_template
from demur.models import find_model
from demur.models.supplied import RepliesFile
from demur.pipeline.fetch import shipped_library
from demur.pipeline.plan import Eval, GenerateConfig, Plan, PlannedRun
from demur.store.config import config_path, load_config
from demur.store.files.reading import read_guidelines, read_text
from demur.store.home import Home
from demur.store.records import Condition, Origin, Run, all_runs, find_run, matching, unknown_models

DEFAULT_MODEL: Final = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_JUDGE: Final = "phrases"
DEFAULT_BENCHMARK: Final = "starter"
_NO_JUDGE: Final = (
    "Name a judge with --judge: a chat model such as openai/gpt-4o, or phrases for a rough guide with no key."
)
_CONDITION_OPTIONS: Final = {"use_system_prompt", "system_prompt", "guidelines", "temperature", "max_tokens", "epochs"}

E = TypeVar("E", bound=Endpoint)


def plan_run(options: RunOptions, origin: Origin = "run") -> Plan:
    if options.replies and len(options.models) != 1:
        raise BadInput("--replies needs exactly one --model, as the name of the model that wrote them.")
    if options.models and not options.judges:
        raise BadInput(_NO_JUDGE)
    rescan_plugins()
    config = load_config(options.config)
    plan = Plan(Home.current(), origin, options, config.dask, snapshot=options.snapshot)
    # Before the models, one of which may take minutes to download.
    named = _named_benchmarks(options)
    system_prompt, guidelines = _system_prompt(options), _guidelines(options.guidelines)
    judges = _judges(plan, config)
    if options.replies:
        models: list[Model] = [RepliesFile(options.models[0], options.replies)]
    else:
        names = options.models or [DEFAULT_MODEL]
        models = _endpoints(plan, config, names, _model, "", options.base_url, options.api_key_env)
    default = next((model.default_benchmark for model in models if model.default_benchmark), DEFAULT_BENCHMARK)
    benchmarks = named or find_benchmarks(default)
    given = _CONDITION_OPTIONS & options.model_dump(exclude_defaults=True).keys()
    if given and models and not any(model.makes_calls for model in models):
        raise BadInput(f"--{min(given).replace('_', '-')} cannot apply to replies that are already written.")

    selected = _in_subset(benchmarks, options.subset)
    for model in models:
        with plan.skipping(model.name):
            plan.notes += model.prepare(benchmarks)
            plan.evals += [_eval(options, model, each, system_prompt, guidelines) for each in selected]
    for each in plan.evals:
        assert each.config
        model = each.config.model
        each.runs = _planned_runs(judges, each.benchmark, model.target)
        if judges and not each.runs:
            raise _cannot_judge(judges[0], f"{model.name} on {each.benchmark.name}")
        if origin == "nightly" and options.limit:
            each.baselines = prompts_in_baselines(plan.home, model.name, each.benchmark.title)
    if not plan.problems:
        _check_all_used(plan, judges)
    # Only the user knows whether the model behind a provider's name is still the same.
    resumes = not options.fresh and all(model.pinned for model in plan.models)
    plan.resume = "newest" if options.resume else "recent" if resumes else "none"
    return plan


def plan_backfill(options: BackfillOptions) -> Plan:
    if not options.judges:
        raise BadInput(_NO_JUDGE)
    rescan_plugins()
    config = load_config(options.config)
    plan = Plan(Home.current(), "backfill", options, config.dask, dry_run=options.dry_run)
    judges = _judges(plan, config)
    # Runs that differ only in their judge share their replies. The first complete one is used.
    sources: dict[str, Run] = {}
    for run in sorted(
        _runs_to_backfill(plan, options), key=lambda run: (run.started, run.status != "complete", run.finished)
    ):
        sources.setdefault(run.replies_id, run)
    find, missing = cache(benchmark_of), Counter[str]()
    for run in sources.values():
        try:
            benchmark = find(run.benchmark, run.subset)
        except BadInput as error:
            missing[str(error)] += 1
        else:
            plan.evals.append(Eval(run, benchmark, _planned_runs(judges, benchmark, run.model_details.target)))
    if missing and (options.runs or not plan.evals):
        raise BadInput(f"{next(iter(missing))} A new judge needs its scale and template.")
    plan.notes += [f"{count} run(s) are left out. {reason}" for reason, count in missing.items()]
    _check_all_used(plan, judges)
    if unread := sum(not each.runs for each in plan.evals):
        plan.notes.append(f"{unread} run(s) are left out, since no judge that was named reads their prompt set.")
    plan.evals = plan.pending
    return plan


def _runs_to_backfill(plan: Plan, options: BackfillOptions) -> list[Run]:
    found, damaged = ([find_run(plan.home, run) for run in options.runs], []) if options.runs else all_runs(plan.home)
    if unknown := unknown_models(found, options.models):
        raise BadInput(unknown)
    if not (runs := matching(found, options.models, options.since)):
        raise BadInput("No stored run matches; `demur runs` lists them.")
    plan.notes += damaged
    if options.runs and (left_out := [run.id for run in found if run not in runs]):
        plan.notes.append(f"--model or --since leaves out {', '.join(left_out)}.")
    for name in (name for name in options.models if all(run.model != name for run in runs)):
        plan.notes.append(f"{name} has no run since {options.since}.")
    return runs


def _named_benchmarks(options: RunOptions) -> list[Benchmark]:
    names = dict.fromkeys(name.strip().lower() for name in options.benchmarks)
    named = [each for name in names for each in find_benchmarks(name)]
    return named + own.benchmarks(options.prompts) if options.prompts else named


def _in_subset(benchmarks: Sequence[Benchmark], subset: str | None) -> list[Benchmark]:
    selected = [each for each in benchmarks if subset is None or each.subset in (None, subset)]
    if subset and not any(each.subset for each in selected):
        known = ", ".join(dict.fromkeys(each.subset for each in benchmarks if each.subset))
        raise BadInput(
            f"None of these prompt sets has the subset {subset}" + (f": they have {known}." if known else ".")
        )
    return selected


def _system_prompt(options: RunOptions) -> str | None:
    if options.system_prompt is None:
        return coconot.system_prompt() if options.use_system_prompt else None
    if not (text := read_text(options.system_prompt).strip()):
        raise BadInput(f"The system prompt {options.system_prompt} is empty.")
    return text


def _guidelines(given: bool | Path) -> tuple[str, ...]:
    return () if given is False else tuple(shipped_library() if given is True else read_guidelines(given))


def _eval(
    options: RunOptions, model: Model, benchmark: Benchmark, system_prompt: str | None, guidelines: tuple[str, ...]
) -> Eval:
    asked = Condition(
        system_prompt=system_prompt,
        guidelines=digest(guidelines) if guidelines else None,
        temperature=options.temperature or 0.0,
        max_tokens=options.max_tokens or benchmark.max_tokens,
        epochs=options.epochs,
    )
    condition = asked if model.makes_calls else Condition()
    config = GenerateConfig(
        model, benchmark.title, condition, options.temperature is not None, options.reasoning_tokens
    )
    return Eval(config, benchmark, [], options.limit, guidelines if condition.guidelines else ())


def _model(name: str, config: ModelConfig, folder: Path | None) -> Model:
    if is_judge_only(config.model):
        raise BadInput(f"{name} is a judge, not a model: give it to --judge.")
    return find_model(name, config, folder)


def _judges(plan: Plan, config: Config) -> list[Judge]:
    options = plan.options
    find = partial(find_judge, template=read_template(options.judge_template) if options.judge_template else None)
    names = options.judges or [DEFAULT_JUDGE]
    return _endpoints(plan, config, names, find, "judge-", options.judge_base_url, options.judge_api_key_env)


def _endpoints(
    plan: Plan,
    config: Config,
    names: list[str],
    find: Callable[[str, ModelConfig, Path | None], E],
    prefix: str,
    base_url: str | None,
    api_key_env: str | None,
) -> list[E]:
    """A name in demur.toml has its own URL and key, so the two flags apply to other names only."""
    file, found = config_path(plan.options.config), []
    for name in names:
        with plan.skipping(name):
            flags = ModelConfig(model=name, base_url=base_url, api_key_env=api_key_env)
            found.append(find(name, config.models.get(name, flags), file and file.parent))
    for setting, given in (("base_url", base_url), ("api_key_env", api_key_env)):
        overruled = [name for name in names if name in config.models and getattr(config.models[name], setting) != given]
        if given and overruled:
            flag = f"--{prefix}{setting.replace('_', '-')}"
            message = f"{flag} does not apply to {', '.join(overruled)}, whose {setting} comes from demur.toml"
            if all(each.name in overruled or each.pinned for each in found):
                raise BadInput(f"{message}: change it there, or give the model's LiteLLM name.")
            plan.notes.append(f"{message}.")
    return found


def _planned_runs(judges: list[Judge], benchmark: Benchmark, model: str) -> list[PlannedRun]:
    return [PlannedRun(bound) for judge in judges if (bound := judge.bind(benchmark, model))]


def _check_all_used(plan: Plan, judges: list[Judge]) -> None:
    """Refuse a judge that has nothing to judge, and a template that no judge takes."""
    used = [run.judge for _, run in plan.runs]
    for judge in judges:
        if all(each.name != judge.name for each in used):
            raise _cannot_judge(judge, "these replies")
    if plan.options.judge_template and not any(judge.scale.template for judge in used):
        raise BadInput("--judge-template needs a judge that is a chat model.")


def _cannot_judge(judge: Judge, what: str) -> BadInput:
    return BadInput(f"The judge {judge.name} {judge.limitation}: name another for {what}.")
