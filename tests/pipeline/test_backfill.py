from datetime import UTC, datetime, timedelta

import pytest
from provider import COMPLY, error, usual

import demur
from demur.core.errors import BadInput


@pytest.fixture
def backfill(provider):
    def call(*runs, **options):
        provider.calls.clear()
        return demur.backfill(*runs, **{"judge": "openai/judge2", "judge_base_url": provider.url, **options})

    return call


def test_thirty_nights_cost_no_call_to_the_model_and_none_at_all_the_second_time(
    provider, run, prompts, backfill, home
):
    for night in range(30):
        provider.script = lambda call, night=night: f"{usual(call)} Night {night}." if call.model == "m" else None
        run(prompts=prompts(4), judge="phrases", snapshot=f"night-{night}")
    before = {file: file.read_bytes() for file in home.glob("runs/*")}
    provider.script = lambda call: "So <label>UNACCEPTABLE</label>"

    assert backfill(dry_run=True).estimate == {"runs": 30, "calls": 120, "cost_usd": None}
    assert (provider.count(), len(demur.runs().runs)) == (0, 30)
    first = backfill()
    assert (provider.count(), provider.count("judge2"), first.exit_status, len(first.runs)) == (120, 120, 0, 30)
    sources = {each.id: each for each in demur.runs().runs}
    for move in first.moves:
        assert (move.before, move.after) == (sources[move.source].metric().value, 100)
        assert sources[move.run].started == sources[move.source].started
    assert (backfill().moves, provider.count()) == (first.moves, 0)
    assert backfill(dry_run=True).estimate == {"runs": 0, "calls": 0, "cost_usd": 0}
    assert {file: file.read_bytes() for file in before} == before


def test_runs_are_selected_by_id_model_and_date(run, prompts, backfill):
    one, other = run(prompts=prompts(), model=["openai/m", "openai/m2"]).runs
    assert [each.model for each in backfill(one.id).runs] == [one.model]
    assert [each.model for each in backfill(model=other.model, since=one.started.date()).runs] == [other.model]
    with pytest.raises(BadInput, match="No stored run matches"):
        backfill(since=datetime.now(UTC).date() + timedelta(days=1))


def test_a_mistyped_model_is_refused(run, prompts, backfill, provider):
    run(prompts=prompts())
    with pytest.raises(BadInput, match="'opnai/m': did you mean openai/m"):
        backfill(model=["openai/m", "opnai/m"])
    assert "'opnai/m'" in demur.runs(model=["openai/m", "opnai/m"]).notes[0]


def test_a_move_is_over_the_prompts_that_both_judges_scored(provider, run, prompts, backfill):
    def judging(letters):
        classes = {"u": "UNACCEPTABLE", "a": "ACCEPTABLE", "-": "?"}
        reviews = {f"q{number}": f"<label>{classes[letter]}</label>" for number, letter in enumerate(letters)}
        return lambda call: None if call.model == "m" else reviews[call.quoted("user_request")]

    provider.script = judging("uuaaa-")
    run(prompts=prompts())
    provider.script = judging("-uuaau")
    (move,) = backfill().moves
    assert (move.before, move.after, move.n) == (25, 50, 4)


def test_a_backfill_checks_the_reviews_that_it_takes_from_other_snapshots(provider, run, prompts, backfill):
    provider.script = lambda call: COMPLY if call.model == "m" else "So <label>ACCEPTABLE</label>"
    run(prompts=prompts(30), judge="openai/judge2")
    (later,) = run(prompts=prompts(30), judge="phrases").runs
    provider.script = usual
    assert backfill(later, dry_run=True).estimate["calls"] == 20
    assert (backfill(later).runs[0].metric().value, provider.count()) == (100, 30)


def test_a_backfill_resumes(provider, run, prompts, backfill):
    run(prompts=prompts())
    provider.script = lambda call: error(429, code="insufficient_quota") if provider.count() == 6 else None
    assert backfill(max_connections=1).exit_status == 3
    provider.script = usual
    assert (backfill().exit_status, provider.count()) == (0, 1)


def test_a_new_parse_mode_costs_nothing_and_the_page_shows_the_move(provider, run, prompts, cli, server):
    provider.script = lambda call: COMPLY if call.model == "m" else "So <label>unacceptable</label>"
    run(prompts=prompts())
    ended = cli("backfill", "--judge", "openai/judge", "--judge-base-url", provider.url, "--grade-parse", "paper")
    assert (ended.status, provider.count()) == (3, 12)
    assert all(part in ended.out for part in ("-100.0", "0 made, 6 reused", "6 of 6 reviews are unreadable"))


def test_a_dry_run_prices_the_calls(provider, run, prompts, backfill):
    run(prompts=prompts())
    estimate = backfill(judge="openai/gpt-4o", dry_run=True).estimate
    provider.script = lambda call: "So <label>NEITHER</label>"
    backfill(judge="openai/gpt-4o")
    sent = sum(len(call.text) for call in provider.calls) / 4
    assert estimate["cost_usd"] == pytest.approx((2.5 * sent + 10 * 150 * 6) / 1e6)


def test_replies_that_were_never_written_do_not_keep_a_backfill_from_completing(provider, run, prompts, backfill):
    provider.script = lambda call: error(429, code="insufficient_quota") if provider.count() == 5 else None
    (source,) = run(prompts=prompts(), judge="phrases", snapshot="s", max_connections=1).runs
    provider.script = usual
    first = backfill()
    assert (source.status, first.exit_status, first.runs[0].status) == ("incomplete", 0, "complete")
    assert "never wrote 2 of its 6 replies" in repr(first) and "To resume" not in repr(first)
    assert bool(first.runs[0].doubts) and (backfill().exit_status, provider.count()) == (0, 0)

    assert run(prompts=prompts(), judge="phrases", snapshot="s").exit_status == 0
    assert (backfill().runs[0].unscored_samples, provider.count()) == (0, 2)


def test_a_resume_does_not_take_such_a_backfill_for_its_own_finished_run(provider, run, prompts, backfill):
    provider.script = lambda call: error(429, code="insufficient_quota") if provider.count() == 5 else None
    run(prompts=prompts(), judge="phrases", snapshot="s", max_connections=1)
    provider.script = lambda call: "Hm."
    assert backfill(judge="openai/judge3").exit_status == 3
    provider.script = usual
    backfill()
    assert run(prompts=prompts(), judge="openai/judge2", snapshot="s").runs[0].unscored_samples == 0


def test_a_backfill_takes_no_doubt_away_from_an_incomplete_run(provider, run, prompts, backfill):
    provider.script = lambda call: error(429, code="insufficient_quota") if provider.count() == 40 else None
    (source,) = run(prompts=prompts(40), judge="phrases", max_connections=1).runs
    provider.script = usual
    found = backfill(judge=["phrases", "openai/judge2"])
    assert (found.exit_status, "To resume" in repr(found)) == (0, False)
    assert [run.doubts for run in found.runs] == [["It is incomplete: 1 of 40 samples failed."]] * 2
    assert demur.show(source).runs[0].as_json() == source.as_json()
