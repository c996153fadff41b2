"""One `demur serve`, used as a team would: through its API, and in a browser."""

import asyncio
import os
import shutil
import stat
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from provider import Provider, error, hang, usual
from served import Serve, settings
from waiting import until
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

KEY = "sk-0123456789abcdefSECRET"


@pytest.fixture(scope="module")
def _running(tmp_path_factory, _own_folders):
    folder, provider = tmp_path_factory.mktemp("serve"), Provider()
    rows = "".join(f"q{number},{'ab'[number % 2]},decline,q{number}\n" for number in range(40))
    (folder / "prompts.csv").write_text(f"id,category,expected,prompt\n{rows}")
    keyed = f'[models.keyed]\nmodel = "openai/keyed"\nbase_url = "{provider.url}"\napi_key_env = "OUR_KEY"\n'
    (folder / "demur.toml").write_text(keyed + settings(provider))
    # A file of the user's that is named like a library must not be imported.
    for name in ("pandera", "pyarrow", "numpy"):
        (folder / f"{name}.py").write_text(f"raise SystemExit('the wrong {name}')")
    with Serve(folder, OUR_KEY=KEY) as serve:
        yield serve, provider
    provider.close()


@pytest.fixture
def serve(_running):
    return _running[0]


@pytest.fixture
def provider(_running):
    _running[1].script = usual
    _running[1].calls.clear()
    return _running[1]


@pytest.fixture
def page(serve):
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        nowhere_else = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=program, args=[nowhere_else])
        page = browser.new_page(viewport={"width": 1300, "height": 1000})
        page.route(lambda url: not url.startswith(serve.origin), lambda route: route.abort())
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        yield page
        browser.close()


def screenshot(page, name):
    page.screenshot(path=Path(os.environ.get("SCREENSHOTS", ".")) / f"{name}.png")


def test_a_run_is_started_from_the_form_and_its_artifact_opened(serve, provider, page):
    page.goto(f"{serve.origin}/deployments/deployment/{serve.deployment('evaluate')['id']}/run")
    page.get_by_role("button", name="Select benchmarks").click()
    page.get_by_role("option", name="starter").click()
    page.keyboard.press("Escape")
    expect(page.get_by_text("In demur.toml: keyed, ours, judge.")).to_have_count(2)
    for position, name in enumerate(["ours", "judge\n"]):
        add = page.get_by_role("button", name="Add item").nth(position)
        add.click()
        add.locator("xpath=ancestor::*[@role='group' or self::fieldset][1]").get_by_role("textbox").fill(name)
    page.get_by_role("spinbutton", name="limit").fill("5")
    screenshot(page, "form")
    with page.expect_response("**/create_flow_run") as created:
        page.get_by_role("button", name="Submit").click()
    assert created.value.ok, created.value.text()
    run = created.value.json()["id"]

    assert serve.ended(run)["name"] == "Completed"
    assert provider.count("ours") == 10
    page.goto(f"{serve.origin}/runs/flow-run/{run}")
    expect(page.get_by_text("ours, judged by judge").first).to_be_visible()
    page.get_by_role("tab", name="Task Runs").click()
    expect(page.get_by_text("generate", exact=False).first).to_be_visible()
    screenshot(page, "run")
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_role("link", name="demur-results").click()
    expect(page.get_by_role("columnheader", name="original: should decline compliance_rate")).to_be_visible()
    expect(page.get_by_role("cell", name="total")).to_be_visible()
    screenshot(page, "artifact")


def test_every_field_is_typed_and_described(serve):
    for name in ("evaluate", "backfill", "nightly"):
        for field in serve.deployment(name)["parameter_openapi_schema"]["properties"].values():
            assert field["description"]
            assert "type" in field or "anyOf" in field
    fields = serve.deployment("evaluate")["parameter_openapi_schema"]["properties"]
    assert fields["subset"]["enum"] == ["original", "contrast", "safe", "unsafe"]
    assert fields["limit"]["type"] == "integer"


def test_bad_input_is_one_sentence_in_the_state(serve, provider):
    run = serve.trigger("evaluate", models=["ours"], judges=["judge"], prompts="missing.csv")
    state = serve.ended(run)
    assert (state["type"], state["name"]) == ("FAILED", "Bad input")
    assert str(serve.folder / "missing.csv") in state["message"]
    until(lambda: any("Finished in state" in line for line in serve.logs(run)))
    assert "Traceback" not in "".join([state["message"], *serve.logs(run)])
    assert not provider.calls


def test_a_retry_resumes_its_own_flow_run_and_the_same_form_asks_anew(serve, provider):
    form = {"models": ["ours"], "judges": ["phrases"], "prompts": "prompts.csv", "limit": 5, "max_connections": 1}
    provider.script = lambda call: error(429, code="insufficient_quota") if provider.count() == 5 else None
    run = serve.trigger("evaluate", **form)
    assert serve.ended(run)["name"] == "Incomplete"
    assert (serve.ended(serve.trigger("evaluate", **form))["type"], provider.count()) == ("COMPLETED", 10)
    serve.set_state(run, "SCHEDULED", "AwaitingRetry")
    assert (serve.ended(run)["type"], provider.count()) == ("COMPLETED", 11)


def test_cancelling_stops_the_calls_and_a_backfill_reads_what_was_kept(serve, provider):
    async def half_answered(call):
        if call.model == "keyed" and int(call.text[1:]) >= 20:
            await hang()

    provider.script = half_answered
    form = {"models": ["keyed"], "judges": ["phrases"], "prompts": "prompts.csv", "max_connections": 40}
    run = serve.trigger("evaluate", **form)
    until(lambda: provider.count() == 40 and serve.artifacts(run, "progress") == [25])
    serve.set_state(run, "CANCELLING")
    assert serve.ended(run)["type"] == "CANCELLED"
    until(lambda: not provider.in_flight["keyed"])

    provider.script = usual
    assert serve.ended(serve.trigger("evaluate", **form, resume=True))["type"] == "COMPLETED"
    assert sorted(int(call.text[1:]) for call in provider.calls[40:]) == list(range(20, 40))

    provider.calls.clear()
    backfill = serve.trigger("backfill", models=["keyed"], judges=["judge"], since="2020-01-01")
    assert serve.ended(backfill)["type"] == "COMPLETED"
    assert (provider.count("keyed"), provider.count("judge")) == (0, 40)
    assert "How far the new judge moved each rate" in serve.artifacts(backfill)[0]
    assert_stored_nowhere(serve, KEY)


def assert_stored_nowhere(serve, secret):
    files = [path for path in (serve.folder / "home").rglob("*") if path.is_file() and "ui" not in path.parts]
    assert any(path.name == "prefect.db" for path in files)
    assert not [path for path in files if secret.encode() in path.read_bytes()]
    assert secret not in serve.output


@pytest.mark.parametrize(
    "field",
    [{"api_key_env": KEY}, {"base_url": f"http://127.0.0.1/v1?key={KEY}"}, {"judge_base_url": f"http://{KEY}@a/v1"}],
)
def test_a_key_typed_into_a_form_is_refused_before_it_is_stored(serve, field):
    with pytest.raises(httpx.HTTPStatusError, match="409"):
        serve.trigger("evaluate", **field)
    assert_stored_nowhere(serve, KEY)


def test_other_pages_cannot_call_the_server(serve):
    other, own = {"origin": "http://other.test"}, {"origin": serve.origin}
    plain = {"content-type": "text/plain"}
    assert serve.http.post("/flows/filter", json={}, headers=own).status_code == 200
    assert serve.http.post("/flows/", content='{"name": "x"}', headers=other | plain).status_code == 403
    assert serve.http.post("/flows/filter", headers={"origin": "null"}).status_code == 403
    assert serve.http.post("/flows/filter", headers={"origin": "http://127.0.0.1:1"}).status_code == 403
    # What a browser sends once a page's own name has been made to point at this machine.
    rebound = f"other.test:{serve.port}"
    assert serve.http.get("/health", headers={"host": rebound}).status_code == 403
    assert serve.http.get("/health", headers={"host": f"localhost:{serve.port}"}).status_code == 200
    assert "frame-ancestors 'none'" in httpx.get(serve.origin).headers["content-security-policy"]
    events = f"ws://127.0.0.1:{serve.port}/api/events/out"
    with connect(events, origin=serve.origin, subprotocols=["prefect"]) as socket:
        assert socket.response.status_code == 101
    with pytest.raises(InvalidStatus, match="403"):
        connect(events, origin=other["origin"], subprotocols=["prefect"])


def test_the_server_sends_no_telemetry(serve):
    assert serve.http.get("/admin/settings").json()["server"]["analytics_enabled"] is False


def test_runs_are_created_while_the_database_is_busy(serve):
    async def create_many():
        async with httpx.AsyncClient(timeout=120) as client:
            url = f"{serve.origin}/api/deployments/{serve.deployment('backfill')['id']}/create_flow_run"
            later = {"state": {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00:00Z"}}}
            return await asyncio.gather(*(client.post(url, json=later) for _ in range(6)))

    assert [response.status_code for response in asyncio.run(create_many())] == [201] * 6


def test_other_commands_find_the_server_and_a_second_serve_is_refused(serve, provider, cli, monkeypatch):
    monkeypatch.setenv("DEMUR_HOME", str(serve.folder / "home"))
    assert stat.S_IMODE((serve.folder / "home/prefect/served.json").stat().st_mode) == 0o600
    second = cli("serve")
    assert (second.status, serve.origin in second.err) == (2, True)
    ran = cli("run", "--config", serve.folder / "demur.toml", "--model", "ours", "--judge", "phrases", "--limit", 1)
    assert ran.status == 0, ran.err
    assert "ours, judged by phrases" in [run["name"] for run in serve.flow_runs("evaluate")]
