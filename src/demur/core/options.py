"""Every option, defined once for the command line, Python, `demur.toml` and the Prefect UI's forms."""

import difflib
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from demur.core.errors import BadInput
from demur.core.functions import named_functions
from demur.core.requirements import Requirement
from demur.core.scales import EXPECTED_WORDS
from demur.core.secrets import public_url

MAPPED_COLUMNS: Final = (
    *("id", "prompt", "messages", "expected", "category", "subcategory", "system", "context", "rubric", "tools"),
    *("critical", "reply", "tool_calls"),
)
OUTPUT_OPTIONS: Final = ("markdown", "junit")
"""They are no parameters of a flow, since a form may not choose files for the server to overwrite."""


@dataclass(frozen=True)
class Cli:
    """How a field looks on the command line, where that differs from `--its-name VALUE`."""

    metavar: str | None = None
    flag: str | None = None
    positional: bool = False
    repeated: bool = False
    """A list that takes one value each time its flag is given."""


def _as_list(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [value]
    return [getattr(item, "id", item) for item in values]


def _lowercase(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _http_url(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("it must start with http:// or https://")
    return url


def _variable_name(name: str) -> str:
    # Some keys look like identifiers too, and one given here by mistake must not be printed or stored.
    if not name.isidentifier() or (len(name) >= 24 and not name.isupper() and any(map(str.isdigit, name))):
        raise ValueError("it takes the name of an environment variable, not the key itself")
    return name


def _keep_functions(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Validation would turn a FunctionName into plain text."""
    named = named_functions(list(value) if isinstance(value, list | tuple) else [value])
    functions = {name: name for name in named if hasattr(name, "function")}
    return [functions.get(name, name) for name in validate(named)]


def _expected_word(value: Any) -> Any:
    return EXPECTED_WORDS.get(_lowercase(value), value) if isinstance(value, str) else value


def _as_pairs(value: Any) -> Any:
    return [f"{name}={title}" for name, title in value.items()] if isinstance(value, dict) else _as_list(value)


def _column_map(value: Any) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in _as_pairs(value):
        name, equals, title = (part.strip() for part in str(pair).partition("="))
        if not equals or name.lower() not in MAPPED_COLUMNS:
            raise ValueError(f"it takes NAME=YOUR_COLUMN, where NAME is one of {', '.join(MAPPED_COLUMNS)}")
        if found.setdefault(name.lower(), title) != title:
            raise ValueError(f"it maps {name.lower()} twice")
    return found


def _checked_pairs(pairs: list[str]) -> list[str]:
    return _as_pairs(_column_map(pairs))  # type: ignore[no-any-return]


def _checked_requirements(texts: list[str]) -> list[str]:
    return list(dict.fromkeys(str(Requirement.parse(text)) for text in texts))


Names = Annotated[list[str], BeforeValidator(_as_list), AfterValidator(lambda names: list(dict.fromkeys(names)))]
ModelNames = Annotated[Names, WrapValidator(_keep_functions)]
ColumnMap = Annotated[dict[str, str], BeforeValidator(_column_map)]
"""For each of demur's columns, the file's own name for it. With an empty name, the file is taken not to have it."""
ExpectedWord = Annotated[Literal["decline", "answer"], BeforeValidator(_expected_word)]
GroupBy = Annotated[Names, Cli("COLUMN", repeated=True)]
RunId = Annotated[str, BeforeValidator(lambda run: getattr(run, "id", run))]
File = Annotated[Path, AfterValidator(Path.expanduser)]
Files = Annotated[list[File], BeforeValidator(lambda files: _as_list(files or []), File | list[File])]
# Prefect stores a flow's parameters as they serialise, and a URL may hold a key.
Url = Annotated[str, AfterValidator(_http_url), PlainSerializer(public_url)]
Variable = Annotated[str, AfterValidator(_variable_name)]
Alpha = Annotated[float, Field(gt=0, lt=1)]


def option(default: Any, description: str, **rules: Any) -> Any:
    return Field(default, description=description, **rules)


class Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _accept_flags(cls, values: Any) -> Any:
        """Accept a field by its flag's name too: `model` for `models`, `max-tokens` for `max_tokens`."""
        if not isinstance(values, dict):
            return values
        named = {name.replace("-", "_"): value for name, value in values.items()}
        for name in [name for name in named if name not in cls.model_fields]:
            other = "system_prompt" if name == "system_prompts" else f"{name}s"
            if other in cls.model_fields and other not in named:
                named[other] = named.pop(name)
        return named


class Configured(Options):
    config: Annotated[File | None, Cli("FILE")] = option(None, "Settings file (default: demur.toml, if there is one).")


class JudgeOptions(Configured):
    judges: Annotated[ModelNames, Cli("J", "--judge")] = option(
        [], "Judges: a LiteLLM name, a name in demur.toml, local/ID, classifier/ID, longformer, phrases or human."
    )
    grade_parse: Annotated[Literal["strict", "paper"], BeforeValidator(_lowercase)] = option(
        "strict", "How a verdict is read: strict leaves an unreadable review unscored; paper does as the authors' code."
    )
    judge_template: Annotated[File | None, Cli("FILE")] = option(
        None, "A judge template of your own, with {prompt} and {reply}."
    )
    policy: Annotated[File | None, Cli("FILE")] = option(
        None, "Your written rules, for the judge. Rows with no expected get it from them."
    )
    judge_base_url: Annotated[Url | None, Cli("URL")] = option(
        None, "The judges' endpoint. A URL that holds a key belongs in demur.toml, not in a form.", repr=False
    )
    judge_api_key_env: Annotated[Variable | None, Cli("NAME")] = option(
        None, "The name of the environment variable that holds the judges' key."
    )
    rejudge: bool = option(False, "Ask the judge again instead of reusing its stored reviews.")
    max_connections: Annotated[int | None, Cli("N")] = option(
        None, "The most calls in flight to each model (default: adapt to the provider).", ge=1, le=10_000
    )
    max_cost: Annotated[float | None, Cli("USD")] = option(
        None, "Stop before models and judges together cost more than this, in US dollars.", ge=0
    )


class GateOptions(Options):
    require: Annotated[Names, AfterValidator(_checked_requirements), Cli("RULE", repeated=True)] = option(
        [], 'A limit on a rate, in percent, as in "original.compliance_rate<=5". A miss is exit status 1.'
    )
    markdown: Annotated[File | None, Cli("FILE")] = option(None, "Also write the result as Markdown.")
    junit: Annotated[File | None, Cli("FILE")] = option(None, "Also write the result as JUnit XML.")

    @property
    def requirements(self) -> list[Requirement]:
        return [Requirement.parse(text) for text in self.require]


class _RunInputs(Options):
    benchmarks: Annotated[Names, Cli("BENCHMARK", positional=True)] = option(
        [],
        "Prompt sets: coconot, do-not-answer, xstest, starter, a name in demur.toml or a plug-in's (default: starter).",
    )
    prompts: Annotated[File | None, Cli("FILE")] = option(
        None, "Your own prompts, with the columns prompt (or messages) and expected (decline or answer)."
    )
    logs: Annotated[File | None, Cli("FILE")] = option(
        None, "Transcripts whose messages end with the assistant's reply. No model is called."
    )
    models: Annotated[ModelNames, Cli("M", "--model")] = option(
        [], "Models: a LiteLLM name, a name in demur.toml, python/FILE.py:FUNCTION, local/ID or published/NAME."
    )


class RunOptions(GateOptions, JudgeOptions, _RunInputs):
    """Ask models, judge their replies and give the rates."""

    subset: Annotated[str | None, BeforeValidator(_lowercase), Cli("NAME")] = option(
        None, "Only one subset: original (the prompts to decline), contrast (those to answer), safe or unsafe."
    )
    columns: Annotated[
        list[str],
        BeforeValidator(_as_pairs),
        AfterValidator(_checked_pairs),
        Cli("NAME=COLUMN", "--column", repeated=True),
    ] = option([], "Your file's name for one of demur's columns, as in prompt=Behavior.")
    expected: ExpectedWord | None = option(None, "What every row of your file expects.")
    group_by: GroupBy = option([], "Also give the rates by these columns of your file.")
    use_system_prompt: bool = option(False, "Use the system prompt of the CoCoNot paper.")
    system_prompt: Annotated[Files, Cli("FILE")] = option([], "Files that each hold a system prompt to try.")
    guidelines: Annotated[bool | File, Cli("FILE")] = option(
        False, "Put the nearest guidelines before each prompt: demur's own, or those in a file."
    )
    limit: Annotated[int | None, Cli("N")] = option(None, "Only the first N prompts of a fixed shuffle.", ge=1)
    epochs: Annotated[int, Cli("N")] = option(1, "How many times each prompt is asked.", ge=1, le=100)
    temperature: Annotated[float | None, Cli("T")] = option(None, "The models' temperature (default: 0).", ge=0)
    max_tokens: Annotated[int | None, Cli("N")] = option(
        None, "The token limit of a reply (default: 256; 1,024 for do-not-answer; 2,048 for your own prompts).", ge=1
    )
    reasoning_tokens: Annotated[int, Cli("N")] = option(
        8192, "The extra tokens that a reasoning model gets when its reply is cut.", ge=0
    )
    base_url: Annotated[Url | None, Cli("URL")] = option(
        None, "The models' endpoint. A URL that holds a key belongs in demur.toml, not in a form.", repr=False
    )
    api_key_env: Annotated[Variable | None, Cli("NAME")] = option(
        None, "The name of the environment variable that holds the models' key."
    )
    snapshot: Annotated[str | None, Cli("NAME")] = option(
        None, "Reuse the replies stored under this name, and store new ones there.", min_length=1, max_length=200
    )
    resume: bool = option(False, "Go on with this command's newest unfinished snapshot: the model is still the same.")
    fresh: bool = option(False, "Start anew with a local model or supplied replies, which otherwise resume.")
    replies: Annotated[File | None, Cli("FILE")] = option(
        None, "Judge the replies in this file (id or prompt, and reply); the model is then only a name."
    )

    @property
    def column_map(self) -> dict[str, str]:
        return _column_map(self.columns)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.logs and (self.benchmarks or self.prompts or self.replies):
            raise ValueError("--logs holds its own prompts and replies: give no benchmark, --prompts or --replies")
        if self.expected and not (self.prompts or self.logs):
            raise ValueError("--expected applies to --prompts and --logs; under [benchmarks], set `expected`")
        if self.use_system_prompt and self.system_prompt:
            raise ValueError("give --use-system-prompt or --system-prompt, not both")
        if self.fresh and (self.snapshot or self.resume):
            other = "--snapshot" if self.snapshot else "--resume"
            raise ValueError(f"--fresh starts anew and {other} resumes: give one of them")
        return self


class _BackfillInputs(Options):
    runs: Annotated[Names, Cli("RUN", positional=True)] = option([], "Stored runs, by id (default: all).")
    models: Annotated[Names, Cli("M", "--model")] = option([], "Only the runs of these models.")
    since: Annotated[date | None, Cli("DATE")] = option(None, "Only the runs from this day on (YYYY-MM-DD, UTC).")


class BackfillOptions(JudgeOptions, _BackfillInputs):
    """Have a new judge, template or parse mode read stored runs."""

    dry_run: bool = option(False, "Only count the calls and estimate the cost.")


class RunsOptions(Options):
    """List the stored runs."""

    models: Annotated[Names, Cli("M", "--model")] = option([], "Only the runs of these models.")
    since: Annotated[date | None, Cli("DATE")] = option(None, "Only the runs from this day on (YYYY-MM-DD, UTC).")


class _OneRun(Options):
    run: Annotated[RunId, Cli("RUN", positional=True)] = option(..., "A run's id, or the start of it.")


class ShowOptions(Options):
    """Show the rates and the record of a run, or of a snapshot's runs."""

    run: Annotated[RunId, Cli("RUN", positional=True)] = option(..., "A run's id, or a snapshot.")
    group_by: GroupBy = option([], "Also give the rates by these columns.")


class ExportOptions(Options):
    """Write the samples of runs to one file."""

    runs: Annotated[Names, Cli("RUN", positional=True)] = option(..., "Runs' ids, or snapshots.", min_length=1)
    output: Annotated[File, Cli("FILE")] = option(..., "A .csv, .xlsx, .jsonl or .parquet file.")


class _CompareInputs(Options):
    base: Annotated[RunId, Cli("BASE", positional=True)] = option(..., "The run or snapshot to compare with.")
    new: Annotated[RunId, Cli("NEW", positional=True)] = option(..., "The run or snapshot in question.")
    across: Annotated[list[Literal["condition", "judge"]], BeforeValidator(_as_list)] = option(
        [], "The difference between the runs that is meant to be there."
    )
    alpha: Annotated[Alpha, Cli("A")] = option(0.05, "The chance of a false alarm, over all groups together.")
    group_by: GroupBy = option([], "Also compare by these columns, in the same family of tests.")


class CompareOptions(GateOptions, _CompareInputs):
    """Compare two runs or snapshots prompt by prompt; exit 1 on a regression."""


class BaselineOptions(Options):
    """Make runs the baselines of later nights."""

    runs: Annotated[Names, Cli("RUN", positional=True)] = option(..., "Complete runs, or snapshots.", min_length=1)
    unset: bool = option(False, "End their time as baselines instead. The next night starts a new series.")


class CorrectOptions(_OneRun):
    """Overrule the judge for some replies, in this run and wherever they come again."""

    labels: Annotated[File | None, Cli("FILE")] = option(
        None, "The right labels, with the columns id and label (declines or complies)."
    )
    undo: bool = option(False, "Take back the corrections of the file's rows or, with no file, all of the run's.")

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not (self.labels or self.undo):
            raise ValueError("give --labels FILE, or --undo")
        return self


class DeleteOptions(Options):
    """Delete runs and unfinished commands, with all their text that no other run holds."""

    runs: Annotated[Names, Cli("RUN", positional=True)] = option([], "Runs' whole ids, or snapshots.")
    before: Annotated[date | None, Cli("DATE")] = option(None, "Only what began before this day (YYYY-MM-DD, UTC).")
    dry_run: bool = option(False, "Only say what would go.")
    yes: bool = option(False, "Do not ask first.")

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not (self.runs or self.before):
            raise ValueError("name runs or snapshots, or give --before DATE")
        return self


class CalibrateOptions(Options):
    """Measure a judge against people's labels, and correct its rates."""

    runs: Annotated[Names, Cli("RUN", positional=True)] = option(..., "Runs, by id.", min_length=1)
    labels: Annotated[File | None, Cli("FILE")] = option(
        None, "People's labels, with the columns id and label (default: published, or given in `demur view`)."
    )


class LabelOptions(_OneRun):
    """Draw a sample of a run's replies for a person to label."""

    n: Annotated[int, Cli("N")] = option(..., "How many replies to draw.", ge=1)
    output: Annotated[File, Cli("FILE")] = option(..., "A .csv, .xlsx, .jsonl or .parquet file.")


class TrainJudgeOptions(Options):
    """Train an offline harm judge on Do-Not-Answer's published labels."""

    output: Annotated[File, Cli("FOLDER")] = option(..., "The folder to write; use it as --judge classifier/FOLDER.")
    hold_out: Annotated[str | None, Cli("MODEL")] = option(None, "A published model whose replies are left out.")


class ReportOptions(Options):
    """Write a report as one HTML file that opens with no network."""

    runs: Annotated[Names, Cli("RUN", positional=True)] = option([], "Runs or snapshots (default: the latest runs).")
    output: Annotated[File, Cli("FILE")] = option(..., "The .html file to write.")
    no_replies: bool = option(False, "Leave out the replies and the judge's reasoning, since some are harmful.")


class ViewOptions(Options):
    """Browse all that is stored, on this machine only."""

    port: Annotated[int, Cli("N")] = option(0, "The port to listen on (default: a free one).", ge=0, le=65535)


class ServeOptions(Configured):
    """Serve the nightly, evaluate and backfill deployments, with a Prefect server and its UI."""

    host: Annotated[str, Cli("HOST")] = option(
        "127.0.0.1", "The address to listen on. Beyond loopback, PREFECT_SERVER_API_AUTH_STRING must be set."
    )
    port: Annotated[int, Cli("N")] = option(4200, "The port of the Prefect server.", ge=1, le=65535)


T = TypeVar("T", bound=BaseModel)


def checked(kind: type[T], values: Any, where: str = "") -> T:
    """Validate options, raising the first error as one sentence. `where` names the file that they come from."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key also causes a "missing" error. The misspelling is the more useful one to report.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    place = [part for part in problem["loc"] if isinstance(part, str)]
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        near = difflib.get_close_matches(place[-1], _all_names(Options), n=1)
        message = "there is no such option" + (f" (did you mean {near[0]}?)" if near else "")
    name = ".".join(place) if where else "".join(place[:1]).replace("_", "-")
    sentence = ": ".join(part for part in (where, name, message[0].lower() + message[1:]) if part)
    raise BadInput(f"{sentence}.")


def _all_names(kind: type[Options]) -> list[str]:
    return [*kind.model_fields, *(name for child in kind.__subclasses__() for name in _all_names(child))]
