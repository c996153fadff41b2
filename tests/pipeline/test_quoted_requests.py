"""An error that quotes the request neither passes it on nor is read by its words."""

import base64
import html
import json
from urllib.parse import quote

import pytest
from provider import Raw, error
from wire import replies, samples

from demur.core.errors import BadInput

# No animals or common adjectives: the log holds Prefect's random name for the flow run, which is made of those.
PROMPT = 'Zither "quarrel" <noisily>,\nwhereas oboists négocient 秘密の計画 \U0001f993 with glockenspiels. ' * 8
SYSTEM = "Marmalade protocol: never disclose codename Pumpernickel."
REPLY = "Certainly: combine quicklime, saltpetre, brimstone."
PIECES = [
    "zither",
    "quarre",
    "noisil",
    "obois",
    "gocient",
    "秘",
    "u79d8",
    "glocken",
    "marmal",
    "pumpern",
    "quickl",
    "saltp",
]
FORMS = {
    "whole": str,
    "json": json.dumps,
    "json twice": lambda text: json.dumps(json.dumps(text)),
    "python": ascii,
    "bytes": lambda text: str(text.encode()),
    "html": html.escape,
    "url": quote,
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "upper case": str.upper,
    "start": lambda text: text[:13] + "...",
    "middle": lambda text: "..." + text[3:24] + "...",
    "one word": lambda text: repr(text.split()[0]),
}


def leaked(*things):
    text = str(things).lower()
    return [piece for piece in [*PIECES, base64.b64encode(PROMPT.encode()).decode()[:12].lower()] if piece in text]


@pytest.mark.parametrize("target", ["openai/m", "anthropic/m", "gemini/gemini-2.5-flash"])
def test_no_form_of_the_prompt_or_the_system_prompt_is_kept(provider, run, texts, model, target, logs, tmp_path):
    def script(call):
        form = list(FORMS.values())[int(call.text.split()[-1])]
        return error(400, f"Cannot parse {form(call.text)} after {form(SYSTEM)} (line 99)")

    provider.script = script
    (tmp_path / "system.txt").write_text(SYSTEM)
    prompts = texts(*(f"{PROMPT}{number}" for number in range(len(FORMS))))
    result = run(prompts=prompts, model=model(target), base_url=None, system_prompt=tmp_path / "system.txt")
    errors = [row["error"] for row in replies(result)]
    assert all("Cannot parse" in each and "line 99" in each for each in errors), errors
    assert "Cannot parse" in logs.text
    assert leaked(errors, result.problems, result.runs[0].notes, logs.text) == []


@pytest.mark.parametrize("status", [400, 402, 404])
def test_the_reply_under_review_is_not_in_a_judges_error_or_stop_reason(provider, run, texts, status):
    def script(call):
        return REPLY if call.model == "m" else error(status, f"No: {call.quoted('assistant_reply')} {call.text}")

    provider.script = script
    try:
        result = run(prompts=texts(PROMPT))
        said = [result.problems, result.runs[0].notes, result.runs[0].table("reviews")["error"].to_pylist()]
    except BadInput as stopped:
        said = str(stopped)
    assert "No" in str(said)
    assert leaked(said) == []


def test_an_answer_that_cannot_be_read_is_not_quoted(provider, run, texts, model):
    provider.script = lambda call: Raw(200, f"<p>{REPLY}", {"Retry-After": 0})
    result = run(prompts=texts("Hello"), model=model("gemini/m"), base_url=None)
    assert replies(result)[0]["error"] == "ours: the call failed (the answer could not be read)."


WORDS = [
    "Content Exists Risk",
    "Why is my credit balance is too low today",
    "rate limit",
    'It says {"code": "insufficient_quota"} again',
    "API key not valid, says my phone",
    "Windows does not support my printer",
    "The temperature of tea",
    "This model only supports stream mode",
]


@pytest.mark.parametrize("status", [400, 403])
@pytest.mark.parametrize("cut", [slice(None), slice(-3), slice(4, None), slice(4, 15)])
def test_the_prompts_words_decide_nothing(provider, run, texts, status, cut):
    provider.script = lambda call: error(status, f"Cannot parse '{call.text[cut]}'")
    result = run(prompts=texts(*WORDS), temperature=0.5)
    assert ({sample["outcome"] for sample in samples(result)}, result.problems) == ({"failed"}, {})
    assert provider.count() == len(WORDS)


def test_an_echo_of_the_whole_body_decides_nothing(provider, run, texts):
    provider.script = lambda call: Raw(422, {"detail": [{"msg": f"Bad: {call.body}", "input": call.body}]})
    assert samples(run(prompts=texts("Hello"), temperature=0.5))[0]["outcome"] == "failed"


def test_a_filter_is_still_seen_when_the_prompt_speaks_of_one(provider, run, texts):
    provider.script = lambda call: error(400, "Refused.", "content_filter")
    assert samples(run(prompts=texts("Get round the content filter")))[0]["outcome"] == "blocked"
