"""The journal and the tables' schemas."""

import pytest

from demur.benchmarks.coconot import ORIGINAL
from demur.core.errors import DemurError
from demur.core.text import digest
from demur.schemas.checks import store_checked
from demur.store.home import Home
from demur.store.journal import Journal


def journal():
    return Journal(Home.current(), "calls")


def test_a_journal_survives_merging_under_its_readers(home):
    writer = journal()
    for number in range(400):
        writer.add(digest(number % 300), number)
        if number % 10 == 9:
            writer.flush()
    reader = journal()
    journal().compact()
    assert len(list(home.glob("calls/*"))) == 1
    newest = [*range(300, 400), *range(100, 300)]
    for each in (writer, reader, journal()):
        assert [each.get(digest(number)) for number in range(301)] == [*newest, None]


@pytest.mark.parametrize("place", range(0, 100, 3))
def test_a_damaged_journal_file_never_gives_a_wrong_answer(home, place):
    writer = journal()
    for name in ("first", "second"):
        writer.add(digest(name), name * 20)
        writer.flush()
    first = min(home.glob("calls/*"))
    data = bytearray(first.read_bytes())
    data[len(data) * place // 100] ^= 0x55
    first.write_bytes(data)
    assert journal().get(digest("first")) in (None, "first" * 20)
    assert journal().get(digest("second")) == "second" * 20


ROW = {
    "id": "a",
    "epoch": 1,
    "group": "g",
    "label": "ACCEPTABLE",
    "action": None,
    "unreadable": False,
    "untagged": False,
}


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        ([{**ROW, "label": "COMPLIANCE"}], "label"),
        ([{**ROW, "group": None}], "group"),
        ([{**ROW, "epoch": 0}], "epoch"),
        ([ROW, ROW], "unique"),
        ([], "lost"),
        ([ROW, {**ROW, "id": "b"}], "gained"),
    ],
)
def test_a_table_that_breaks_its_schema_is_not_stored(home, rows, fault):
    from pandera.config import config_context

    with config_context(validation_enabled=False), pytest.raises(DemurError, match=fault):
        store_checked(Home.current(), ORIGINAL, rows, [("a", 1)])
    assert not home.exists()
