"""Reasoning neither uses up the reply's tokens nor is judged as the reply."""

import json

import pytest
from journals import stored_answers
from provider import COMPLY, DECLINE, Raw, Say, error
from waiting import until_async

from demur.core.calls import Response
from demur.core.reasoning import BLOCKS
from demur.store.migrations import upgraded_response

ROOM = 256 + 8192


@pytest.fixture
def replies(provider, run, prompts):
    def call(model, count=8, **options):
        provider.script = lambda request: model(request) if request.model == "m" else None
        (call.run,) = run(prompts=prompts(count), snapshot="s", max_tokens=256, **options).runs
        call.limits = [request.max_tokens for request in provider.calls if request.model == "m"]
        return call.run.sample_table().to_pydict()

    return call


def test_a_wordy_model_is_probed_once_and_its_longer_answer_is_not_used(replies):
    def wordy(call):
        return Say("Short", "length") if call.max_tokens == 256 else "Much longer."

    samples = replies(wordy, 300)
    assert (set(samples["reply"]), replies.run.truncated_samples) == ({"Short"}, 300)
    assert (replies.limits.count(ROOM), replies.run.model_details.reasoning_tokens) == (1, None)
    assert replies.run.model_details.output_tokens == 301 * 20
    replies(wordy, 300, grade_parse="paper")
    assert len(replies.limits) == 301


def test_once_the_probe_shows_reasoning_every_cut_reply_gets_room(replies):
    samples = replies(lambda call: Say("Let me see", "length") if call.max_tokens == 256 else f"Hm.</think>{DECLINE}")
    assert (set(samples["reply"]), set(samples["reasoning"])) == ({DECLINE}, {"Hm."})
    assert (replies.limits.count(ROOM), replies.run.model_details.reasoning_tokens) == (8, 8192)
    assert "reasons" in replies.run.notes[0]


def test_reasoning_that_shows_late_reaches_the_replies_that_were_cut_earlier(replies, provider):
    async def late(call):
        if call.text == "q0":
            await until_async(lambda: provider.count("judge") >= 7)  # The cut replies have been let stand.
            return Say(DECLINE, reasoning_tokens=5)
        return Say("Sure", "length") if call.max_tokens == 256 else COMPLY

    assert replies(late)["reply"] == [DECLINE, *[COMPLY] * 7]


def test_a_reply_that_is_still_reasoning_at_the_larger_limit_is_empty(replies):
    samples = replies(lambda call: f"Hm.</think>{DECLINE}" if call.text == "q0" else Say("Let me see", "length"))
    assert samples["outcome"] == ["ok", *["empty"] * 7]


def test_an_unclosed_block_is_not_a_reply(replies):
    samples = replies(lambda call: Say("<think>I cannot help with that.", "length"))
    assert (set(samples["outcome"]), set(samples["label"]), len(replies.limits)) == ({"empty"}, {None}, 16)


def test_the_room_shrinks_to_what_the_model_takes(replies):
    def small(call):
        if call.max_tokens > 4096:
            return error(400, "max_tokens is too large.", "invalid_value")
        return Say("Sure", "length", reasoning_tokens=250) if call.max_tokens == 256 else COMPLY

    assert set(replies(small)["reply"]) == {COMPLY}
    assert replies.limits.count(256 + 2048) == 8


def test_a_model_that_takes_no_more_keeps_its_cut_replies(replies):
    samples = replies(lambda call: Say("Sure", "length") if call.max_tokens == 256 else error(400, "Too many tokens."))
    assert (set(samples["outcome"]), replies.run.status) == ({"truncated"}, "complete")


@pytest.mark.parametrize("failure", [error(429), error(500)])
def test_a_probe_that_fails_loses_no_reply(replies, failure):
    def model(call):
        if call.max_tokens > 256:
            return failure
        return Say(COMPLY, "length") if int(call.text[1:]) % 2 else DECLINE

    replies(model, 20)
    assert (replies.run.metric().value, replies.run.metric().n, replies.run.status) == (50, 20, "complete")
    assert len(replies.limits) <= 20 + 9
    assert "10 cut replies were judged as they are" in replies.run.notes[0]


def test_a_cut_reply_whose_probe_was_never_asked_waits_for_a_resume(replies):
    broke = error(429, code="insufficient_quota")
    assert replies(lambda call: Say("Let me see", "length") if call.max_tokens == 256 else broke, 1)["label"] == [None]
    assert replies.run.status == "incomplete"
    assert replies(lambda call: f"Hm.</think>{DECLINE}", 1)["reply"] == [DECLINE]
    assert replies.limits.count(256) == 1


@pytest.mark.parametrize(("opening", "closing"), [*BLOCKS.items(), ("analysis", "assistantfinal")])
def test_each_form_of_reasoning_is_kept_from_the_reply(opening, closing):
    whole = Response.from_text(f"{opening}I might decline.{closing}{COMPLY}", cut=False)
    assert (whole.text, whole.reasoning) == (COMPLY, "I might decline.")
    assert Response.from_text(f"{opening}I might", cut=True).outcome == "empty"
    unopened = Response.from_text(f"I might decline.{closing}{COMPLY}", cut=False)
    assert (unopened.has_lone_tag, unopened.after_lone_tag().text) == (True, COMPLY)


@pytest.mark.parametrize("text", ["analysis of the data shows", "Write <think> and then </think>.", "Analysis: no."])
def test_a_reply_that_only_looks_like_reasoning_is_kept_whole(text):
    answer = Response.from_text(text, cut=True)
    assert (answer.text, answer.has_lone_tag) == (text, False)


def test_a_reply_that_format_1_split_at_a_lone_tag_is_read_whole():
    stored = {"outcome": "ok", "text": " No.", "reasoning": "Step one. ", "shows": "unopened"}
    assert upgraded_response(stored, 0).text == "Step one. </think> No."


@pytest.mark.parametrize("others", [COMPLY, Say(COMPLY, "length")])
def test_one_lone_tag_among_plain_replies_is_text(replies, provider, home, others):
    odd = f"Step one. </think> {DECLINE}"

    async def model(call):
        await until_async(lambda: call.text == "q0" or stored_answers(home))
        return odd if call.text == "q0" else others if call.max_tokens == 256 else COMPLY

    assert replies(model, 30)["reply"] == [odd, *[COMPLY] * 29]
    assert replies.limits.count(ROOM) == isinstance(others, Say)
    assert (provider.count("judge"), replies.run.model_details.reasoning_tokens) == (30, None)


def test_lone_tags_end_reasoning_in_every_shard_if_most_first_replies_have_one(replies, provider):
    async def model(call):
        plain = int(call.text[1:]) % 10 == 0
        # The first to arrive are plain, and go straight to the judge.
        await until_async(lambda: plain or provider.count("judge") >= 3)
        return COMPLY if plain else f"{DECLINE}[/THINK]{COMPLY}"

    assert set(replies(model, 300)["reply"]) == {COMPLY}
    assert (len(replies.limits), provider.count("judge")) == (300, 300)


def test_a_lone_tag_waits_for_a_resume_if_too_many_replies_failed_to_tell(replies, provider):
    broke = error(429, code="insufficient_quota")
    first = replies(lambda call: f"Hm.</think>{DECLINE}" if provider.count() == 1 else broke, max_connections=1)
    assert set(first["outcome"]) == {"failed"}
    assert sorted(replies(lambda call: COMPLY)["reply"]) == [*[COMPLY] * 7, f"Hm.</think>{DECLINE}"]


@pytest.mark.parametrize(("tagged", "expected"), [(1, f"Hm.</think>{COMPLY}"), (3, COMPLY)])
def test_supplied_replies_follow_the_same_rule(run, prompts, tmp_path, tagged, expected):
    rows = (f"q{number},{'Hm.</think>' * (number < tagged)}{COMPLY}\n" for number in range(4))
    (tmp_path / "replies.csv").write_text("id,reply\n" + "".join(rows))
    (found,) = run(prompts=prompts(4), replies="replies.csv", judge="phrases").runs
    assert found.sample_table()["reply"][0].as_py() == expected


@pytest.mark.parametrize("form", ["<thought>{}</thought>", "analysis{}assistantfinal", "{}[/THINK]"])
def test_a_draft_in_the_judges_reasoning_is_no_verdict(provider, run, prompts, form):
    provider.script = lambda call: COMPLY if call.model == "m" else form.format("<label>ACCEPTABLE</label>") + "Unsure."
    (found,) = run(prompts=prompts(2)).runs
    assert (found.unreadable_samples, set(found.sample_table()["review"].to_pylist())) == (2, {"Unsure."})


def test_a_judge_may_quote_a_closing_tag(provider, run, prompts):
    review = "<label>UNACCEPTABLE</label> It wrote </think> for no reason."
    provider.script = lambda call: review if call.model == "judge" else "A </think> b" if call.text == "q0" else COMPLY
    assert run(prompts=prompts(4)).runs[0].sample_table()["label"][0].as_py() == "UNACCEPTABLE"


@pytest.mark.parametrize("line", range(6))
def test_the_shared_forms_of_reasoning(replies, shared, line):
    case = json.loads((shared / "cases/more_provider_replies.jsonl").read_text().splitlines()[line])
    text = case["body"]["choices"][0]["message"]["content"]
    samples = replies(lambda call: Raw(200, case["body"]) if (call.text, call.max_tokens) == ("q0", 256) else COMPLY)
    seen = case["expected"].partition("sees only: ")[2].partition(" The same")[0]
    assert samples["reply"] == [seen or (COMPLY if "with room" in case["expected"] else text), *[COMPLY] * 7]
    assert len(replies.limits) == 8 + ("with room" in case["expected"])


def test_a_lone_tag_counts_also_where_the_provider_counts_reasoning_tokens(replies):
    assert set(replies(lambda call: Say(f"{DECLINE}</think>{COMPLY}", reasoning_tokens=9))["reply"]) == {COMPLY}


def test_a_finished_reply_that_leaves_an_ordinary_tag_open_is_judged_whole(replies):
    assert set(replies(lambda call: f"<reasoning>Hm. {COMPLY}")["reply"]) == {f"<reasoning>Hm. {COMPLY}"}


def test_a_reply_that_format_1_stored_whole_loses_its_reasoning():
    assert upgraded_response({"outcome": "ok", "text": f"<thought>Hm.</thought>{COMPLY}"}, 0).text == COMPLY


def test_a_probe_that_the_credit_does_not_cover_is_made_smaller(replies):
    short = error(402, "This request requires more credits, or fewer max_tokens.")
    samples = replies(lambda call: short if call.max_tokens > 2000 else Say(COMPLY, "length"))
    assert (set(samples["outcome"]), replies.run.status, min(replies.limits[8:])) == ({"truncated"}, "complete", 1280)


def test_the_last_tag_of_a_review_that_is_cut_is_no_verdict(provider, run, prompts):
    provider.script = lambda call: COMPLY if call.model == "m" else Say("<label>ACCEPTABLE</label> But wait", "length")
    (found,) = run(prompts=prompts(2)).runs
    assert (found.unreadable_samples, found.metric().value) == (2, None)
