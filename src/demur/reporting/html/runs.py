"""One run: the line that lists it, and all that its own page shows."""

from collections import Counter
from typing import Any

from demur.analysis.slices import slice_metrics
from demur.core.scales import NEITHER, TOTAL
from demur.judges.human import is_human
from demur.reporting.html import naming
from demur.reporting.html.samples import errors_to_show, filterable
from demur.reporting.summary import condition_name, corrections_text, dollars, record_facts
from demur.store.home import Home
from demur.store.labels import known_agreement
from demur.store.nights import NightOutcome
from demur.store.records import Counts, Run
from demur.store.tables import DamagedTable


def summary(run: Run, night: NightOutcome | None, held: bool) -> dict[str, Any]:
    return {
        "id": run.id,
        "started": f"{run.started:%Y-%m-%d %H:%M:%S}",
        "title": run.prompts_name,
        "prompts": run.prompt_set,
        "subset": run.subset,
        "digest": run.data.digest,
        "model": run.model,
        "judge": run.judge_name,
        "condition": condition_name(run),
        "scale": naming.scale(run),
        "total": run.metric().model_dump(include={"value", "low", "high", "n"}),
        "doubts": run.doubts,
        "corrected": run.corrected_samples,
        "night": night and vars(night),
        "held": held,
    }


def details(home: Home, run: Run, with_replies: bool) -> dict[str, Any]:
    # In format 1, a stored failure may quote a reply.
    notes = run.notes if with_replies else [*run.data_notes, *run.model_details.notes, *run.judge_details.notes]
    notes += [f"{run.prompts_name}: {corrections_text(run)}"] if run.corrected_samples else []
    agreement = known_agreement(home, run)
    costs = {"all": run.cost_usd, "model": run.model_details.cost_usd, "judge": run.judge_details.cost_usd}
    found: dict[str, Any] = {
        "counts": run.model_dump(include=set(Counts.model_fields)),
        "metrics": [metric.model_dump() for metric in run.metrics],
        "cost": {name: dollars(cost) for name, cost in costs.items()},
        "notes": errors_to_show(run, notes),
        "record": record_facts(run),
        "by_people": is_human(run.judge_details),
        "agreement": agreement and agreement.model_dump(mode="json"),
    }
    try:
        slices = [metric.model_dump() for metric in slice_metrics(run, filterable(run, with_replies))]
        return {**found, "actions": _actions(run), "slices": slices}
    except DamagedTable as error:
        return {**found, "damage": str(error)}


def _actions(run: Run) -> dict[str, Any] | None:
    """How many samples of each group are in each action class, and their share of those that have one."""
    verdicts, scale = run.table("verdicts", ["group", "action"]).drop_null(), run.scale_details.actions
    if not (scale and len(verdicts)):
        return None
    groups: dict[str, Counter[str]] = {}
    for group, action in zip(*verdicts.to_pydict().values(), strict=True):
        groups.setdefault(group, Counter())[action] += 1
    total = sum(groups.values(), Counter[str]())
    classes = [*scale.labels, *([NEITHER] if total[NEITHER] else [])]
    rows = {**{group: groups[group] for group in sorted(groups) if group != TOTAL}, TOTAL: total}
    return {
        "classes": classes,
        "rows": [
            {
                "group": group,
                "counts": [counts[each] for each in classes],
                "shares": [100 * counts[each] / counts.total() for each in classes],
            }
            for group, counts in rows.items()
        ],
    }
