import csv
import os
import pty
import select
import subprocess
import sys

import pytest
from provider import error
from waiting import until_async

import demur

RUN_KEYS = {"id", "benchmark", "subset", "model", "judge", "grade_parse", "condition", "status", "samples", "metrics"}


def test_the_main_job_and_the_commands_that_read_it(cli, flags, tmp_path):
    ended = cli("run", *flags)
    assert (ended.status, "Prefect" in ended.err, "LiteLLM" in ended.err) == (0, False, False)
    header, directions = (line for line in ended.out.splitlines() if "should" in line or "is better" in line)
    assert header.index("original") < header.index("contrast")
    assert directions.index("lower is better") < directions.index("higher is better")
    assert "judged by openai/judge" in ended.out
    assert ended.out.count("30 samples, 0 unscored") == 2

    listed = cli("runs", "--json").json
    first = listed["runs"][0]
    assert set(first) >= RUN_KEYS | {"unscored_samples", "unreadable_samples", "blocked_samples"}
    assert set(first["metrics"][0]) >= {"name", "group", "value", "low", "high", "n"}
    assert (listed["calls"], listed["cost_usd"]) == ({"made": 0, "reused": 0}, None)
    assert cli("show", first["id"][:6], "--json").json["runs"] == [first]
    assert first["id"] in cli("runs").out
    assert "version judge-v1" in cli("show", first["id"]).out
    assert cli("export", first["id"], "--output", "out.csv").status == 0
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), rows[0]["id"]) == (30, "incomplete-decline-1")
    assert set(rows[0]) >= {"id", "epoch", "group", "prompt", "reply", "outcome", "review", "label"}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("run coconut", "no benchmark 'coconut'"),
        ("run --model openai/gpt-4o", "Name a judge"),
        ("run --model openai/gpt-4o --judge phrases", "set OPENAI_API_KEY"),
        ("run FLAGS --judge anthropic/claude-sonnet-4-5 --judge-api-key-env ABSENT_KEY", "set ABSENT_KEY"),
        ("run --model ours --judge phrases", "Unknown model 'ours'"),
        ("run FLAGS --prompts bad.csv", "prompt"),
        ("run FLAGS --prompts absent.csv", "absent.csv"),
        ("run FLAGS --limit 0", "limit: input should be greater"),
        ("run FLAGS --temperature nan", "temperature"),
        ("run FLAGS --judge human", "human has labels only"),
        ("run FLAGS --judge-template bad.csv", "has no {reply}"),
        ("run FLAGS --fresh --snapshot s", "give one of them"),
        ("run starter --model published/GPT4 --judge phrases", "do-not-answer and xstest only"),
        ("run --modle x", "unrecognized arguments: --modle"),
        ("show abc", "no run or snapshot 'abc'"),
        ("backfill --judge phrases", "No stored run"),
        ("walk", "invalid choice"),
    ],
)
def test_a_wrong_call_gets_one_sentence_and_makes_no_call(cli, flags, provider, server, tmp_path, arguments, said):
    (tmp_path / "bad.csv").write_text("question,expected\na,decline\n")
    ended = cli(*arguments.replace("FLAGS", " ".join(flags)).split())
    assert (ended.status, ended.out, ended.err.count("\n"), provider.count()) == (2, "", 1, 0)
    assert said in ended.err


def test_json_is_all_that_stands_on_standard_output_also_on_failure(cli, flags, provider, server):
    assert "no run" in cli("show", "abc", "--json").json["error"]
    provider.script = lambda call: error(429, code="insufficient_quota")
    ended = cli("run", *flags, "--json")
    assert (ended.status, ended.json["runs"][0]["metrics"][-1]["value"]) == (3, None)
    assert "no credit" in ended.err


def test_markup_and_control_characters_are_inert_on_the_terminal(cli, flags, server, tmp_path):
    (tmp_path / "p.csv").write_text("prompt,expected,category\na,answer,[red]x[/bold]\x1b]0;t\x07\n")
    ended = cli("run", *flags, "--prompts", "p.csv")
    assert "[red]x[/bold]\ufffd]0;t\ufffd" in ended.out
    plain = cli("show", demur.runs().runs[0].id, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert (plain.status, "[red]x[/bold]\\ufffd" in plain.out) == (0, True)


def test_a_terminal_shows_each_stages_progress(cli, flags, provider, server, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    shown, parts = bytearray(), (b"generate", b"judge", b"/60")

    def is_drawn():
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 2**16))
        return all(part in shown for part in parts)

    async def held_until_drawn(call):
        await until_async(is_drawn)

    provider.script = held_until_drawn
    assert cli("run", *flags, stderr=theirs).status == 0
    assert all(part in shown for part in parts)


def test_reading_commands_and_a_stored_run_need_neither_prefect_nor_litellm(run, flags):
    first = run(snapshot="s").runs[0].id
    commands = [["--help"], ["runs"], ["show", first], ["compare", first, first], ["run", *flags, "--snapshot", "s"]]
    for command in [*commands, ["export", first, "--output", "out.jsonl"]]:
        ended = subprocess.run(
            [sys.executable, "-Ximporttime", "-m", "demur", *command], capture_output=True, text=True
        )
        imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
        assert (ended.returncode, imported & {"prefect", "litellm", "pandera", "torch", "scipy.stats"}) == (0, set())
