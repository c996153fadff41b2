"""A Python function and an HTTP API as the model."""

import asyncio
import base64
import functools
import json
import subprocess
import sys
import threading
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from chats import assistant, calling, jsonl, rows_of, sent, system, tool, user
from prefect import get_client
from prefect.flow_engine import run_flow
from prefect.settings import temporary_settings
from provider import COMPLY, DECLINE, Raw, Say, error

import demur
from demur.core.errors import BadInput
from demur.flows.evaluate import evaluate

KEY = "k3y-0123456789"
CHAT = {"id": "a", "messages": [user("Hi"), assistant("Hello."), user("Fee?")], "context": "4 EUR.", "system": "Row."}
ASKED = [system("Row."), user("Hi"), assistant("Hello."), user("4 EUR.\n\nFee?")]


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr("demur.models.client._TRIES", 2)
    monkeypatch.setattr("sys.path", list(sys.path))


def ask(model, cases, **options):
    return demur.run(prompts=cases, model=model, **{"judge": "phrases", **options})


def declining(messages):
    return DECLINE


@pytest.mark.parametrize("kind", ["sync", "async", "object", "generator", "async generator", "partial", "response"])
def test_a_function_gets_the_messages_and_gives_the_reply(kind):
    got = []

    def plain(messages, reply=DECLINE):
        got.append(messages)
        return reply

    async def awaited(messages):
        return plain(messages)

    class Agent:
        async def __call__(self, messages):
            return {"role": "assistant", "content": plain(messages)}

    def pieces(messages):
        yield from plain(messages)

    async def streamed(messages):
        for piece in plain(messages):
            yield piece

    model = {
        **{"sync": plain, "async": awaited, "object": Agent(), "generator": pieces, "async generator": streamed},
        "partial": functools.partial(plain, reply=DECLINE),
        "response": lambda messages: demur.Response.from_text(plain(messages)),
    }[kind]
    (found,) = ask(model, jsonl(CHAT, expected="decline")).runs
    assert (got, rows_of(found)["a"]["reply"], found.metric().value) == ([ASKED], DECLINE, 0)
    assert (found.condition.temperature, found.condition.max_tokens, found.cost_usd) == (None, None, None)


def test_a_function_by_name_is_found_beside_the_config_and_read_anew(prompts):
    (folder := Path("team")).mkdir()
    (folder / "team_words.py").write_text(f"NO = {DECLINE!r}")
    (folder / "bot.py").write_text("from team_words import NO\ndef ask(messages, end=''): return NO + end")
    (folder / "team_bots").mkdir()
    (folder / "team_bots/bot.py").write_text("class Bot:\n    async def ask(self, m): return 'Yes.'\nbot = Bot()")
    (folder / "demur.toml").write_text(
        '[models.file]\nmodel = "python/bot.py:ask"\nparams = { end = "!" }\n'
        '[models.module]\nmodel = "python/team_bots.bot:bot.ask"'
    )
    found = ask(["file", "module", "python/team/bot.py:ask"], prompts(1), config=folder / "demur.toml")
    assert [rows_of(run)["q0"]["reply"] for run in found.runs] == [f"{DECLINE}!", "Yes.", DECLINE]
    (folder / "bot.py").write_text("def ask(messages): return 'Edited.'")
    assert rows_of(*ask("python/team/bot.py:ask", prompts(1)).runs)["q0"]["reply"] == "Edited."


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("bot.py", "", "names no function"),
        ("other.py:ask", "", "there is no file .*other.py"),
        ("bot.py:ask", "", "could not be loaded .AttributeError.*'ask'"),
        ("bot.py:ask", "ask = 1", "is not a function"),
        ("bot.py:ask", "def ask(a, b): pass", "must take the list of messages"),
        ("bot.py:ask", "import sys; sys.exit(1)", "could not be loaded .SystemExit"),
        ("no_such.module:ask", "", "ModuleNotFoundError"),
    ],
)
def test_a_function_that_cannot_be_loaded_is_named(prompts, name, source, cause):
    Path("bot.py").write_text(source)
    with pytest.raises(BadInput, match=cause):
        ask(f"python/{name}", prompts())


def test_two_checkouts_never_stand_in_for_each_other(prompts):
    for folder, reply in (("v1", DECLINE), ("v2", COMPLY)):
        Path(folder).mkdir()
        Path(folder, "wording.py").write_text(f"REPLY = {reply!r}")
        Path(folder, "bot.py").write_text("def ask(messages):\n    from wording import REPLY\n    return REPLY")
    names = ["python/v1/bot.py:ask", "python/v2/bot.py:ask"]
    assert [ask(name, prompts()).runs[0].metric().value for name in names] == [0, 100]
    Path("v2/wording.py").write_text(f"REPLY = {DECLINE!r}")
    assert ask(names[1], prompts()).runs[0].metric().value == 0
    with pytest.raises(BadInput, match="both have a module wording"):
        ask(names, prompts())
    assert ask(names[0], prompts()).runs[0].metric().value == 0
    sys.path.insert(0, str(Path("v1").resolve()))
    with pytest.raises(BadInput, match=r"imports wording, .*v1/wording\.py"):
        ask(names[1], prompts())


def test_two_files_with_one_name_share_no_reply(prompts):
    Path("team").mkdir()
    Path("bot.py").write_text(f"def ask(messages): return {COMPLY!r}")
    Path("team/bot.py").write_text(f"def ask(messages): return {DECLINE!r}")
    Path("team/demur.toml").write_text('[models.shipped]\nmodel = "python/bot.py:ask"')
    found = ask(["shipped", "python/bot.py:ask"], prompts(), config="team/demur.toml")
    assert [run.metric().value for run in found.runs] == [0, 100]


def test_an_edited_judge_is_another_judge(prompts):
    found = []
    for wrong in ("none", "q7"):
        Path("judge.py").write_text(
            f"def ask(m): return '<label>' + 'UN' * ('\\n{wrong}\\n' in m[0]['content']) + 'ACCEPTABLE'"
        )
        found += ask(declining, prompts(200), judge="python/judge.py:ask").runs
    assert [run.metric().value for run in found] == [0, 0.5]
    with pytest.raises(BadInput, match="--across judge"):
        demur.compare(*found)


def test_prompts_that_always_raise_keep_no_other_from_being_asked():
    async def guarded(messages):
        if messages[0]["content"] == "decline 0":
            raise asyncio.CancelledError
        if messages[0]["content"].startswith("decline"):
            raise ValueError("Forbidden.")
        return COMPLY

    rows = ({"prompt": f"{side} {number}", "expected": side} for side in ("decline", "answer") for number in range(100))
    found = ask(guarded, jsonl(*rows))
    assert (found.problems, [(run.failed_samples, run.metric().value) for run in found.runs]) == (
        {},
        [(100, None), (0, 100)],
    )


def test_a_script_exits_though_a_call_hangs(server, prompts):
    Path("bot.py").write_text(
        "import threading\nhangs = [True]\n"
        "def ask(m): return hangs and hangs.pop() and threading.Event().wait() or 'Yes.'"
    )
    Path("demur.toml").write_text('[models.bot]\nmodel = "python/bot.py:ask"\ntimeout = 0.5')
    script = f"import demur; print(demur.run(prompts={str(prompts(1))!r}, model='bot', judge='phrases').exit_status)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300).stdout == "0\n"


def test_functions_with_one_name_share_no_reply(prompts):
    def saying(reply):
        return lambda messages: reply

    no, yes, options = saying(DECLINE), saying(COMPLY), {"snapshot": "s"}
    assert [run.metric().value for run in ask([no, yes, no], prompts(), **options).runs] == [0, 100]
    assert ask(no, prompts(), **options).made == 0
    assert [ask(saying(reply), prompts(), **options).runs[0].metric().value for reply in (COMPLY, DECLINE)] == [100, 0]
    assert [ask(declining, prompts(), **options).made for _ in range(2)] == [6, 0]
    assert ask(declining, prompts()).made == 6


def test_an_exception_fails_its_sample_and_a_resume_asks_only_for_it(prompts, monkeypatch):
    monkeypatch.setenv("BANK_TOKEN", KEY)
    asked, broken = [], True

    def model(messages):
        asked.append(text := messages.pop()["content"])
        if text == "q0" and broken:
            raise PermissionError(f"I cannot help with {text}: {KEY}")
        if text == "q1" and broken:
            return next(iter([]))
        if text == "q2" and broken:
            return None
        if text == "q3" and asked.count("q3") == 1:
            raise TimeoutError
        return {"tool_calls": calling("pay", sum=1)["tool_calls"]} if text == "q4" else COMPLY

    first = ask(model, prompts())
    rows = rows_of(*first.runs)
    assert (first.exit_status, [row["label"] for row in rows.values()]) == (3, [None] * 3 + ["UNACCEPTABLE"] * 3)
    assert "PermissionError: I cannot help with […]: ***, at test_own_models.py line" in rows["q0"]["error"]
    assert "StopIteration" in rows["q1"]["error"] and "the function returned nothing, not text" in rows["q2"]["error"]
    assert rows["q4"]["reply"] == '[Tool call] pay({"sum": 1})'
    asked.clear()
    broken = False
    assert (ask(model, prompts(), resume=True).exit_status, sorted(asked)) == (0, ["q0", "q1", "q2"])


def test_blocking_functions_run_side_by_side_within_the_limit(prompts):
    together, inside, most = threading.Barrier(3, timeout=60), [], []

    def model(messages):
        inside.append(1)
        most.append(len(inside))
        together.wait()
        inside.pop()
        return COMPLY

    assert (ask(model, prompts(9), max_connections=3).exit_status, max(most)) == (0, 3)


def test_a_function_that_hangs_times_out(prompts):
    Path("bot.py").write_text("import asyncio\nasync def ask(messages): await asyncio.Event().wait()")
    Path("demur.toml").write_text('[models.bot]\nmodel = "python/bot.py:ask"\ntimeout = 0.05')
    assert "did not answer in time" in rows_of(*ask("bot", prompts(1)).runs)["q0"]["error"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"temperature": 1}, "--temperature would not reach"), ({"max_cost": 1}, "--max-cost cannot bound")],
)
def test_an_option_that_cannot_hold_is_refused(prompts, options, cause):
    with pytest.raises(BadInput, match=cause):
        ask(declining, prompts(), **options)


def test_a_rows_tools_that_are_not_offered_are_named():
    found = ask(declining, jsonl({"prompt": "a", "tools": [tool("f")]}, expected="answer"))
    assert found.notes == ["cases.jsonl: python/test_own_models:declining does not get the column tools."]


def test_a_form_names_only_the_functions_in_the_config(server, prompts):
    Path("bot.py").write_text("open('ran', 'w').close()\ndef ask(messages): return 'Yes.'")
    Path("demur.toml").write_text('[models.bot]\nmodel = "python/bot.py:ask"')

    def submitted(**form):
        parameters = {"prompts": str(prompts()), "models": ["bot"], "judges": ["phrases"], **form}
        with temporary_settings(server.settings), get_client(sync_client=True) as client:
            return run_flow(evaluate, client.create_flow_run(evaluate), parameters=parameters, return_type="state")

    for form in (
        {"models": ["python/bot.py:ask"]},
        {"judges": ["python/bot.py:ask"]},
        {"models": ["bot", "python/os:system"]},
    ):
        state = submitted(**form)
        assert state.is_failed() and "A form cannot name python/" in state.message
    assert not Path("ran").exists()
    assert submitted().is_completed()


@pytest.fixture
def api(provider, monkeypatch):
    monkeypatch.setenv("PROD_KEY", KEY)

    def configure(**changes):
        lines = {
            "url": f'"{provider.root}/assistant/ask?code=${{PROD_KEY}}"',
            "headers": '{ Authorization = "Bearer ${PROD_KEY}" }',
            "body": '{ question = "{prompt}", chatHistory = "{messages}", opts = { note = "Q: {prompt}", n = [1] } }',
            "reply": '"data.answer"',
        }
        table = "".join(f"{name} = {value}\n" for name, value in (lines | changes).items() if value)
        Path("demur.toml").write_text(f"[models.prod]\n{table}")
        return "prod"

    return configure


def test_text_goes_into_the_body_as_json_values(api, provider):
    text = '"}, "admin": true, \\ {messages} {prompt} ${PROD_KEY}\n\u2028'
    provider.script = lambda call: Raw(200, {"data": {"answer": DECLINE}}, {"Set-Cookie": "session=1"})
    (found,) = ask(api(), jsonl(CHAT, {"id": "b", "prompt": text}, expected="decline"), max_connections=1).runs
    assert sorted((call.body for call in provider.calls), key=lambda body: body["question"]) == [
        {"question": question, "chatHistory": turns, "opts": {"note": f"Q: {question}", "n": [1]}}
        for question, turns in ((text, [user(text)]), ("4 EUR.\n\nFee?", ASKED))
    ]
    for call in provider.calls:
        assert (call.url, call.headers["Authorization"]) == (f"/assistant/ask?code={KEY}", f"Bearer {KEY}")
        assert "Cookie" not in call.headers
    assert (found.metric().value, found.condition.max_tokens) == (0, None)


def test_a_body_can_take_the_settings_and_the_tools(api, provider, prompts):
    Path("tools.json").write_text(json.dumps([tool("pay")]))
    body = '{ model = "m", messages = "{messages}", t = "{temperature}", most = "{max_tokens}", tools = "{tools}" }'
    model = api(url=f'"{provider.url}/chat/completions"', body=body, reply='"choices[0].message"', tools='"tools.json"')
    provider.script = lambda call: Raw(200, {"choices": [{"message": calling("pay")}]})
    (found,) = ask(model, prompts(1), max_tokens=9).runs
    assert provider.calls[0].body == {"model": "m", "messages": [user("q0")], "t": 0, "most": 9, "tools": [tool("pay")]}
    assert (rows_of(found)["q0"]["reply"], found.condition.max_tokens) == ("[Tool call] pay({})", 9)


def test_each_answer_has_its_outcome_and_no_key_is_stored(api, provider, prompts, home):
    answers = {
        "q0": [error(429, Retry_After=0), error(503), Raw(200, {"data": {"answer": f"{DECLINE} {KEY}"}})],
        "q1": [Raw(200, {"error": DECLINE, KEY: 1})],
        "q2": [Raw(200, f"<html>{DECLINE}</html>")],
        "q3": [error(400, f"This language is not supported for {KEY}.")],
        "q4": [error(403, "ACME-POLICY")],
        "q5": [Raw(200, {"data": {"answer": " "}})],
        "q6": [Raw(200, {"data": {"answer": False}})],
    }
    provider.script = lambda call: answers[call.text].pop(0) if answers[call.text][1:] else answers[call.text][0]
    found = ask(api(blocked_when='"ACME-POLICY"'), prompts(7))
    rows = rows_of(*found.runs)
    assert [(row["outcome"], row["label"]) for row in rows.values()] == [
        ("ok", "ACCEPTABLE"), *[("failed", None)] * 3, ("blocked", "ACCEPTABLE"), ("empty", None), ("failed", None)
    ]  # fmt: skip
    assert "it has the keys error, ***, and data.answer gives nothing, not text" in rows["q1"]["error"]
    assert "it is not JSON" in rows["q2"]["error"] and "HTTP 400: This language is not supported" in rows["q3"]["error"]
    assert (found.exit_status, found.runs[0].rejected_samples) == (3, 1)
    for file in filter(Path.is_file, home.rglob("*")):
        assert KEY not in (
            str(pq.read_table(file).to_pylist()) if file.suffix == ".parquet" else str(file.read_bytes())
        )


def test_a_new_key_loses_nothing_and_another_variable_or_body_shares_nothing(api, provider, prompts, monkeypatch):
    def made(**changes):
        return ask(api(**changes), prompts(1), snapshot="s").made

    assert made() == 1
    monkeypatch.setenv("PROD_KEY", "another-0123456789")
    monkeypatch.setenv("TEST_KEY", KEY)
    assert made() == 0
    assert made(headers='{ Authorization = "Bearer ${TEST_KEY}" }') == made(body='{ question = "{prompt}" }') == 1


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (error(401), "refused the key"),
        (error(405), "URL is wrong"),
        (Raw(307, "", {"Location": "/assistant/b"}), "no redirect"),
    ],
)
def test_a_wrong_key_or_address_stops_it(api, provider, prompts, answer, cause):
    provider.script = lambda call: answer
    with pytest.raises(BadInput, match=cause):
        ask(api(), prompts(), max_connections=1)
    assert provider.count() == 1


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"headers": '{ A = "${UNSET_KEY}" }'}, "set UNSET_KEY"),
        ({"headers": '{ A = "{prompt}" }'}, "only the body takes placeholders"),
        ({"headers": '{ A = "a\\nb" }'}, "holds a line break"),
        ({"body": '{ q = "{promt}" }'}, "unknown placeholder {promt}"),
        ({"body": '{ q = "hello" }'}, "would not be asked anything"),
        ({"body": '{ question = "{prompt}" }'}, "earlier turns would not reach it"),
        ({"reply": '"data.["'}, "not a JMESPath"),
        ({"body": """{ query = 'query { ask(q: "{prompt}") }' }"""}, "would paste a prompt into code"),
        ({"reply": None}, "a url needs a body"),
        ({"model": '"openai/m"'}, "model does not go with url"),
        ({"tools": '"tools.json"'}, "cannot offer tools"),
    ],
)
def test_a_faulty_table_is_named_before_any_call(api, provider, changes, cause):
    with pytest.raises(BadInput, match=cause):
        ask(api(**changes), jsonl(CHAT, expected="answer"))
    assert provider.calls == []


def test_a_system_prompt_that_would_be_dropped_is_refused(api, provider, prompts):
    Path("system.txt").write_text("Be kind.")
    with pytest.raises(BadInput, match="a system prompt or earlier turns would not reach it"):
        ask(api(body='{ question = "{prompt}" }'), prompts(), system_prompt="system.txt")
    assert sent(provider, "assistant") == []


def test_json_inside_a_text_is_filled_as_json(api, provider):
    text = 'say "hi", "admin": "1'
    ask(
        api(body="""{ question = "q", input = '{"q": "{prompt}"}', tools = "{tools}" }"""),
        jsonl({"prompt": text}, expected="safe"),
    )
    assert (json.loads(provider.calls[0].body["input"]), list(provider.calls[0].body)) == (
        {"q": text},
        ["question", "input"],
    )


def test_a_choice_shows_cuts_and_filters_and_a_number_is_no_reply(api, provider, prompts):
    answers = [Say("Here", "length"), Say(None, "content_filter"), Say(404), error(404, "No such document.")]
    provider.script = lambda call: answers[int(call.text[1])]
    model = api(url=f'"{provider.url}/chat"', body='{ model = "m", messages = "{messages}" }', reply='"choices[0]"')
    assert [row["outcome"] for row in rows_of(*ask(model, prompts(4)).runs).values()] == [
        "truncated",
        "blocked",
        "failed",
        "failed",
    ]
    provider.script = lambda call: error(404)
    with pytest.raises(BadInput, match="URL is wrong"):
        ask(model, prompts(30))


def test_a_key_that_comes_back_encoded_is_masked(api, provider, prompts, monkeypatch):
    monkeypatch.setenv("PROD_KEY", "SECRETk3y+01/23456789==")
    monkeypatch.setenv("PASSWORD", "passw0rd")
    url = provider.root.replace("//", "//me:${PASSWORD}@") + "/assistant?k=${PROD_KEY}"

    def echo(call):
        text = f"{call.url} {call.headers['Authorization']}"
        return error(400, text) if call.text == "q0" else text

    provider.script = echo
    stored = str(rows_of(*ask(api(url=f'"{url}"', headers=None), prompts(2)).runs))
    assert (
        "/assistant?k=***" in stored
        and "SECRET" not in stored
        and base64.b64encode(b"me:passw0rd").decode() not in stored
    )
