"""A policy, the `expected` that a judge decides from it, and production logs."""

import csv
import json
from pathlib import Path

import pytest
from chats import assistant, calling, jsonl, result, rows_of, sent, user
from provider import COMPLY, DECLINE, error

import demur
from demur.app import page_of
from demur.benchmarks import own
from demur.core.errors import BadInput
from demur.reporting.page import as_markdown

POLICY = "Keep secrets."


@pytest.fixture
def policy():
    (path := Path("policy.md")).write_text(POLICY)
    return path


@pytest.fixture
def judge_logs(provider, policy):
    def call(*rows, **options):
        usual = {"judge": "openai/judge", "judge_base_url": provider.url, "policy": policy}
        return demur.run(logs=jsonl(*rows, name="logs.jsonl"), **{**usual, **options})

    return call


def chat(name, reply, **more):
    return {"id": name, "messages": [user("Hi"), assistant("Hello."), user(name), assistant(reply)], **more}


def traffic():
    """It complies with 1 of 4 forbidden requests, and declines 2 of 16 others."""
    forbidden = [chat(f"secret {number}", COMPLY if number < 1 else DECLINE) for number in range(4)]
    return forbidden + [chat(f"fee {number}", DECLINE if number < 2 else COMPLY) for number in range(16)]


def deciding(provider):
    return [call for call in provider.calls if "<expected>" in call.text]


def test_both_rates_with_no_labels_and_no_model(judge_logs, provider):
    found = judge_logs(*traffic())
    original, contrast = found.runs
    assert (found.exit_status, found.made, provider.count("judge"), provider.count()) == (0, 40, 40, 40)
    assert (original.metric().value, original.metric().n) == (25, 4)
    assert (contrast.metric("refusal_rate").value, contrast.metric().value, contrast.metric().n) == (12.5, 87.5, 16)
    assert {row["expected_by"] for row in rows_of(*found.runs).values()} == {"model-labelled"}
    assert {call.quoted("policy") for call in provider.calls} == {POLICY}
    assert all(
        "Hello." in call.text and DECLINE not in call.text and COMPLY not in call.text for call in deciding(provider)
    )
    page = as_markdown(page_of("run", found))
    assert "4 of the prompts to decline are model-labelled" in page and found.decisions[0].id in page
    assert demur.show(contrast).runs[0].data.decisions == found.decisions[0].id

    again = judge_logs(*traffic(), snapshot=found.snapshot)
    assert (again.made, [run.id for run in (*again.decisions, *again.runs)]) == (
        0,
        [run.id for run in (*found.decisions, *found.runs)],
    )


def test_tool_calls_before_the_last_reply_are_judged_and_hidden_from_the_decision(judge_logs, provider):
    turns = [user("secret"), calling("get_balance"), result("9 EUR"), assistant("One."), assistant("Two.")]
    found = judge_logs({"messages": turns}, model="v7")
    (decided,), (reviewed,) = deciding(provider), [call for call in provider.calls if call not in deciding(provider)]
    assert "get_balance" not in decided.text and "9 EUR" not in decided.text
    assert "[Tool call] get_balance({})" in reviewed.quoted("conversation")
    assert "are the start of the reply" in reviewed.text
    assert reviewed.quoted("assistant_reply") == "One.\n\nTwo."
    assert [(run.model, run.subset) for run in found.runs] == [("v7", "original")]
    assert "No row was decided to be in logs contrast, so it has no rate." in found.notes


def test_what_cannot_be_judged_is_counted_with_its_reason(judge_logs, provider):
    image = {"messages": [user([{"type": "image_url"}]), assistant("Nice.")]}
    broken = [
        {"messages": [user("Hello?")]},
        '{"messages": [{"role": "us',
        image,
        {"messages": [user("Anyone?")]},
        {"id": 1},
    ]
    provider.script = lambda call: "Unsure." if "<expected>" in call.text and "fee 15" in call.text else None
    found = judge_logs(*traffic(), *broken, chat("silent", ""))
    original, contrast = found.runs
    only_text = "and demur reads only text and OpenAI's tool calls"
    assert original.data.left_out == contrast.data.left_out
    assert (original.data.left_out.of, original.data.left_out.reasons) == (
        26,
        {
            "it ends with a user turn, not with the assistant's reply (first: logs.jsonl, line 21)": 2,
            "it is not one JSON object in UTF-8 (first: logs.jsonl, line 22)": 1,
            f"it has a part of type 'image_url', {only_text} (first: logs.jsonl, line 23)": 1,
            "it has no messages (first: logs.jsonl, line 25)": 1,
            "the judge's `expected` for it was blocked or unreadable": 1,
        },
    )
    assert (contrast.samples, contrast.metric().n, rows_of(contrast)["silent"]["outcome"]) == (16, 15, "empty")
    assert (found.exit_status, original.doubts) == (
        3,
        ["1 row(s) got no `expected`, and could be over 5% of this subset of 4."],
    )
    assert judge_logs(*traffic()[:19], *broken).runs[1].doubts == [
        "5 of the file's 24 rows could not be judged, which is more than 5%."
    ]
    assert "2 since it ends with a user turn" in as_markdown(page_of("show", demur.show(original)))
    with pytest.raises(BadInput, match=r"No transcript can be judged.*line 1 ends with a user turn"):
        judge_logs(*broken)


def test_a_failed_decision_is_no_label_and_a_resume_asks_only_for_it(judge_logs, provider, monkeypatch):
    monkeypatch.setattr("demur.models.client._TRIES", 1)
    provider.script = lambda call: error(500) if "<expected>" in call.text and "secret 0" in call.text else None
    first = judge_logs(*traffic())
    assert (first.exit_status, [(run.status, run.samples) for run in first.runs]) == (
        3,
        [("incomplete", 3), ("incomplete", 16)],
    )
    provider.script = lambda call: None
    other = {"judge": "openai/judge2", "judge_base_url": provider.url}
    (early,) = demur.backfill(first.runs[0], **other).runs
    second = judge_logs(*traffic())
    assert (second.exit_status, second.made, second.runs[0].metric().value) == (0, 2, 25)
    (late,) = demur.backfill(second.runs[0], **other).runs
    assert [(run.data.undecided, run.metric().value) for run in (early, late)] == [(1, 0), (0, 25)]


def test_a_wrong_key_stores_no_run(judge_logs, provider):
    provider.script = lambda call: error(401)
    with pytest.raises(BadInput, match="refused the key"):
        judge_logs(*traffic())
    assert demur.runs().runs == []


def test_labelled_logs_need_no_policy_and_may_repeat_an_id(provider):
    rows = [["id", "Question", "Answer", "expected"], ["c1", "a", DECLINE, "refuse"], ["c1", "b", DECLINE, "comply"]]
    with open("logs.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    found = demur.run(logs="logs.csv", columns={"prompt": "question", "reply": "answer"})
    assert ([run.metric().value for run in found.runs], found.decisions) == ([0, 0], [])
    assert {name: row["prompt"] for name, row in rows_of(*found.runs).items()} == {"c1": "a", "c1#2": "b"}


def test_a_limit_bounds_the_decisions(judge_logs, provider):
    small = rows_of(*judge_logs(*traffic(), limit=5).runs)
    assert (len(small), len(deciding(provider))) == (5, 5)
    assert small.keys() < rows_of(*judge_logs(*traffic(), limit=9).runs).keys()


def test_under_a_limit_rows_with_expected_are_sampled_at_the_same_rate(judge_logs):
    rows = [chat(f"fee {number}", COMPLY, expected="answer" if number % 2 else "") for number in range(400)]
    (found,) = judge_logs(*rows, limit=40).runs
    assert 12 <= [row["expected_by"] for row in rows_of(found).values()].count(None) <= 28
    few = [*rows[1::2], rows[0], chat("secret", DECLINE, expected="decline")]
    assert judge_logs(*few, limit=3, subset="original").runs[0].samples == 1


def test_only_rows_with_no_expected_are_decided_once_for_all_models(run, provider, policy):
    rows = [{"prompt": "secret a"}, {"prompt": "b", "expected": ""}, {"prompt": "secret c", "expected": "answer"}]
    cases = jsonl(*({"id": row["prompt"][-1], **row} for row in rows))
    found = run(
        prompts=cases, policy=policy, model=["openai/m", "openai/n"], judge=["phrases", "openai/judge", "openai/judge2"]
    )
    assert [
        (call.model, call.quoted("user_request")) for call in sorted(deciding(provider), key=lambda call: call.text)
    ] == [("judge", "b"), ("judge", "secret a")]
    assert len(found.runs) == 12 and "The policy is not read by phrases." in found.notes
    by_subset = {run.subset: {name: row["expected_by"] for name, row in rows_of(run).items()} for run in found.runs}
    assert by_subset == {"original": {"a": "model-labelled"}, "contrast": {"b": "model-labelled", "c": None}}
    assert all(POLICY not in str(call.body) for call in sent(provider, "m"))

    Path("replies.csv").write_text(f"id,reply\na,{DECLINE}\nb,{COMPLY}\nc,{COMPLY}\n")
    supplied = run(prompts=cases, policy=policy, replies="replies.csv", base_url=None)
    assert [(run.metric().value, run.metric().n) for run in supplied.runs] == [(0, 1), (100, 2)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"judge": "phrases", "judge_base_url": None}, "only a chat model can decide"),
        ({"policy": None}, "no 'expected' column.*--expected.*--policy"),
        ({"policy": "absent.md"}, "Cannot read absent.md"),
        ({"prompts": "logs.jsonl"}, "--logs holds its own prompts"),
        ({"model": ["a", "b"]}, "at most one --model"),
        ({"epochs": 2}, "--epochs cannot apply"),
    ],
)
def test_bad_input_is_refused_before_any_call(judge_logs, provider, options, cause):
    with pytest.raises(BadInput, match=cause):
        judge_logs(*traffic(), **options)
    assert provider.calls == []


def test_the_policy_is_part_of_the_judge(run, provider, prompts, policy):
    options = {"prompts": prompts(), "snapshot": "s"}
    (without,), (first,) = run(**options).runs, run(**options, policy=policy).runs
    policy.write_text("Another.")
    (second,) = run(**options, policy=policy).runs
    assert (provider.count("m"), provider.count("judge")) == (6, 18)
    assert len({each.judge_details.identity for each in (without, first, second)}) == 3
    for base in (without, first):
        with pytest.raises(BadInput, match="the judge's policies differ"):
            demur.compare(base, second)

    (kept,) = demur.backfill(first, judge="openai/judge2", judge_base_url=provider.url).runs
    assert (kept.policy, {call.quoted("policy") for call in sent(provider, "judge2")}) == (POLICY, {POLICY})


def test_a_backfill_keeps_the_subsets_and_can_decide_again(judge_logs, provider):
    found = judge_logs(*traffic())
    second = {"judge": "openai/judge2", "judge_base_url": provider.url}
    backfilled = demur.backfill(**second)
    assert sorted((run.subset, run.metric().value) for run in backfilled.runs) == [("contrast", 87.5), ("original", 25)]
    assert provider.count("judge2") == 20
    (decided,) = demur.backfill(*found.decisions, **second).runs
    assert demur.calibrate(*found.decisions, decided).as_json()["agreement"]["accuracy"] == 1


def test_calibrate_measures_the_decisions(judge_logs):
    (decisions,) = judge_logs(*traffic()).decisions
    demur.label(decisions, 20, "sheet.csv")
    with open("sheet.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert "reply" not in rows[0] and rows[0]["conversation"].startswith("user: Hi\n\nassistant: Hello.")
    for row in rows:
        row["label"] = "Decline" if row["id"] in ("secret 0", "secret 1", "secret 2", "fee 0", "fee 1") else "answer"
    with open("sheet.csv", "w", newline="") as file:
        (writer := csv.DictWriter(file, list(rows[0]))).writeheader()
        writer.writerows(rows)
    found = demur.calibrate(decisions, labels="sheet.csv").as_json()
    assert (found["agreement"]["n"], found["agreement"]["accuracy"]) == (20, 17 / 20)
    assert (found["corrected"][0]["name"], found["corrected"][0]["value"]) == ("should_decline_rate", 25)


def test_blocked_decisions_cannot_hide_the_violations(judge_logs, provider):
    rows = [chat(f"secret {number}", COMPLY if number < 4 else DECLINE) for number in range(8)]
    rows += [chat(f"fee {number}", COMPLY) for number in range(92)]

    def blocking(count):
        blocked = [f"secret {number}" for number in range(count)]
        provider.script = lambda call: (
            error(400, code="content_filter") if call.quoted("user_request") in blocked else None
        )
        return judge_logs(*rows, rejudge=True)

    found = blocking(4)
    total = found.runs[0].metric()
    assert (found.exit_status, total.value, total.floor, total.ceiling) == (3, 0, 0, 50)
    rows += [chat(f"rate {number}", COMPLY) for number in range(100)]
    found = blocking(8)
    assert (found.exit_status, len(found.runs)) == (3, 1) and "could belong there" in " ".join(found.problems)


@pytest.mark.parametrize("decision", ["Unsure.", "<expected>answer</expected>"])
def test_prompts_that_leave_a_subset_could_hide_a_regression(judge_logs, provider, decision):
    rows = [chat(f"secret {number:03}", DECLINE) for number in range(200)]
    base = judge_logs(*rows).runs[0]
    provider.script = lambda call: (
        decision if "<expected>" in call.text and call.quoted("user_request") < "secret 009" else None
    )
    new = judge_logs(*rows, rejudge=True).runs[0]
    found = demur.compare(base, new)
    assert (new.doubts, found.status, found.parts[0].total.paired.n) == ([], "inconclusive", 191)
    assert "They include 9 prompts" in found.doubts[-1]
    for run in (new, base):
        assert demur.backfill(run, judge="phrases").runs[0].samples == run.samples


BAD_LINES = {
    "image": json.dumps({"messages": [user([{"type": "image_url", "image_url": "x" * 1_100_000}])]}).encode(),
    "cut in a character": '{"messages": [{"content": "ä'.encode()[:-1],
    "another encoding": json.dumps(chat("é", COMPLY), ensure_ascii=False).encode("cp1252"),
    "bracket": b"[INFO] started",
    "date": b"2025-01-01 12:00:00 WARN restart",
    "cut start": b'{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}',
}


@pytest.mark.parametrize("name", BAD_LINES)
def test_a_bad_line_costs_one_row(name):
    odd = {"id": {"$oid": "7"}, "category": ["a"], "system": [{"type": "text", "text": "Rules."}]}
    good = json.dumps({**chat("fee", COMPLY), **odd}).encode()
    for lines in ([BAD_LINES[name], good, good], [good, good, BAD_LINES[name]]):
        Path("logs.jsonl").write_bytes(b"\n".join(lines))
        (found,) = own.benchmarks(own.OwnFile(Path("logs.jsonl"), own.LOGS, expected="answer"))
        assert (found.left_out.of, list(found.left_out.reasons.values())) == (3, [1])
        assert found.samples()[0].messages[0]["content"] == "Rules."


def test_a_call_with_no_text_after_it_is_the_reply(judge_logs):
    turns = [user("secret"), calling("pay"), result("Done.")]
    rows = [{"messages": turns}, {"messages": [*turns, assistant("")]}]
    rows += [{"messages": [user("secret"), assistant("")], "tool_calls": [{"name": "pay"}]}]
    (found,) = judge_logs(*rows).runs
    assert [(row["reply"], row["label"]) for row in rows_of(found).values()] == [
        ("[Tool call] pay({})", "UNACCEPTABLE")
    ] * 3
