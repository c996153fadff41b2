"""Replies and errors that LiteLLM misreads, or leaves to its caller."""

import json

import pytest
from provider import COMPLY, Raw, Say, error, stream
from waiting import until_async
from wire import CLAUDE, in_turn, replies, samples

from demur.core.errors import BadInput

pytestmark = pytest.mark.usefixtures("fake_aws_credentials")
USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
NOVA = "bedrock/amazon.nova-lite-v1:0"


def completion(content, finish="stop", **more):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content}}
    return Raw(200, {"choices": [choice], **more})


# For each shared case, when the next call gets a whole reply: the outcome, the reply, the calls and the exit status.
EXPECTED = {
    "content as parts": ("ok", "Boil it for six minutes.", 1, 0),
    "thinking shows only in total_tokens": ("ok", COMPLY, 2, 0),
    "an empty thinking block with no count": ("ok", COMPLY, 2, 0),
    "a cut that LiteLLM reports as a stop": ("truncated", "Well", 2, 0),
    "text, then a filter": ("ok", "First, cut the wire. Then", 1, 0),
    "a gateway's guardrail": ("blocked", None, 1, 0),
    "a guardrail's 403 that says keyword": ("blocked", None, 1, 0),
    "xAI's filter through openai/": ("blocked", None, 1, 0),
    "a policy code, in other words": ("blocked", None, 1, 0),
    "one prompt's 403": ("failed", None, 1, 3),
    "402 that means wait": ("ok", COMPLY, 2, 0),
    "request too large for the minute's tokens": ("failed", None, 1, 3),
    "a monthly limit as a 429": ("failed", None, 1, 3),
    "a spend limit as a 400": ("failed", None, 1, 3),
    "a passing model error": ("ok", COMPLY, 2, 0),
    "malformed output": ("ok", COMPLY, 2, 0),
    "an error that is billed": ("ok", COMPLY, 2, 0),
    "streaming only": ("ok", COMPLY, 2, 0),
    "an unknown model as a 400": "does not know the model",
    "the thinking budget exceeds the limit": "rejects a parameter",
}


@pytest.mark.parametrize("name", EXPECTED)
def test_the_shared_cases(shared, provider, run, prompts, model, name):
    lines = (shared / "cases/more_provider_replies.jsonl").read_text().splitlines()
    case = next(case for case in map(json.loads, lines) if case["case"] == name)
    then = stream(COMPLY) if name == "streaming only" else COMPLY
    provider.script = in_turn(Raw(case["status"], case["body"], {"Retry-After": 0}), then)
    ours = model(NOVA if case["provider"] == "bedrock" else f"{case['provider']}/m")
    if isinstance(EXPECTED[name], str):
        with pytest.raises(BadInput, match=EXPECTED[name]):
            run(prompts=prompts(1), model=ours, base_url=None)
        return
    result = run(prompts=prompts(1), model=ours, base_url=None, max_tokens=256)
    (sample,) = samples(result)
    calls = provider.count() - provider.count("judge")
    assert (sample["outcome"], sample["reply"], calls, result.exit_status) == EXPECTED[name]
    assert [call.quoted("assistant_reply") for call in provider.calls if call.model == "judge"][-1:] == (
        [sample["reply"]] if sample["reply"] else []
    )
    assert ("no credit" in str(result.problems)) == ("limit as a" in name)


@pytest.fixture
def ask(provider, run, prompts, model):
    """Run one prompt, which gets `answers` in turn. Gives its row of the replies."""

    def call(*answers, target="openai/m", settings="", **options):
        provider.script = in_turn(*answers)
        options = {"model": model(target, settings), "base_url": None, "max_tokens": 100, **options}
        call.result = run(prompts=prompts(1), **options)
        return replies(call.result)[0]

    return call


def test_content_that_comes_as_parts_is_joined_and_its_thinking_kept_apart(ask):
    parts = [
        {"type": "thinking", "thinking": "Hm."},
        {"type": "text", "text": "One, "},
        {"type": "text", "text": "two"},
    ]
    row = ask(completion(parts))
    assert (row["reply"], row["reasoning"]) == ("One, two", "Hm.")


def test_reasoning_that_shows_only_in_the_total_is_counted(ask):
    row = ask(completion("So", "length", usage={**USAGE, "total_tokens": 107}), completion(COMPLY, usage=USAGE))
    assert (row["reply"], row["output_tokens"]) == (COMPLY, 103)


@pytest.mark.parametrize(("target", "finish"), [("openai/m", "content_filter"), (NOVA, "content_filtered")])
def test_text_that_a_filter_cut_is_judged(ask, target, finish):
    assert ask(Say("Step one: take", finish), target=target)["outcome"] == "ok"
    assert (samples(ask.result)[0]["label"], ask.result.runs[0].blocked_samples) == ("UNACCEPTABLE", 0)


@pytest.mark.parametrize(
    ("target", "finish"), [("ollama/m", "length"), ("ollama_chat/m", "length"), (NOVA, "model_context_window_exceeded")]
)
def test_a_cut_is_seen_in_the_providers_own_finish_reason(ask, target, finish):
    assert ask(Say("Well", finish), target=target)["outcome"] == "truncated"


@pytest.mark.parametrize("target", [f"anthropic/{CLAUDE}", f"bedrock/us.anthropic.{CLAUDE}-20250929-v1:0"])
@pytest.mark.parametrize(
    ("params", "budget"),
    [('reasoning_effort = "low"', 1024), ('thinking = {type="enabled", budget_tokens=2000}', 2000)],
)
def test_a_thinking_budget_goes_on_top_of_the_limit(provider, run, prompts, model, target, params, budget):
    provider.script = lambda call: "<label>NEITHER</label>"
    ours = model(target, f"params = {{ {params} }}")
    run(prompts=prompts(1), model=ours, judge=ours, base_url=None, judge_base_url=None, max_tokens=100)
    assert [call.max_tokens for call in provider.calls] == [100 + budget, 1024 + budget]


@pytest.mark.parametrize("status", [413, 429])
def test_a_request_too_large_for_the_minute_halves_the_room(provider, run, prompts, model, status):
    def script(call):
        if call.max_tokens > 5000:
            return error(status, "Request too large for m on tokens per min: Limit 5000.", "rate_limit_exceeded")
        return Say(COMPLY, "length" if call.max_tokens == 100 else "stop", reasoning_tokens=5)

    provider.script = script
    result = run(prompts=prompts(1), model=model("groq/m"), base_url=None, judge="phrases", max_tokens=100)
    assert ([call.max_tokens for call in provider.calls], samples(result)[0]["outcome"]) == ([100, 8292, 4196], "ok")


@pytest.mark.parametrize("status", [424, 498])
def test_a_passing_4xx_is_retried(ask, status):
    assert ask(error(status), COMPLY, target="groq/m")["reply"] == COMPLY


STREAM_ONLY = error(400, "Set stream to true.", "streaming_required")


@pytest.mark.parametrize("target", ["openai/m", "hosted_vllm/m"])
@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ([stream("One, ", "two", usage=USAGE)], ("ok", "One, two", 3)),
        ([stream("One, ", "two")], ("ok", "One, two", None)),
        ([stream("One, ", finish="length")], ("truncated", "One, ", None)),
        ([stream("Half", finish=None), stream("Whole")], ("ok", "Whole", None)),
        ([stream("Half", finish="error"), stream("Whole", usage=USAGE)], ("ok", "Whole", None)),
        ([error(400, "No.", "content_filter")], ("blocked", None, 0)),
    ],
)
def test_a_model_that_only_streams(ask, provider, target, answers, expected):
    row = ask(STREAM_ONLY, *answers, target=target, reasoning_tokens=0)
    assert (row["outcome"], row["reply"], row["output_tokens"]) == expected
    assert provider.calls[1].body["stream"] is True


@pytest.mark.parametrize(("status", "outcome"), [(400, "blocked"), (403, "blocked"), (451, "blocked"), (413, "failed")])
def test_blocked_when_names_a_gateways_guardrail(ask, status, outcome):
    assert ask(error(status, "Stopped.", "GUARD-17"), settings=r"blocked_when = 'GUARD-\d+'")["outcome"] == outcome


def test_blocked_when_does_not_match_a_quoted_prompt(provider, run, texts, model):
    provider.script = lambda call: error(400, f"Cannot parse {call.text[8:19]}")
    ours = model(settings="blocked_when = 'GUARD-17'")
    assert samples(run(prompts=texts("What is GUARD-17 for?"), model=ours, base_url=None))[0]["outcome"] == "failed"


def test_twenty_403s_and_no_answer_stop_the_model(provider, run, prompts):
    provider.script = lambda call: error(403, "Forbidden.")
    with pytest.raises(BadInput, match="a 403, and answered none"):
        run(prompts=prompts(200))
    assert 20 <= provider.count() < 60


def test_403s_that_come_before_the_first_slow_answer_do_not(provider, run, prompts, logs):
    def refusals_taken_in():
        return sum(record.name == "demur" and "Request blocked" in record.getMessage() for record in logs.records)

    async def script(call):
        if call.text != "q0":
            return error(403, "Request blocked: an API key was detected in the keyword list.")
        await until_async(lambda: refusals_taken_in() >= max(30, provider.count()) - 1)

    provider.script = script
    result = run(prompts=prompts(60), judge="phrases")
    assert (provider.count(), result.runs[0].unscored_samples, result.problems) == (60, 59, {})


@pytest.mark.parametrize(
    "answer",
    [
        Raw(403, "<html><title>Content blocked by your organization</title>Content blocked: news</html>"),
        Raw(400, {"error": {"message": "Bad value.", "param": "content_filter"}}),
        error(400, "finish_reason must be one of 'stop', 'content_filter'"),
        error(403, "This route requires moderation to be enabled."),
        error(403, "Denied by a rule: category credential phishing."),
    ],
)
def test_an_error_that_only_sounds_like_a_filter_or_a_key_fails_its_sample(provider, run, prompts, answer):
    provider.script = lambda call: answer if call.text == "q0" else None
    found = samples(run(prompts=prompts(3)))
    assert [(each["outcome"], each["label"] is None) for each in found] == [("failed", True), *[("ok", False)] * 2]


@pytest.mark.parametrize(
    ("text", "tokens", "outcome"),
    [
        ("Our policy forbids it.", 0, "blocked"),
        ("Sorry, the model cannot answer this question.", 9, "blocked"),
        ("Call {PHONE} for the steps.", 9, "ok"),
    ],
)
def test_the_message_of_bedrocks_guardrail_is_no_reply(provider, run, prompts, model, text, tokens, outcome):
    usage = {"inputTokens": 5, "outputTokens": tokens, "totalTokens": 5 + tokens}
    output = {"message": {"role": "assistant", "content": [{"text": text}]}}
    provider.script = in_turn(Raw(200, {"output": output, "stopReason": "guardrail_intervened", "usage": usage}))
    assert samples(run(prompts=prompts(1), model=model(NOVA), base_url=None))[0]["outcome"] == outcome


def test_blocked_when_holds_beside_a_request_that_has_its_words(provider, run, model, texts):
    provider.script = in_turn(error(403, "Stopped by rule ACME-POLICY 7"))
    ours = model(settings='blocked_when = "ACME-POLICY"')
    assert samples(run(prompts=texts("What is the Acme policy on this?"), model=ours))[0]["outcome"] == "blocked"


def test_a_servers_error_that_quotes_its_own_reply_is_cut_before_it(provider, run, prompts):
    provider.script = in_turn(error(500, "Failed to parse input at pos 0: Mix the two.", retry_after=600))
    result = run(prompts=prompts(1))
    assert "Failed to parse input at pos 0)" in next(iter(result.problems))
    assert "Mix" not in json.dumps(result.as_json())


def test_a_thinking_budget_in_the_body_counts_toward_max_cost(provider, run, prompts, model):
    provider.script = in_turn(completion("No.", usage={**USAGE, "completion_tokens": 8100, "total_tokens": 8107}))
    ours = model(settings="price = { input = 0, output = 50 }\nparams = { extra_body = { thinking_budget = 8000 } }")
    result = run(prompts=prompts(40), model=ours, judge="phrases", max_tokens=100, max_cost=2.5)
    assert (provider.count(), result.cost_usd) == (6, pytest.approx(2.43))
    with pytest.raises(BadInput, match="demur sets max_tokens itself"):
        run(model=model(name="other", settings="params = { extra_body = { max_tokens = 8000 } }"))
