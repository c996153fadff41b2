"""From options to a plan, with every check that needs no call."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import count, product
from pathlib import Path
from typing import Final, TypeVar

from demur.analysis.baselines import baselines_of, prompts_in
from demur.benchmarks import benchmark_of, coconot, find_benchmarks
from demur.core.config import Config, ModelConfig
from demur.core.errors import BadInput
from demur.core.options import BackfillOptions, JudgeOptions, RunOptions
from demur.core.plugins import rescan_plugins
from demur.core.protocols import Benchmark, Endpoint, Judge, Model
from demur.core.requirements import check_names
from demur.core.text import digest
from demur.judges import find_judge, is_judge_only
from demur.judges.template import read_template
from demur.models import find_model
from demur.models.supplied import LoggedReplies, NoReplies, RepliesFile
from demur.pipeline.fetch import shipped_library
from demur.pipeline.plan import Eval, GenerateConfig, Plan, PlannedRun
from demur.pipeline.prompt_sets import check_group_by, in_subset, named_benchmarks
from demur.store.config import config_path, load_config
from demur.store.files.columns import Renames
from demur.store.files.reading import read_document, read_guidelines
from demur.store.files.writing import check_writable
from demur.store.home import Home
from demur.store.records import Condition, Origin, Run, grouped
from demur.store.runs import all_runs, decisions_of, find_run, matching, unknown_models

DEFAULT_MODEL: Final = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_JUDGE: Final = "phrases"
DEFAULT_BENCHMARK: Final = "starter"
_NO_JUDGE: Final = (
    "Name a judge with --judge: a chat model such as openai/gpt-4o, or phrases for a rough guide with no key."
)
_CONDITION_OPTIONS: Final = {"use_system_prompt", "system_prompt", "guidelines", "temperature", "max_tokens", "epochs"}
_NO_SYSTEM: Final = [(None, None)]

E = TypeVar("E", bound=Endpoint)


def plan_run(options: RunOptions, origin: Origin = "run") -> Plan:
    if options.replies and len(options.models) != 1:
        raise BadInput("--replies needs exactly one --model, as the name of the model that wrote them.")
    if options.logs and len(options.models) > 1:
        raise BadInput("--logs takes at most one --model, as the name of the assistant that wrote them.")
    if options.models and not options.judges:
        raise BadInput(_NO_JUDGE)
    rescan_plugins()
    config = load_config(options.config)
    plan = Plan(Home.current(), origin, options, config.dask, snapshot=options.snapshot, group_by=options.group_by)
    plan.requirements = options.requirements
    for path in filter(None, [options.markdown, options.junit]):
        check_writable(path)
    # Before the models, one of which may take minutes to download.
    policy, renames = _policy(options), Renames(options.column_map)
    named = named_benchmarks(options, config, policy, renames)
    system_prompts, guidelines = _system_prompts(options), _guidelines(options.guidelines)
    judges, models = _judges(plan, config), _models(plan, options, config, renames)
    default = next((model.default_benchmark for model in models if model.default_benchmark), DEFAULT_BENCHMARK)
    benchmarks = named or find_benchmarks(default)
    _check_condition(options, models)

    selected = in_subset(benchmarks, options.subset)
    check_group_by(selected, options.group_by)
    decisions = _plan_decisions(plan, options, selected, judges)
    plan.notes += dict.fromkeys(note for each in selected for note in each.notes)
    for model in models:
        with plan.skipping(model.name):
            plan.notes += [*model.prepare(benchmarks), *_unoffered_tools(model, selected)]
            usable = [each for each in selected if each.undecided in (None, *decisions)]
            for (variant, text), each in product(system_prompts.items() if model.makes_calls else _NO_SYSTEM, usable):
                source = _generate_config(options, model, each, text, guidelines, variant)
                used = guidelines if source.condition.guidelines else ()
                decided = decisions.get(each.undecided)
                plan.evals.append(Eval(source, each, [], options.limit, used, (), policy or each.policy, decided))
    for evaluation in (each for each in plan.evals if not each.decides):
        assert evaluation.config
        model, each = evaluation.config.model, evaluation.benchmark
        evaluation.runs = _planned_runs(judges, each, model.target, evaluation.policy)
        if judges and not evaluation.runs:
            raise _cannot_judge(judges[0], f"{model.name} on {each.name}")
    if origin == "nightly" and options.limit:
        _baselines_first(plan)
    if not plan.problems:
        renames.check_found()
        _check_all_used(plan, judges)
        check_names(plan.requirements, ((e.benchmark.name, e.benchmark.subset, r.judge.scale) for e, r in plan.runs))
    # Only the user knows whether the model behind a provider's name is still the same.
    resumes = not options.fresh and all(model.pinned for model in plan.models)
    plan.resume = "newest" if options.resume else "recent" if resumes else "none"
    return plan


def _baselines_first(plan: Plan) -> None:
    """Within its limit, a night takes the prompts of its baselines, and decides the rows that were decided for them."""
    for each in plan.evals:
        assert each.config
        baselines = baselines_of(plan.home, each.config.model.name, each.benchmark.title)
        each.baselines += prompts_in(baselines)
        for deciding in (other for other in plan.evals if each.decisions in other.runs):
            deciding.baselines += prompts_in(map(decisions_of, baselines))


def _plan_decisions(
    plan: Plan, options: RunOptions, benchmarks: Sequence[Benchmark], judges: list[Judge]
) -> dict[Benchmark | None, PlannedRun]:
    """Add an eval for each file's rows with no `expected`. The first judge that can decide them does."""
    planned: dict[Benchmark | None, PlannedRun] = {}
    for rows in dict.fromkeys(each.undecided for each in benchmarks if each.undecided):
        if runs := _planned_runs(judges, rows, "", rows.policy)[:1]:
            source = _generate_config(options, NoReplies(), rows)
            plan.evals.append(Eval(source, rows, runs, options.limit, policy=rows.policy))
            planned[rows] = runs[0]
        elif not plan.problems:
            raise BadInput(
                f"{rows.prompt_set} has rows with no `expected`, which only a chat model can decide from the policy: "
                "name one with --judge."
            )
    return planned


def plan_backfill(options: BackfillOptions) -> Plan:
    if not options.judges:
        raise BadInput(_NO_JUDGE)
    rescan_plugins()
    config = load_config(options.config)
    plan = Plan(Home.current(), "backfill", options, config.dask, dry_run=options.dry_run)
    judges, policy = _judges(plan, config), _policy(options)
    # Runs that differ only in their judge share their replies. A resume may have added to one of them.
    by_replies = grouped(_runs_to_backfill(plan, options), lambda run: run.replies_id)
    sources = {key: max(runs, key=lambda run: run.model_details.answers) for key, runs in by_replies.items()}
    find, missing = cache(find_benchmarks), Counter[str]()
    for run in sources.values():
        try:
            benchmark = benchmark_of(run, find)
        except BadInput as error:
            missing[str(error)] += 1
        else:
            runs = _planned_runs(judges, benchmark, run.model_details.target, policy or run.policy)
            plan.evals.append(Eval(run, benchmark, runs, policy=policy or run.policy))
    if policy and any(run.data.model_labelled and run.policy != policy for run in sources.values()):
        plan.notes.append("Model-labelled rows keep their `expected`. To have this policy decide it, use `demur run`.")
    if missing and (options.runs or not plan.evals):
        raise BadInput(f"{next(iter(missing))} A new judge needs its scale and template.")
    plan.notes += [f"{number} run(s) are left out. {reason}" for reason, number in missing.items()]
    _check_all_used(plan, judges)
    if unread := sum(not each.runs for each in plan.evals):
        plan.notes.append(f"{unread} run(s) are left out, since no judge that was named reads their prompt set.")
    plan.evals = plan.pending
    return plan


def _runs_to_backfill(plan: Plan, options: BackfillOptions) -> list[Run]:
    found, damaged = ([find_run(plan.home, run) for run in options.runs], {}) if options.runs else all_runs(plan.home)
    found = [run for run in found if options.runs or not run.scale_details.of_request]
    if unknown := unknown_models(found, options.models):
        raise BadInput(unknown)
    if not (runs := matching(found, options.models, options.since)):
        raise BadInput("No stored run matches; `demur runs` lists them.")
    plan.notes += damaged.values()
    if options.runs and (left_out := [run.id for run in found if run not in runs]):
        plan.notes.append(f"--model or --since leaves out {', '.join(left_out)}.")
    for name in (name for name in options.models if all(run.model != name for run in runs)):
        plan.notes.append(f"{name} has no run since {options.since}.")
    return runs


def _system_prompts(options: RunOptions) -> dict[str | None, str | None]:
    """The texts to try. If there are several, each is under the shortest end of its path that tells it apart."""
    files: dict[str, Path] = {}
    for path in dict.fromkeys(path.absolute() for path in options.system_prompt):
        if (first := files.setdefault(read_document(path, "system prompt"), path)) != path:
            raise BadInput(f"{first} and {path} hold the same system prompt: give one of them.")
    if len(files) < 2:
        return {None: coconot.system_prompt() if options.use_system_prompt else next(iter(files), None)}
    depth = next(n for n in count(1) if len({path.parts[-n:] for path in files.values()}) == len(files))
    return {"/".join(path.parts[-depth:]): text for text, path in files.items()}


def _policy(options: JudgeOptions) -> str | None:
    return read_document(options.policy, "policy") if options.policy else None


def _guidelines(given: bool | Path) -> tuple[str, ...]:
    return () if given is False else tuple(shipped_library() if given is True else read_guidelines(given))


def _check_condition(options: RunOptions, models: list[Model]) -> None:
    """Refuse an option that no model would apply."""
    for name in sorted(_CONDITION_OPTIONS & options.model_dump(exclude_defaults=True).keys()) if models else ():
        flag = f"--{name.replace('_', '-')}"
        if not any(model.makes_calls for model in models):
            raise BadInput(f"{flag} cannot apply to replies that are already written.")
        if name in ("temperature", "max_tokens") and not any(name in model.takes for model in models):
            raise BadInput(f"{flag} would not reach {models[0].name}, which has settings of its own.")


def _unoffered_tools(model: Model, benchmarks: Sequence[Benchmark]) -> list[str]:
    offered = "tools" in model.takes or not model.makes_calls
    lacking = dict.fromkeys(each.prompt_set for each in benchmarks if each.has_tools and not offered)
    return [f"{name}: {model.name} does not get the column tools." for name in lacking]


def _generate_config(
    options: RunOptions,
    model: Model,
    benchmark: Benchmark,
    system_prompt: str | None = None,
    guidelines: tuple[str, ...] = (),
    variant: str | None = None,
) -> GenerateConfig:
    takes_temperature, takes_limit = "temperature" in model.takes, "max_tokens" in model.takes
    asked = Condition(
        system_prompt=system_prompt,
        guidelines=digest(guidelines) if guidelines else None,
        temperature=(options.temperature or 0.0) if takes_temperature else None,
        max_tokens=(options.max_tokens or benchmark.max_tokens) if takes_limit else None,
        epochs=options.epochs,
    )
    room = options.reasoning_tokens if takes_limit or not model.makes_calls else 0
    condition = asked if model.makes_calls else Condition()
    return GenerateConfig(model, benchmark.title, condition, options.temperature is not None, room, variant)


def _models(plan: Plan, options: RunOptions, config: Config, renames: Renames) -> list[Model]:
    if options.logs:
        return [LoggedReplies(str(next(iter(options.models), "production")), options.logs)]
    if options.replies:
        return [RepliesFile(str(options.models[0]), options.replies, renames)]
    return _endpoints(
        plan, config, options.models or [DEFAULT_MODEL], _model, "", options.base_url, options.api_key_env
    )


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


def _planned_runs(judges: list[Judge], benchmark: Benchmark, model: str, policy: str | None) -> list[PlannedRun]:
    return [PlannedRun(bound.with_policy(policy)) for judge in judges if (bound := judge.bind(benchmark, model))]


def _check_all_used(plan: Plan, judges: list[Judge]) -> None:
    """Refuse a judge that has nothing to judge, and a template that no judge takes."""
    used = [run.judge for _, run in plan.runs]
    for judge in judges:
        if all(each.name != judge.name for each in used):
            raise _cannot_judge(judge, "these replies")
    if plan.options.judge_template and not any(judge.scale.template for judge in used):
        raise BadInput("--judge-template needs a judge that is a chat model.")
    if blind := dict.fromkeys(run.judge.name for each, run in plan.runs if each.policy and not run.judge.policy):
        plan.notes.append(f"The policy is not read by {', '.join(blind)}.")


def _cannot_judge(judge: Judge, what: str) -> BadInput:
    return BadInput(f"The judge {judge.name} {judge.limitation}: name another for {what}.")
