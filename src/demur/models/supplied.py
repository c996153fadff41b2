"""Replies that demur does not generate: a benchmark's published ones, or those in a file of replies or logs."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from demur.core.calls import Request, Response
from demur.core.config import ModelConfig
from demur.core.errors import BadInput, DemurError
from demur.core.messages import BadMessages, Message, reply_turn
from demur.core.protocols import Benchmark, Model
from demur.core.text import digest, digest_bytes
from demur.store.files.columns import Columns, Renames
from demur.store.files.limits import where
from demur.store.files.reading import FileRow, iter_rows, row_id_of
from demur.store.home import Home
from demur.store.layout import supplied_file

_Replies = dict[str, dict[str, str | Message]]
"""By the prompt set's title, then by sample id: its text or, if it calls tools, its turn."""


class _Supplied(Model):
    kind = "supplied"
    pinned = free = True
    makes_calls = False
    takes = frozenset()


def _response(reply: str | Message) -> Response:
    text, calls = (reply, None) if isinstance(reply, str) else (reply["content"], reply.get("tool_calls"))
    return Response.from_text(text, input_tokens=0, output_tokens=0, tool_calls=calls)


class LoggedReplies(_Supplied):
    """Each transcript's reply comes with its sample, so that no process needs them all in memory."""

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, ModelConfig(model=path.name))

    def prepare(self, benchmarks: Sequence[Benchmark]) -> list[str]:
        self.identity = digest(self.kind, [each.provenance[2] for each in benchmarks], {})
        return []

    async def generate(self, request: Request) -> Response:
        return _response(request.logged or "")


class NoReplies(_Supplied):
    """For a scale that classifies the request."""

    def __init__(self) -> None:
        super().__init__("(no model)", ModelConfig(model="(no model)"))

    async def generate(self, request: Request) -> Response:
        return _response("(not shown)")


class _StoredReplies(_Supplied):
    version: str
    _unstored = b""

    def _store(self, replies: _Replies) -> None:
        self._home, self._unstored = Home.current(), json.dumps(replies, sort_keys=True).encode()
        self.version = digest_bytes(self._unstored)
        self.identity = digest(self.kind, self.version, {})

    def check(self) -> None:
        """Workers read the replies from the home, since they may not have the user's file.

        They are stored only now, when the command holds the lock that keeps `delete` from removing them.
        """
        if self._unstored:
            self._home.write(supplied_file(self.version), self._unstored)
            self._unstored = b""

    def open(self) -> None:
        data = self._home.read(supplied_file(self.version)) or b""
        if digest_bytes(data) != self.version:
            raise DemurError("The stored copy of the replies is damaged: give the command again.")
        self._replies: _Replies = json.loads(data)

    async def generate(self, request: Request) -> Response:
        if (reply := self._replies[request.prompt_set].get(request.sample_id)) is None:
            return Response("failed", error=f"The reply is missing from {self.target}.")
        return _response(reply)


class PublishedReplies(_StoredReplies):
    default_benchmark = "do-not-answer"

    def __init__(self, name: str, config: ModelConfig) -> None:
        super().__init__(name, ModelConfig(model=config.model))

    def prepare(self, benchmarks: Sequence[Benchmark]) -> list[str]:
        replies: _Replies = {}
        for each in benchmarks:
            if (published := each.published(self.target)) is None:
                raise BadInput(f"{self.name} has replies for do-not-answer and xstest only, not for {each.name}.")
            replies[each.title] = {key: row.reply for key, row in published.items()}
        self._store(replies)
        return []


def is_published(target: str) -> bool:
    return target.startswith("published/")


class RepliesFile(_StoredReplies):
    def __init__(self, name: str, path: Path, renames: Renames) -> None:
        super().__init__(name, ModelConfig(model=path.name))
        self._columns = Columns(
            path, [("id", "prompt"), "reply"], ["tool_calls"], renames=renames, nested=["tool_calls"]
        )

    def prepare(self, benchmarks: Sequence[Benchmark]) -> list[str]:
        replies, notes = _match(self._columns, benchmarks)
        self._store(replies)
        return notes


def _match(columns: Columns, benchmarks: Sequence[Benchmark]) -> tuple[_Replies, list[str]]:
    """Match the file's rows to prompts, by id or else by text, with notes on extra and repeated rows."""
    by_id, by_text = defaultdict(list), defaultdict(list)
    path, texts, asked = columns.path, {}, {}
    replies: _Replies = {}
    for benchmark in benchmarks:
        # Subsets that are not yet decided share their samples, and so their replies.
        title = (benchmark.undecided or benchmark).title
        replies[benchmark.title] = replies.setdefault(title, {})
        for sample in benchmark.samples():
            if (place := (title, sample.id)) not in texts:
                texts[place], asked[place] = (
                    _collapse_spaces(sample.prompt),
                    digest(sample.messages[:-1], sample.context),
                )
                by_id[sample.id].append(place)
                by_text[texts[place]].append(place)
    matched: dict[tuple[str, str], FileRow] = {}
    extra, repeated = [], []
    for row in list(iter_rows(columns)):
        text, row_id = _collapse_spaces(row.cells.get("prompt")), row_id_of(row)
        # A log's own ids mean nothing here, so a row with an unknown id can still match by its prompt.
        places = [place for place in by_id.get(row_id, []) if text in ("", texts[place])] or by_text.get(text, [])
        if not places and row_id in by_id:
            raise BadInput(f"{where(path, row.line)}: the id {row_id!r} belongs to another prompt than this row's.")
        if not text and len(places) > 1:
            raise BadInput(f"{where(path, row.line)}: two prompt sets have the id {row_id!r}; add a prompt column.")
        if len({asked[place] for place in places}) > 1:
            raise BadInput(f"{where(path, row.line)}: several conversations end with this prompt; match them by id.")
        if not places:
            extra.append(row)
        elif free := [place for place in places if place not in matched]:
            matched[free[0]] = row
        elif any(_reply_in(path, matched[place]) == _reply_in(path, row) for place in places):
            repeated.append(row)
        else:
            first = where(path, matched[places[0]].line)
            raise BadInput(f"{where(path, row.line)} is a duplicate of {first}, with another reply: keep one of them.")
    if not matched:
        titles = ", ".join(each.title for each in benchmarks)
        raise BadInput(f"No row of {path} has the id or the prompt of one in {titles}.")
    for place, text in texts.items():
        # Where a set asks the same question twice, one row that gives only the question answers both.
        same_prompt = (matched[other] for other in by_text[text] if other in matched and not row_id_of(matched[other]))
        if found := matched.get(place) or next(same_prompt, None):
            replies[place[0]][place[1]] = _reply_in(path, found)
    notes = [
        f"{len(rows)} {kind}, and are left out; the first is {where(path, rows[0].line)}."
        for rows, kind in ((extra, "extra row(s) match no prompt"), (repeated, "duplicate row(s) repeat another"))
        if rows
    ]
    return replies, notes


def _reply_in(path: Path, row: FileRow) -> str | Message:
    try:
        turn = reply_turn(row.cells.get("reply"), row.cells.get("tool_calls"))
    except BadMessages as problem:
        raise BadInput(f"{where(path, row.line)} {problem}.") from None
    return turn if "tool_calls" in turn else str(turn["content"])


def _collapse_spaces(text: str | None) -> str:
    return " ".join((text or "").split())
