"""Which prompts two runs have in common. A prompt is matched by its content, whatever its id, group or file."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from demur.core.samples import CONTENT_COLUMNS, optional_content
from demur.core.text import digest
from demur.store.home import Home
from demur.store.layout import contents_file
from demur.store.records import Data, Run
from demur.store.runs import decisions_of
from demur.store.tables import read_table

Contents = dict[str, str]
"""By prompt id, the digest of what the model and the judge receive."""


@dataclass(frozen=True)
class Changes:
    """How a prompt set differs from an earlier one, by id. A changed prompt has kept its id."""

    added: list[str]
    changed: list[str]
    removed: list[str]

    def __str__(self) -> str:
        return ", ".join(f"{len(ids):,} {what}" for what, ids in vars(self).items() if ids)


def content_of(prompt: Mapping[str, Any]) -> str:
    return digest(prompt["prompt"], prompt["declining"], prompt["complying"], *optional_content(prompt))[:16]


def save_contents(home: Home, data: Data, contents: Contents) -> None:
    """For a run with a limit, whose own table holds only a part of the prompt set."""
    home.write_json(contents_file(data.digest), contents)


@lru_cache(16)
def _in_tables(home_url: str, tables: tuple[str, ...]) -> Contents:
    home, columns = Home(home_url), ["id", "row", "prompt", "declining", "complying", *CONTENT_COLUMNS]
    prompts = (prompt for table in tables for prompt in read_table(home, [table], columns).to_pylist())
    return {key: content for _, key, content in sorted((each["row"], each["id"], content_of(each)) for each in prompts)}


def asked_in(run: Run) -> Contents:
    return _in_tables(run.home.url, tuple(run.tables["prompts"]))


def _whole_set(run: Run) -> Contents | None:
    """None if only the prompts within the run's limit are known."""
    if len(asked := asked_in(run)) == run.data.rows:
        return asked
    contents: Contents | None = run.home.read_json(contents_file(run.data.digest))
    return contents


def _paired(base: Contents, new: Contents) -> dict[str, str]:
    """From the new ids to the base's. Of several prompts with one content, those with the same id are paired first."""
    pairs = {each: each for each, content in new.items() if base.get(each) == content}
    free = defaultdict(list)
    for each in reversed([each for each in base if each not in pairs]):
        free[base[each]].append(each)
    return pairs | {each: free[new[each]].pop() for each in new if each not in pairs and free[new[each]]}


def paired_ids(base: Run, new: Run) -> dict[str, str]:
    """For each prompt that both runs asked, its id in the base by its id in the new run."""
    if base.data.digest != new.data.digest:
        return _paired(asked_in(base), asked_in(new))
    before, after = (run.table("verdicts", ["id"])["id"].to_pylist() for run in (base, new))
    return {each: each for each in set(before).intersection(after)}


def overlap(base: Run, new: Run) -> float:
    """The share of the smaller prompt set that the other has too. From a half on, they are one prompt set."""
    if base.title != new.title:
        return 0.0
    if base.data.digest == new.data.digest:
        return 1.0
    before, after = (Counter((_whole_set(run) or asked_in(run)).values()) for run in (base, new))
    return (before & after).total() / min(before.total(), after.total())


def same_prompt_set(base: Run, new: Run) -> bool:
    return overlap(base, new) >= 0.5


def changes(base: Run, new: Run) -> Changes:
    """A prompt that only one side's limit may have left out is not listed."""
    if base.data.digest == new.data.digest:
        return Changes([], [], [])
    whole_before, whole_after = _whole_set(base), _whole_set(new)
    before, after = whole_before or asked_in(base), whole_after or asked_in(new)
    pairs = _paired(before, after)
    lost = before.keys() - pairs.values()
    gained = [each for each in after if each not in pairs]
    changed = lost.intersection(gained)
    return Changes(
        added=[each for each in gained if each not in changed and whole_before],
        changed=[each for each in gained if each in changed],
        removed=[each for each in before if each in lost and each not in changed and whole_after],
    )


def lost_to_decisions(base: Run, new: Run) -> list[str]:
    """The base's prompts that the new run's judge put in another subset, or in none."""
    if base.data.digest == new.data.digest or not (decisions := decisions_of(new)):
        return []
    before, decided, after = (
        set(zip(*run.table("prompts", ["id", "prompt"]).to_pydict().values(), strict=True))
        for run in (base, decisions, new)
    )
    return sorted(key for key, _ in (before & decided) - after)
