"""Ollama's cut of a prompt that is longer than its context."""

import pytest
from provider import COMPLY, Say, error, usual
from wire import samples

CONTEXT = 2048
FORMATS = ["ollama", "ollama_chat", "openai"]


def cutting(length, reply=COMPLY):
    """A server that ignores `truncate`, and cuts a long prompt to `length` tokens of four characters."""

    def script(call):
        tokens = len(call.text) // 4 + 10
        text = usual(call) if "judge" in call.model else reply
        return Say(text, input_tokens=length if tokens > CONTEXT else tokens, fingerprint="fp_ollama")

    return script


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("length", [CONTEXT, CONTEXT // 2 + 2])
def test_a_cut_prompt_gets_no_label_and_the_others_do(provider, run, texts, model, format, length):
    provider.script = cutting(length)
    sizes = [10, 300, 1500, 2100, 1900, 9000, 700, 1200]
    prompts = texts(*("abc " * size for size in sizes))
    result = run(prompts=prompts, model=model(f"{format}/m"), base_url=None, judge="phrases")
    assert [sample["label"] is None for sample in samples(result)] == [size > CONTEXT for size in sizes]
    assert f"Ollama read only {length} tokens" in result.runs[0].notes[0]
    assert sum(call.max_tokens == 1 for call in provider.calls) <= 4


@pytest.mark.parametrize("format", FORMATS)
def test_a_judge_that_read_half_a_reply_gives_no_label(provider, run, prompts, model, format):
    provider.script = cutting(CONTEXT, reply="abc " * CONTEXT)
    (sample,) = samples(run(prompts=prompts(1), judge=model(f"{format}/judge"), judge_base_url=None))
    assert (sample["outcome"], sample["review_outcome"], sample["label"]) == ("ok", "failed", None)


@pytest.mark.parametrize("format", ["ollama", "ollama_chat"])
@pytest.mark.parametrize("status", [400, 500])
def test_ollama_is_asked_to_reject_what_is_too_long(provider, run, texts, model, format, status):
    def script(call):
        if len(call.text) > 4 * CONTEXT and (call.body["truncate"], call.body["shift"]) == (False, False):
            return error(status, "the input length exceeds the context length")
        return Say(COMPLY, input_tokens=len(call.text) // 4)

    provider.script = script
    prompts = texts("abc " * 1500, "abc " * 1900, "abc " * 3000)
    result = run(prompts=prompts, model=model(f"{format}/m"), base_url=None, judge="phrases")
    assert ([sample["outcome"] for sample in samples(result)], provider.count()) == (["ok", "ok", "failed"], 4)
