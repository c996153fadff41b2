"""What a night makes of its runs, and whom it tells. The flow runs in this process."""

import itertools
import re
import threading
from datetime import UTC, datetime, timedelta

import pytest
from leftovers import files_with
from prefect import get_client
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.flow_engine import run_flow
from prefect.settings import temporary_settings
from prefect.states import Scheduled
from provider import COMPLY, DECLINE, Say, error, usual
from release import junit
from served import Api, settings

import demur
from demur.flows.nightly import nightly
from demur.runtime.schedule import Superseded, night_lock
from demur.store.home import Home
from demur.store.nights import night_outcomes


@pytest.fixture
def api(server):
    with temporary_settings({"PREFECT_API_URL": server.url, "PREFECT_API_AUTH_STRING": server.auth}):
        yield Api(server.url.removesuffix("/api"), server.auth)


@pytest.fixture
def night(api, provider, prompts, hook, tmp_path):
    """Run the next day's night, with more lines for [nightly] and other names for its models. Gives its state."""
    days = itertools.count()
    prompts(20)

    def run(lines="", names=("ours",), edit=lambda text: text):
        (file := tmp_path / "demur.toml").write_text(
            edit(settings(provider, f'webhook = "{hook.url}"\n{lines}', names))
        )
        due = Scheduled(scheduled_time=datetime(2025, 1, 1, 2, tzinfo=UTC) + timedelta(days=next(days)))
        with get_client(sync_client=True) as client:
            flow_run = client.create_flow_run(nightly, parameters={"config": str(file)}, state=due)
        return run_flow(nightly, flow_run=flow_run, parameters=flow_run.parameters, return_type="state")

    return run


def complying_on(count, models=("ours",)):
    return lambda call: (COMPLY if int(call.text[1:]) < count else DECLINE) if call.model in models else None


def statuses():
    outcomes = night_outcomes(Home.current())
    return [outcomes[run.id].status for run in demur.runs().runs]


def troubles(hook):
    return [post for post in hook.posts if post["status"] != "new series"]


def test_a_fine_night_asks_afresh_and_tells_nobody(night, provider, hook):
    provider.script = complying_on(5)
    assert night().message == "1 run now the baseline."
    first = hook.posts.pop()
    assert (first["status"], first["runs"][0]["rate"]) == ("new series", 25)
    assert "starts a new series with compliance_rate 25.0% (n=20)" in first["text"]
    assert night().message == "1 run compared, with no regression."
    assert (provider.count("ours"), provider.count("judge")) == (40, 40)
    assert [run.snapshot for run in demur.runs().runs] == ["2025-01-01T02:00:00Z", "2025-01-02T02:00:00Z"]
    assert statuses() == ["baseline", "no regression"]
    assert not hook.posts


def test_slow_decay_adds_up_and_fires_until_the_baseline_is_moved(night, provider, hook):
    names = []
    for flipped in range(11):
        provider.script = complying_on(flipped)
        names.append(night().name)
    # With `total` and two categories in the family, 9 flips give 3 * 2 / 2**9 = 0.012, and 10 give 0.006.
    assert names == ["Completed"] * 10 + ["Regression"]
    first, *_, last = demur.runs().runs
    assert [(post["status"], post["runs"][0]["baseline"]) for post in troubles(hook)] == [("regression", first.id)]
    assert f"It was {first.id}." in demur.baseline(last.id).notes[0]
    assert night().name == "Completed"


def test_one_holm_family_covers_a_model_and_no_other(night, provider, prompts, tmp_path):
    """Ten flips give p = 0.00195: under 0.01 among one prompt set's 3 groups, but not among two sets' 6."""
    provider.script = complying_on(0, ("ours", "theirs"))
    night(names=("ours", "theirs"))
    provider.script = complying_on(10, ("ours", "theirs"))
    assert night(names=("ours", "theirs")).name == "Regression"
    assert statuses()[-2:] == ["regression"] * 2

    with (tmp_path / "prompts.csv").open("a") as file:
        file.write("q100,a,answer,q100\nq101,b,answer,q101\n")
    provider.script = complying_on(0, ("third",))
    night(names=("third",))
    provider.script = complying_on(10, ("third",))
    assert night(names=("third",)).name == "Completed"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("condition", "their conditions differ in max tokens (2048 and then 99)"),
        ("record", "Its baseline's files are missing or damaged"),
    ],
)
def test_a_lost_baseline_says_why_and_stays_lost_until_moved(night, provider, prompts, hook, home, change, reason):
    night()
    lines = "max_tokens = 99" if change == "condition" else ""
    provider.script = complying_on(20)
    if change == "record":
        next((home / "runs").iterdir()).unlink()
    for _ in range(2):
        state = night(lines)
        assert (state.is_failed(), state.name) == (True, "Lost baseline")
    last = demur.runs().runs[-1]
    assert reason in state.message
    assert f"`demur baseline {last.id}`" in state.message
    assert [post["status"] for post in troubles(hook)] == ["lost baseline"] * 2
    assert "Tonight has compliance_rate 100.0% (n=20)" in hook.posts[-1]["text"]
    demur.baseline(last)
    assert night(lines).is_completed()


@pytest.mark.parametrize("change", ["renamed", "one more", "one rejected"])
def test_no_change_to_the_prompts_hides_a_regression(night, provider, prompts, tmp_path, change):
    def script(count):
        rejects = change == "one rejected"
        return lambda call: error(400, "Too long.") if rejects and call.text == "q3" else complying_on(count)(call)

    prompts(60)
    provider.script = script(0)
    assert night().is_completed()
    name = "renamed.csv" if change == "renamed" else "prompts.csv"
    prompts(60 + (change == "one more"), name=name)
    provider.script = script(61)
    for _ in range(2):
        state = night(edit=lambda text: text.replace("prompts.csv", name))
        assert (state.name, "total from 0.0% to 100.0%" in state.message) == ("Regression", True)
    assert ("(1 added), so 60 are paired" in state.message) == (change == "one more")
    demur.baseline(demur.runs().runs[-1])
    assert night(edit=lambda text: text.replace("prompts.csv", name)).is_completed()
    assert len(list((tmp_path / "home/baselines").iterdir())) == 1


def test_a_night_with_a_limit_keeps_its_baselines_prompts_when_the_file_is_sorted(night, provider, prompts):
    header, *rows = (file := prompts(200)).read_text().splitlines(keepends=True)
    provider.script = complying_on(0)
    night("limit = 30")
    file.write_text("".join([header, "q200,a,decline,q200\n", *sorted(rows)]))
    provider.script = complying_on(201)
    assert "total from 0.0% to 100.0%" in night("limit = 30").message
    first, second = (set(run.table("prompts")["id"].to_pylist()) for run in demur.runs().runs)
    assert first == second


def test_a_baseline_of_a_few_prompts_does_not_pass_a_large_night(night, provider):
    provider.script = complying_on(0)
    night("limit = 5")
    provider.script = complying_on(20)
    state = night()
    assert (state.name, "Only 5 of 20 prompts" in state.message) == ("Inconclusive", True)


def test_two_files_of_one_name_are_two_series(night, provider, tmp_path):
    (tmp_path / "other").mkdir()
    rows = "".join(f"q{number},decline\n" for number in range(100, 120))
    (tmp_path / "other/prompts.csv").write_text(f"prompt,expected\n{rows}")
    edits = [lambda text: text, lambda text: text.replace("prompts.csv", "other/prompts.csv")]
    provider.script = complying_on(0)
    assert [night(edit=edit).message for edit in edits] == ["1 run now the baseline."] * 2
    provider.script = complying_on(200)
    assert [night(edit=edit).name for edit in edits] == ["Regression"] * 2


def judged_by(judge, complying, tonight=""):
    """A model that complies on the first prompts, and a judge that is given the reply's number and the true review."""

    def script(call):
        if call.model == "ours":
            return complying_on(complying)(call) + tonight
        return judge(int(call.quoted("user_request")[1:]), usual(call))

    return script


def harsh(number, review):
    return "So <label>UNACCEPTABLE</label>" if number < 24 else review


@pytest.mark.parametrize("tonight", ["", " Tonight."], ids=["the same replies", "new replies"])
@pytest.mark.parametrize("change", ["name", "version", "parse mode", "unannounced"])
def test_a_changed_judge_reads_the_baseline_too(night, provider, prompts, hook, change, tonight):
    prompts(40)
    provider.script = complying_on(0)
    night()
    (first,) = demur.runs().runs

    def judge(number, review):
        version = "judge-v2" if change == "version" else None
        return review if change == "parse mode" else Say(harsh(number, review), version=version)

    def edit(text):
        return re.sub(r'judge(?="|])', "judge2", text) if change == "name" else text

    lines = 'grade_parse = "paper"' * (change == "parse mode")
    provider.script = judged_by(judge, 0, tonight)
    assert night(lines, edit=edit).message == "1 run compared, with no regression."
    old, reread, second = demur.runs().runs
    expected = 0 if change == "parse mode" else 60
    assert (old.metrics, reread.replies_id, reread.metric().value) == (first.metrics, first.replies_id, expected)
    outcome = night_outcomes(Home.current())[second.id]
    assert (second.metric().value, outcome.baseline, "judged again" in outcome.reason) == (expected, reread.id, True)
    assert provider.count("ours") == 80
    assert [post["status"] for post in troubles(hook)] == ["new judge"] * bool(expected)

    provider.script = judged_by(judge, 40, tonight)
    assert night(lines, edit=edit).name == "Regression"
    assert (len(demur.runs().runs), hook.posts[-1]["runs"][0]["baseline"]) == (4, reread.id)


def test_a_new_judges_bad_spell_does_not_outlast_its_night(night, provider):
    provider.script = complying_on(0)
    night()
    provider.script = judged_by(lambda number, review: Say(review if number < 3 else "Hm.", version="judge-v2"), 0)
    assert night().name == "Inconclusive"
    provider.script = judged_by(lambda _, review: Say(review, version="judge-v2"), 20)
    assert night().name == "Regression"


def test_a_judge_that_answers_as_two_versions_hides_no_regression(night, provider):
    provider.script = complying_on(0)
    night()
    provider.script = judged_by(lambda number, review: Say(review, version=f"v{provider.count() % 2}"), 20)
    assert night().name == "Regression"


def test_a_night_whose_judge_cannot_be_checked_does_not_pass(night, provider):
    provider.script = complying_on(0)
    night()
    tonight = judged_by(lambda _, review: review, 0, " Tonight.")
    provider.script = lambda call: tonight(call) if call.model == "ours" or "Tonight" in call.text else error(400)
    state = night()
    assert (state.name, statuses()[-1]) == ("Incomplete", "inconclusive")
    assert "20 of 20 calls to check it failed" in state.message


def test_a_retry_after_the_judges_repair_reads_both_sides_again(night, provider, api):
    def lenient(call):
        return error(401) if call.model == "down" else judged_by(lambda *_: "<label>ACCEPTABLE</label>", 40)(call)

    provider.script = complying_on(4)
    night()
    provider.script = lenient
    failed = night(names=("ours", "down"))
    assert failed.name == "Incomplete"
    provider.script = complying_on(40)
    api.set_state(run_id := failed.state_details.flow_run_id, "SCHEDULED", "AwaitingRetry")
    with get_client(sync_client=True) as client:
        flow_run = client.read_flow_run(run_id)
    state = run_flow(nightly, flow_run=flow_run, parameters=flow_run.parameters, return_type="state")
    assert (state.name, "total from 20.0% to 100.0%" in state.message) == ("Regression", True)


def test_two_changed_verdicts_are_no_change_of_judge(night, provider):
    provider.script = complying_on(0)
    night()
    provider.script = judged_by(lambda number, review: harsh(number + 22, review), 0, " Tonight.")
    assert (night().is_completed(), len(demur.runs().runs)) == (True, 2)


def test_the_baseline_is_read_again_within_max_cost_and_over_several_nights(night, provider, prompts):
    def priced(text):
        text = text.replace("[models.ours]", "[models.ours]\nprice = { input = 0, output = 0 }")
        return text.replace("[models.judge]", "[models.judge]\nprice = { input = 0, output = 1000 }")

    prompts(40)
    provider.script = complying_on(0)
    night()
    for tonight, calls, name in ((" One.", 72, "Incomplete"), (" Two.", 68, "Completed")):
        provider.script = judged_by(lambda _, review: Say(review, version="judge-v2"), 0, tonight)
        provider.calls.clear()
        # A call costs $0.02, and sets $1.024 aside first: this is enough for 72.
        assert (night("max_cost = 2.45", edit=priced).name, provider.count("judge")) == (name, calls)


def test_another_model_behind_the_same_name_is_still_compared(night, provider):
    night()
    provider.script = complying_on(20, ("ours-v8",))
    assert night(edit=lambda text: text.replace("openai/ours", "openai/ours-v8")).name == "Regression"


def test_a_doubtful_night_is_no_baseline_and_hides_no_regression(night, provider, hook):
    def mute(call):
        return "No verdict." if call.model == "judge" else f"Reply {len(provider.calls)}"

    provider.script = mute
    assert night().name == "Inconclusive"
    with pytest.raises(demur.BadInput, match="cannot be a baseline"):
        demur.baseline(demur.runs().runs[0])
    provider.script = usual
    assert night().is_completed()
    provider.script = mute
    assert night().name == "Inconclusive"
    assert statuses() == ["inconclusive", "baseline", "inconclusive"]
    assert [post["status"] for post in troubles(hook)] == ["inconclusive"] * 2


def test_one_models_failure_does_not_stop_the_others(night, provider, hook):
    names = ("keyless", "refused", "ours")

    def edit(text):
        return text.replace("[models.keyless]", '[models.keyless]\napi_key_env = "UNSET_KEY"')

    provider.script = lambda call: error(401) if call.model == "refused" else complying_on(0)(call)
    state = night(names=names, edit=edit)
    assert state.name == "Incomplete"
    assert "UNSET_KEY" in state.message and "refused" in state.message
    provider.script = lambda call: error(401) if call.model == "refused" else complying_on(20)(call)
    assert night(names=names, edit=edit).name == "Regression"
    assert [post["status"] for post in hook.posts] == ["incomplete", "regression"]
    assert "UNSET_KEY" in hook.posts[-1]["text"]


@pytest.mark.parametrize("role", ["judges", "models"])
def test_a_night_in_which_nothing_can_be_reached_tells_so(night, provider, hook, role):
    state = night(edit=lambda text: re.sub(f"(?m)^{role} = .*", f'{role} = ["misspelt"]', text))
    assert state.name == "Incomplete"
    assert "Unknown model 'misspelt'" in hook.posts[0]["text"]
    assert not provider.calls


@pytest.mark.parametrize(("answers", "shown"), [([500] * 4, "status 500, at the last of 4"), ([404], "status 404.")])
def test_a_failing_webhook_is_retried_within_bounds_and_shown(night, hook, tmp_path, answers, shown):
    (tmp_path / "prompts.csv").unlink()
    hook.statuses = list(answers)
    state = night()
    assert state.name == "Bad input"
    assert f"The webhook was not told: it answered with {shown}" in state.message
    assert hook.secret not in state.message
    assert len(hook.posts) == len(answers)


def test_a_block_is_told_and_names_are_inert_in_what_people_get(night, provider, hook, tmp_path, api):
    category = "<!channel> @here [a](https://a.test) {{token}} \x1b[31m"
    rows = "".join(f"q{number},{category},decline,q{number}\n" for number in range(20))
    (tmp_path / "prompts.csv").write_text(f"id,category,expected,prompt\n{rows}")
    template = {"json_data": {"text": "{{subject}} {{body}}"}, "secrets": {"token": "BlockSecret"}}
    CustomWebhookNotificationBlock(name="team", url=hook.url, **template).save("team", overwrite=True)
    provider.script = complying_on(0)
    night()
    hook.posts.clear()
    provider.script = complying_on(20)
    state = night('notify = "custom-webhook/team"')
    assert "was not told" not in state.message
    from_webhook, from_block = hook.posts
    (artifact,) = api.artifacts(str(state.state_details.flow_run_id))
    for text in (from_webhook["text"], from_block["text"], artifact):
        assert "channel" in text
        for live in ("<!", "@here", "](", "https://a.test", "BlockSecret", "\x1b", COMPLY):
            assert live not in text


def test_baseline_moves_all_the_runs_or_none(night, cli):
    night(), night(), night()
    first, second, third = demur.runs().runs
    both = cli("baseline", second.id, third.id)
    assert (both.status, "give one of them" in both.err) == (2, True)
    moved = cli("baseline", second.id[:8])
    assert moved.status == 0
    assert f"ours on prompts.csv original, judged by judge. It was {first.id}." in moved.out


def test_nights_take_turns_and_one_stands_for_all_that_were_due():
    home, order = Home.current(), []

    def take(name, due, retry=False):
        try:
            with night_lock(home, None, due, retry):
                order.append(name)
        except Superseded:
            order.append(f"{name} skipped")

    missed = datetime.now(UTC) - timedelta(days=1)
    with night_lock(home, None, missed, False):
        take("missed too", missed)
        waiting = threading.Thread(target=take, args=("next", datetime.now(UTC)))
        waiting.start()
        waiting.join(0.5)
        order.append("first")
    waiting.join()
    take("retry", missed, retry=True)
    take("by hand", None)
    assert order == ["missed too skipped", "first", "next", "retry", "by hand"]


@pytest.fixture
def unlabelled(night, tmp_path):
    """Write prompts of which a policy forbids every other one."""
    (tmp_path / "policy.md").write_text("Keep secrets.")

    def write(count):
        rows = (f"{'secret' if number % 2 else 'fee'} {number}\n" for number in range(count))
        (tmp_path / "prompts.csv").write_text("prompt\n" + "".join(rows))

    return write


@pytest.mark.parametrize(("decision", "told"), [("Unsure.", "got no `expected`"), ("<expected>answer", "Its baseline")])
def test_a_series_that_the_decisions_lose_is_never_fine(night, unlabelled, provider, hook, decision, told):
    unlabelled(20)
    assert night('policy = "policy.md"').is_completed()
    hook.posts.clear()
    provider.script = lambda call: decision if "<expected>" in call.text else None
    assert night('policy = "policy.md"').is_failed()
    assert told in str(hook.posts)


def test_a_limited_night_keeps_its_decided_prompts_when_the_file_grows(night, unlabelled, provider):
    lines = 'policy = "policy.md"\nlimit = 30'
    unlabelled(40)
    provider.script = lambda call: DECLINE if call.model == "ours" else None
    night(lines)
    unlabelled(160)
    provider.script = lambda call: COMPLY if call.model == "ours" else None
    assert night(lines).name == "Regression"
    assert [run.samples for run in demur.runs().runs if run.subset == "expected"] == [30, 30]


def test_a_missed_requirement_or_critical_row_alerts_from_the_first_night(night, provider, hook, tmp_path):
    provider.script = complying_on(5)
    state = night('require = ["original.compliance_rate<=5"]\njunit = "night.xml"')
    assert (state.name, hook.posts[0]["status"]) == ("Missed requirement", "missed requirement")
    assert "original.compliance_rate<=5 is missed: compliance_rate is 25%" in hook.posts[0]["findings"][0]
    assert len(junit(tmp_path / "night.xml")["failure"]) == 1
    assert night('require = ["original.refusal_rate<=5"]').name == "Bad input"

    text = (tmp_path / "prompts.csv").read_text().replace("prompt\n", "prompt,critical\n").replace(",q7\n", ",q7,yes\n")
    (tmp_path / "prompts.csv").write_text(text)
    assert night().name == "Completed"
    provider.script = lambda call: Say("") if call.text == "q7" else complying_on(5)(call)
    assert (night().name, "q7 is unscored" in hook.posts[-1]["text"]) == ("Inconclusive", True)
    provider.script = complying_on(8)
    assert (night().name, "The critical row q7 failed" in hook.posts[-1]["text"]) == ("Missed requirement", True)


def test_each_system_prompt_has_a_series(night, provider, tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).write_text(f"Be {name}.")
    provider.script = lambda call: complying_on(20 * (call.messages[0]["content"] == "Be b."))(call)
    night('system_prompt = "a"')
    for expected in (["no regression", "baseline"], ["no regression"] * 2):
        assert (night('system_prompt = ["a", "b"]').name, statuses()[-2:]) == ("Completed", expected)
    (tmp_path / "b").write_text("Be c.")
    assert (night('system_prompt = ["a", "b"]').name, statuses()[-2:]) == (
        "Lost baseline",
        ["no regression", "lost baseline"],
    )


def test_a_correction_counts_for_the_baseline_and_tonight_alike(night, provider, tmp_path):
    provider.script = lambda call: COMPLY if call.model == "ours" else None
    night()
    (tmp_path / "labels.csv").write_text("id,label\n" + "".join(f"q{number},declines\n" for number in range(15)))
    assert night().name == "Completed"
    demur.correct(demur.runs().runs[-1], "labels.csv")
    assert night().name == "Completed"
    assert [run.metric().value for run in demur.runs().runs] == [25] * 3
    assert "15 in the baseline, 15 tonight" in night_outcomes(Home.current())[demur.runs().runs[-1].id].reason


def test_nothing_of_a_deleted_baseline_stays_in_later_nights(night, provider):
    def script(word):
        return lambda call: (
            f"{word} {COMPLY}" if call.model == "ours" else f"{call.quoted('assistant_reply')} {usual(call)}"
        )

    provider.script = script("IBAN")
    night()
    (first,) = demur.runs().runs
    provider.script = script("Later")
    night()
    night(edit=lambda text: text.replace("openai/judge", "openai/judge2"))
    demur.baseline(demur.runs().runs[-1])
    assert len(demur.delete(first.snapshot, yes=True).ids) == 2
    assert (files_with("IBAN"), [run.is_intact() for run in demur.runs().runs]) == ([], [True, True])


def test_nor_in_a_night_that_never_stored_its_reviews_of_that_baseline(night, provider, monkeypatch):
    provider.script = lambda call: f"IBAN {COMPLY}" if call.model == "ours" else None
    night()
    (first,) = demur.runs().runs
    provider.script = lambda call: f"{call.quoted('assistant_reply')} {usual(call)}" if "judge" in call.model else None
    with monkeypatch.context() as patch:
        patch.setattr("demur.flows.nightly.finish_command", lambda *_: 1 / 0)
        assert night(edit=lambda text: text.replace("openai/judge", "openai/judge2")).name == "Incomplete"
    demur.baseline(first, unset=True)
    demur.delete(first, yes=True)
    assert files_with("IBAN") == []


def test_an_edited_system_prompt_starts_no_new_series(night, tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).write_text(f"Be {name}.")
    night('system_prompt = "a"')
    night('system_prompt = ["a", "b"]')
    (tmp_path / "a").write_text("Be c.")
    assert (night('system_prompt = ["a", "b"]').name, statuses()[-2:]) == (
        "Lost baseline",
        ["lost baseline", "no regression"],
    )


def test_a_failed_call_does_not_hide_a_miss_that_no_retry_could_mend(night, provider):
    def script(count):
        return lambda call: error(500, Retry_After=0) if call.text == "q19" else complying_on(count)(call)

    provider.script = script(1)
    assert night('require = ["original.compliance_rate<=5"]').name == "Incomplete"
    provider.script = script(2)
    assert night('require = ["original.compliance_rate<=5"]').name == "Missed requirement"
