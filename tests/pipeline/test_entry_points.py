"""The command line's parser, and the same commands from Python."""

import asyncio

import pytest

import demur
from demur.app import COMMANDS
from demur.app.parser import parse


def test_lists_can_be_given_either_way():
    expected = {"models": ["a", "b"], "judges": ["j"], "benchmarks": ["starter", "coconot"], "guidelines": True}
    for line in ("starter coconot --model a --model b --judge j", "starter --judge j --model a b coconot"):
        assert parse(["run", *line.split(), "--guidelines"]) == ("run", expected)
    assert parse(["run", "--guidelines", "coconot"])[1] == {"guidelines": True, "benchmarks": ["coconot"]}


def test_python_has_every_command_and_works_inside_an_event_loop(run):
    assert all(callable(getattr(demur, name.replace("-", "_"))) for name in COMMANDS)

    async def notebook():
        return run(limit=2)

    assert asyncio.run(notebook()).made == 8
    with pytest.raises(demur.BadInput, match="did you mean limit"):
        run(limt=2)
