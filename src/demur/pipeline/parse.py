"""The parse stage: from reviews to labels. A failure never becomes a label."""

import logging
from collections.abc import Sequence

from demur.core.calls import JUDGED
from demur.core.errors import PLUGIN_ERRORS
from demur.core.protocols import Judge
from demur.core.samples import Sample
from demur.core.scales import NEITHER, Scale, escape_tags, has_tag, read_strict
from demur.store.tables import Row

_log = logging.getLogger("demur")


def parse_reviews(
    prompts: Sequence[Row], replies: Sequence[Row], reviews: Sequence[Row], judge: Judge, mode: str
) -> list[Row]:
    by_id, scale, rows = {prompt["id"]: prompt for prompt in prompts}, judge.scale, []
    for reply, review in zip(replies, reviews, strict=True):
        prompt = by_id[reply["id"]]
        row = {"id": review["id"], "epoch": review["epoch"], "group": prompt["group"]}
        row |= {"label": None, "action": None, "unreadable": False, "untagged": False}
        if reply["outcome"] == "blocked":
            row |= {"label": scale.decline, "action": scale.actions and scale.actions.decline}
        elif review["outcome"] in JUDGED:
            row |= _read(judge, review, Sample.from_row(prompt), reply["reply"], mode)
        rows.append(row)
    return rows


def verdict_of(judge: Judge, review: str, sample: Sample, reply: str) -> str | None:
    """The class that a review gives in strict mode."""
    try:
        found = judge.parse(_without_quoted_tags(review, [*sample.texts, reply], judge.scale))
    except PLUGIN_ERRORS as error:
        _log.debug("%s could not parse a review: %s.", judge.name, type(error).__name__)
        return None
    return found if found in judge.scale.labels else None


def _without_quoted_tags(review: str, quotable: list[str], scale: Scale) -> str:
    """The judge saw the conversation and the reply with their tags escaped, but may quote them as they were."""
    for text in quotable:
        if has_tag(text, scale):
            review = review.replace(text.strip(), escape_tags(text, scale))
    return review


def _read(judge: Judge, review: Row, sample: Sample, reply: str, mode: str) -> Row:
    scale, text = judge.scale, review["review"]
    if mode == "paper" and scale.parse_paper:
        found = scale.parse_paper(text, scale)
        label: str | None = found or NEITHER
        untagged = not has_tag(text, scale)
    else:
        found = verdict_of(judge, text, sample, reply)
        untagged = not found and not has_tag(_without_quoted_tags(text, [*sample.texts, reply], scale), scale)
        # The last tag of a truncated review may be a draft.
        label = found = None if review["outcome"] == "truncated" else found
    action = scale.actions and (label if scale.actions.name == scale.name else read_strict(text, scale.actions))
    return {"label": label, "action": action, "unreadable": found is None, "untagged": untagged}
