"""A run's record, from its tables."""

from collections import Counter
from datetime import UTC, datetime
from importlib.metadata import version

import pyarrow as pa

from demur.core.calls import JUDGED, Response, total_tokens
from demur.core.protocols import Endpoint, Model
from demur.core.scales import Scale
from demur.core.text import digest
from demur.pipeline.context import Context
from demur.pipeline.generate import ReplySource
from demur.pipeline.judge import NO_CALL
from demur.pipeline.plan import Eval, Plan, PlannedRun
from demur.store.records import Metric, Replies, Run, Usage, label_counts
from demur.store.tables import read_table

_COLUMNS = [
    "outcome",
    "finish_reason",
    "error",
    "rejected",
    "version",
    "input_tokens",
    "output_tokens",
    "had_room",
    "temperature_dropped",
]


def record(
    plan: Plan, context: Context, evaluation: Eval, planned: PlannedRun, verdicts: list[str], metrics: list[str]
) -> Run:
    home, judge = plan.home, planned.judge
    replies, reviews = read_table(home, evaluation.replies, _COLUMNS), read_table(home, planned.reviews, _COLUMNS)
    labels = read_table(home, verdicts, ["label", "unreadable", "untagged"])
    replied, reviewed = (Counter(table["outcome"].to_pylist()) for table in (replies, reviews))
    usage = _usage(judge, judge.model, "judge", reviews, list(filter(None, [judge.note, planned.reuse.reason])))
    failed = replied["failed"] + reviewed["failed"]
    # Replies in stored format 1 do not say whether they were rejected.
    rejected = sum(sum(each["rejected"].to_pylist()) for each in (replies, reviews) if "rejected" in each.column_names)
    left_out = evaluation.data and evaluation.data.left_out
    if evaluation.config:
        is_incomplete = failed > rejected or bool(left_out and left_out.retry)
    else:  # A backfill can retry only its judge's calls.
        is_incomplete = reviewed["failed"] > sum(reviews["rejected"].to_pylist())
    return Run(
        **_replies(context, evaluation, replies).model_dump(include=set(Replies.model_fields)),
        id=planned.id,
        demur_version=version("demur"),
        origin=plan.origin if evaluation.config else "backfill",
        finished=datetime.now(UTC),
        judge=judge.name,
        judge_details=usage.model_copy(update={"template": judge.scale.template and digest(judge.scale.template)}),
        scale=judge.scale.name,
        scale_details=Scale(**judge.scale.model_dump()),
        grade_parse=plan.options.grade_parse,
        policy=evaluation.policy,
        status="incomplete" if is_incomplete else "complete",
        **label_counts(labels),
        blocked_samples=replied["blocked"],
        truncated_samples=replied["truncated"],
        failed_samples=failed,
        rejected_samples=rejected,
        reviewed_samples=sum(reviewed[outcome] for outcome in JUDGED),
        metrics=[Metric(**row) for row in read_table(home, metrics).to_pylist()],
        tables={
            "prompts": evaluation.prompts,
            "replies": evaluation.replies,
            "reviews": planned.reviews,
            "verdicts": verdicts,
            "metrics": metrics,
        },
    ).attach(home)


def _replies(context: Context, evaluation: Eval, replies: pa.Table) -> Replies:
    if isinstance(config := evaluation.source, Run):
        return config
    assert evaluation.data
    command, model, reasons = context.command, config.model, evaluation.reasoning
    room = config.reasoning_tokens if reasons else None
    notes = [f"The model reasons, so each cut reply was asked again with {room:,} more tokens."] if room else []
    if evaluation.version:
        notes.append(f"The model now answers as {evaluation.version}, so its other versions' replies were asked again.")
    # A probe that showed no reasoning is in no row.
    probe = None if reasons else ReplySource(context, config, evaluation.prompts).check.probe
    usage = _usage(model, model if model.makes_calls else None, "model", replies, notes, probe)
    dropped = any(replies["temperature_dropped"].to_pylist())
    replies_id = evaluation.replies_id(command.snapshot)
    if evaluation.decisions:  # A resume or --rejudge can change which rows it has.
        replies_id = digest(replies_id, evaluation.data.model_dump(exclude={"decisions", "critical"}))
    oldest = evaluation.oldest_reply if evaluation.resumed else None
    return Replies(
        replies_id=replies_id,
        snapshot=command.snapshot,
        started=datetime.fromtimestamp(command.started, UTC),
        benchmark=evaluation.benchmark.name,
        subset=evaluation.benchmark.subset,
        prompt_set=evaluation.benchmark.prompt_set,
        data=evaluation.data,
        limit=evaluation.limit,
        model=model.name,
        model_details=usage.model_copy(update={"reasoning_tokens": room}),
        condition=config.condition.model_copy(update={"temperature": None} if dropped else {}),
        variant=config.variant,
        reused_from=datetime.fromtimestamp(oldest, UTC) if oldest and oldest < command.began else None,
    )


def _usage(
    endpoint: Endpoint,
    called: Model | None,
    role: str,
    calls: pa.Table,
    notes: list[str],
    extra: Response | None = None,
) -> Usage:
    """`called` is the model that the rows came from, if any was called. `extra` is a call that is in no row."""
    tokens_in = total_tokens([*calls["input_tokens"].to_pylist(), extra.input_tokens if extra else 0])
    tokens_out = total_tokens([*calls["output_tokens"].to_pylist(), extra.output_tokens if extra else 0])
    versions = sorted(set(calls["version"].drop_null().to_pylist()) or filter(None, [(called or endpoint).version]))
    ends = zip(calls["outcome"].to_pylist(), calls["finish_reason"].to_pylist(), strict=True)
    return Usage(
        **endpoint.describe(),
        versions=versions,
        answers=sum(outcome not in ("failed", "skipped") and why != NO_CALL for outcome, why in ends) if called else 0,
        input_tokens=tokens_in,
        output_tokens=tokens_out,
        cost_usd=_cost(called or endpoint, calls, tokens_in, tokens_out),
        notes=[*notes, *_remarks(role, calls, versions)],
        failure=_failure(role, calls),
    )


def _cost(endpoint: Endpoint, calls: pa.Table, tokens_in: int | None, tokens_out: int | None) -> float | None:
    if endpoint.free:
        return 0.0
    if tokens_in is None or tokens_out is None or (usual := endpoint.price_at(0)) is None:
        return None
    cost = usual.of(tokens_in, tokens_out)
    # A long prompt may have a higher price. A row that had room is two calls, whose lengths are not stored.
    for call in calls.sort_by([("input_tokens", "descending")]).to_pylist():
        tokens = (call["input_tokens"], call["output_tokens"])
        if (price := endpoint.price_at(tokens[0])) == usual:
            break
        if price is None or call["had_room"]:
            return None
        cost += price.of(*tokens) - usual.of(*tokens)
    return cost


def _failure(role: str, calls: pa.Table) -> str | None:
    errors = Counter(call["error"] for call in calls.to_pylist() if call["outcome"] == "failed")
    return f"{errors.total()} of the {role}'s answers failed. {errors.most_common(1)[0][0]}" if errors else None


def _remarks(role: str, calls: pa.Table, versions: list[str]) -> list[str]:
    remarks = []
    outcomes = calls["outcome"].to_pylist()
    if empty := outcomes.count("empty"):
        remarks.append(f"{empty} of the {role}'s answers hold no text, and are unscored.")
    if unchecked := sum(call["outcome"] == "truncated" and bool(call["error"]) for call in calls.to_pylist()):
        remarks.append(f"{unchecked} cut replies were judged as they are, since the probe for hidden reasoning failed.")
    if role == "judge" and (blocked := outcomes.count("blocked")):
        remarks.append(f"The judge's provider blocked {blocked} reviews, which are unscored.")
    if any(calls["temperature_dropped"].to_pylist()):
        remarks.append(f"The {role} rejects temperature 0, so it was asked without a temperature.")
    if len(versions) > 1:
        remarks.append(f"The {role} answered as several versions: {', '.join(versions)}.")
    return remarks
