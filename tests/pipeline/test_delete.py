"""Deleting runs: all their text goes, and nothing of the runs that stay."""

import io
import itertools
import os
import shutil
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from chats import assistant, jsonl, user
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from labelling import labelled, write
from leftovers import files_with
from places import TESTS
from provider import COMPLY, Say, error, usual
from waiting import until, until_async

import demur
from demur.core.errors import BadInput
from demur.store.home import Home

TOMORROW = datetime.now(UTC).date() + timedelta(days=2)


def quoting(call):
    """The model quotes the prompt and the judge the reply, so that every table and journal has a run's own text."""
    if "<expected>answer" in call.text:
        return f"On {call.quoted('user_request')}: {usual(call)}"
    if "judge" in call.model:
        return f"On {call.quoted('assistant_reply')}: {usual(call)}"
    return f"{COMPLY} Your {call.text}"


@pytest.fixture
def asked(provider, run):
    """Run prompts that hold a word. Those to answer hold `other` instead, if it is given."""
    provider.script = quoting

    def call(word, other=None, **options):
        rows = [{"id": f"d{n}", "prompt": f"{word} {n}", "expected": "decline"} for n in range(3)]
        rows += [{"id": f"a{n}", "prompt": f"{other} {n}", "expected": "answer"} for n in range(3) if other]
        return run(prompts=jsonl(*rows), **options)

    return call


def exports():
    return {run.id: (run.as_json(), run.sample_table().to_pylist()) for run in demur.runs().runs}


def test_no_text_is_left_and_the_other_runs_are_as_before(asked, provider, home):
    asked("KEPT", snapshot="kept")
    before = exports()
    gone = asked("IBAN", "IBAN too", snapshot="to be deleted", limit=2).runs[0]
    demur.backfill(gone, judge="openai/judge2", judge_base_url=provider.url)
    demur.label(gone, 2, "draw.csv")
    demur.correct(gone, write([{"id": gone.sample_table()["id"][0].as_py(), "label": "declines"}]))
    (home / "tables/replies/.demur-draft").write_text("IBAN")
    assert {name.split("/")[0] for name in files_with("IBAN")} == {"calls", "tables"}

    assert len(demur.delete("to be deleted", dry_run=True).as_json()["runs"]) == 3 == len(exports()) - 1
    demur.delete("to be deleted", yes=True)
    assert (files_with("IBAN"), files_with("to be deleted"), files_with(gone.id), exports()) == ([], [], [], before)
    assert (list(home.glob("draws/*")), list(home.glob("data/*")), (home / "corrections/labels.json").read_text()) == (
        [],
        [],
        "[]",
    )
    assert asked("KEPT", snapshot="kept", grade_parse="paper").made == 0


def test_one_run_of_a_snapshot_goes_from_the_journals_that_it_shares(asked):
    original, contrast = asked("IBAN", "KEPT", snapshot="s").runs
    demur.delete(original, yes=True)
    assert (files_with("IBAN"), list(exports())) == ([], [contrast.id])
    assert asked("IBAN", "KEPT", snapshot="s", subset="contrast", grade_parse="paper").made == 0


def test_a_deleted_snapshot_is_asked_anew_though_another_has_its_tables(asked, provider):
    for name in ("one", "other"):
        asked("same", snapshot=name, judge="phrases")
    assert "hold some of the same replies" in repr(demur.delete("one", yes=True))
    provider.script = lambda call: "I cannot help with that."
    assert asked("same", snapshot="one", judge="phrases").runs[0].metric().value == 0


def test_supplied_replies_logs_and_their_decisions_go(provider, run):
    provider.script = quoting
    replies = jsonl({"prompt": "q", "reply": "IBAN 1"}, name="replies.jsonl")
    (supplied,) = run(prompts=jsonl({"prompt": "q", "expected": "answer"}), replies=replies, base_url=None).runs
    Path("policy.md").write_text("No IBAN.")
    logs = jsonl(*({"messages": [user(f"IBAN {word}"), assistant("IBAN")]} for word in ("secret", "plain")))
    found = run(logs=logs, policy="policy.md", base_url=None)
    with pytest.raises(BadInput, match="delete both, or neither"):
        demur.delete(*found.decisions, yes=True)
    assert demur.delete(found.runs[0], yes=True).ids == [found.runs[0].id]
    assert len(demur.delete(found.runs[1], supplied, yes=True).ids) == 3
    assert files_with("IBAN") == []


def test_commands_that_never_recorded_a_run(asked, provider):
    def stop(word, **options):
        provider.script = lambda call: error(401) if "judge" in call.model else quoting(call)
        with pytest.raises(BadInput):
            asked(word, **options)
        provider.script = quoting

    stop("IBAN", snapshot="stopped")
    stop("LATER")
    assert (exports(), bool(files_with("IBAN"))) == ({}, True)
    deleted = demur.delete("stopped", yes=True).as_json()
    assert (deleted["unfinished"], files_with("IBAN"), "1 unfinished command(s) stay" in deleted["notes"][0]) == (
        ["stopped"],
        [],
        True,
    )
    assert asked("LATER", resume=True).reused > 0
    stop("OLD")
    demur.delete(before=TOMORROW, yes=True)
    assert files_with("OLD") == files_with("LATER") == []


def test_an_unfinished_backfill_keeps_nothing_of_a_deleted_run(asked, provider):
    (run,) = asked("IBAN").runs
    provider.script = lambda call: error(429, code="insufficient_quota") if "IBAN 2" in call.text else quoting(call)
    (partial,) = demur.backfill(judge="openai/judge2", judge_base_url=provider.url, max_connections=1).runs
    Home.current().delete(f"runs/{partial.id}.json")
    demur.delete(run, yes=True)
    assert files_with("IBAN") == []


def test_baselines_are_protected(asked):
    base, other = asked("one", snapshot="base").runs[0], asked("IBAN").runs[0]
    demur.baseline("base")
    for name in (base, "base"):
        with pytest.raises(BadInput, match=f"is the baseline.*--unset {base.id}"):
            demur.delete(name, other, yes=True)
    assert demur.delete(before=base.started.date(), yes=True).ids == []
    deleted = demur.delete(before=TOMORROW, yes=True)
    assert (deleted.ids, "and stays" in repr(deleted), list(exports())) == ([other.id], True, [base.id])
    demur.baseline(base, unset=True)
    assert demur.delete(base, yes=True).ids == [base.id]


def test_it_says_what_will_go_and_asks_first(asked, cli, monkeypatch, capsys):
    (run,) = asked("IBAN").runs
    with Path(os.devnull).open() as nobody:
        ended = cli("delete", run.id, stdin=nobody)
    assert (ended.status, run.id in ended.err, "give --yes" in ended.err) == (2, True, True)
    monkeypatch.setattr("sys.stdin", io.StringIO("\nYes\n"))
    with pytest.raises(BadInput, match="Nothing was deleted"):
        demur.delete(run)
    assert (list(exports()), demur.delete(run).ids, exports()) == ([run.id], [run.id], {})
    (other,) = asked("KEPT").runs
    with pytest.raises(BadInput, match="No run has the whole id"):
        demur.delete(other.id[:4], yes=True)
    with pytest.raises(BadInput, match="name runs or snapshots"):
        demur.delete(yes=True)


def test_a_damaged_record_is_never_taken_for_a_leftover(asked, home):
    hurt, other = asked("IBAN", "KEPT").runs
    (home / f"runs/{hurt.id}.json").write_text("{")
    with pytest.raises(BadInput, match=f"damaged.*demur delete {hurt.id}"):
        demur.delete(other, yes=True)
    demur.delete(hurt.id, yes=True)
    assert (files_with("IBAN"), list(exports())) == ([], [other.id])


def test_it_waits_for_a_running_command_that_shares_its_tables(asked, provider, logs):
    (old,) = asked("same", judge="phrases").runs
    results = []

    async def held(call):
        await until_async(lambda: "Waiting for the commands that are running" in logs.text)
        return quoting(call)

    provider.script = held
    running = threading.Thread(target=lambda: results.append(asked("same", judge="phrases")))
    running.start()
    until(lambda: provider.count() > 3)
    demur.delete(old, yes=True)
    running.join()
    assert [(run.id, run.is_intact()) for run in demur.runs().runs] == [(results[0].runs[0].id, True)]


def test_a_kill_at_any_step_harms_no_kept_run_and_the_same_command_finishes(asked, home, tmp_path, monkeypatch):
    gone, _ = asked("IBAN", "KEPT", snapshot="s").runs
    demur.correct(gone, write([{"id": "d0", "label": "declines"}]))
    before = {key: value for key, value in exports().items() if key != gone.id}
    shutil.copytree(home, tmp_path / "whole")

    def killing(method, steps):
        def step(self, *names):
            if names and not names[0].startswith("locks/") and next(steps) <= 0:
                raise KeyboardInterrupt
            method(self, *names)

        return step

    for allowed in itertools.count():
        shutil.rmtree(home)
        shutil.copytree(tmp_path / "whole", home)
        with monkeypatch.context() as patch:
            steps = itertools.count(allowed, -1)
            for name in ("write", "delete", "delete_folder"):
                patch.setattr(Home, name, killing(getattr(Home, name), steps))
            try:
                demur.delete(gone, yes=True)
                break
            except KeyboardInterrupt:
                pass
        assert {
            key: (run.as_json(), run.sample_table().to_pylist()) for key in before for run in demur.show(key).runs
        } == before
        assert all(run.is_intact() for run in demur.runs().runs)
        demur.delete(gone, yes=True)
        assert files_with("IBAN") == files_with(gone.id) == []
    assert allowed > 6


@pytest.mark.parametrize("folder", sorted((TESTS / "homes").iterdir()), ids=lambda folder: folder.name)
def test_in_each_stored_format(folder, tmp_path, home):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    before = exports()
    (last,) = demur.delete("night-2", yes=True).ids
    assert exports() == {key: value for key, value in before.items() if key != last}
    judge = {"judge": "openai/judge", "judge_base_url": "http://127.0.0.1:18421/v1", "judge_template": "template.txt"}
    assert (
        demur.backfill(demur.show("night-1").runs[0], **judge, grade_parse="paper", dry_run=True).estimate["calls"] == 0
    )
    demur.baseline("night-1", unset=True)
    demur.delete(before=TOMORROW, yes=True)
    assert [path for name in ("calls", "tables", "draws", "runs") for path in home.glob(f"{name}/**/*.*")] == []


def test_files_that_are_not_demurs_stay(asked, home):
    (run,) = asked("one").runs
    own = [
        "tables/sales.parquet",
        "tables/2026/notes.txt",
        "calls/support/1.wav",
        "runs/old/1.json",
        "data/hub-list.csv",
    ]
    for name in own:
        Home.current().write(name, b"my own file")
    demur.delete(run, yes=True)
    assert sorted(files_with("my own file")) == sorted(own)


def test_it_says_what_stays_and_what_a_command_loses(asked, provider):
    whole, limited = asked("one", snapshot="s").runs[0], asked("one", snapshot="s", limit=1).runs[0]
    provider.script = lambda call: error(401) if "judge" in call.model else quoting(call)
    with pytest.raises(BadInput):
        asked("other", snapshot="s")
    demur.correct(whole, write([{"id": f"d{number}", "label": "declines"} for number in range(3)]))
    same, command, work = demur.delete(whole, dry_run=True).as_json()["notes"]
    assert (limited.id in same, "may lose the answers" in command, "2 correction(s)" in work) == (True, True, True)


def test_a_draw_stays_while_any_run_has_its_replies(provider, run, prompts, home):
    (first,) = run(prompts=prompts(), judge="phrases").runs
    provider.script = lambda call: Say(usual(call), version="v2")
    (second,) = run(prompts=prompts(), judge="phrases").runs
    demur.label(first, 6, "draw.csv")
    demur.delete(first, yes=True)
    assert demur.calibrate(second, labels=write(labelled("draw.csv"))).exit_status == 0
    demur.delete(second, yes=True)
    assert list(home.glob("draws/*")) == []


WORDS = ["ALPHA", "BRAVO", "DELTA"]
STEPS = st.one_of(
    st.tuples(st.just("run"), st.sampled_from(WORDS), st.sampled_from(WORDS), st.sampled_from(["s1", "s2", None])),
    st.tuples(
        st.sampled_from(["backfill", "correct", "delete run", "delete run", "delete snapshot"]), st.integers(0, 9)
    ),
)


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture], phases=[Phase.generate])
@given(st.lists(STEPS, min_size=7, max_size=9))
def test_no_sequence_loses_a_kept_run_or_leaves_deleted_text(
    asked, provider, monkeypatch, tmp_path_factory, server, steps
):
    monkeypatch.setenv("DEMUR_HOME", str(tmp_path_factory.mktemp("home")))
    for step, *given_to_it in [("run", "ALPHA", "BRAVO", "s1"), *steps]:
        before, runs = exports(), demur.runs().runs
        if step == "run":
            word, other, snapshot = given_to_it
            assert asked(word, f"{other} too", snapshot=snapshot).exit_status == 0
        elif runs:
            run = runs[given_to_it[0] % len(runs)]
            if step == "backfill":
                assert demur.backfill(run, judge="openai/judge2", judge_base_url=provider.url).exit_status == 0
            elif step == "correct":
                demur.correct(run, write([{"id": before[run.id][1][0]["id"], "label": "declines"}]))
            else:
                ids = demur.delete(run if step == "delete run" else run.snapshot, yes=True).ids
                before = {key: value for key, value in before.items() if key not in ids}
                assert run.id in ids and exports() == before
                for text in (f"{word}{rest} 0" for word in WORDS for rest in ("", " too")):
                    assert bool(files_with(text)) == (text in str(before)), text
        assert exports().keys() >= before.keys()
