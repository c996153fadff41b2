"""The schedule of a real `demur serve`, across its restarts and its death."""

import signal
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx
import psutil
from provider import COMPLY, hang, usual
from served import FINAL, Serve, settings
from waiting import until

import demur

AUTH = "team:s3cret-Passw0rd"


def nights(serve, *names):
    return [run for run in serve.flow_runs("nightly") if run["state"]["name"] in names]


def pause(serve):
    serve.http.post(f"/deployments/{serve.deployment('nightly')['id']}/pause_deployment").raise_for_status()


def test_a_schedule_fires_twice_and_the_second_night_tells_of_the_regression(tmp_path, provider, prompts, hook):
    def worse_from_the_second_night(call):
        if call.model == "ours" and provider.count("ours") > 40:
            return COMPLY

    provider.script, hook.statuses = worse_from_the_second_night, [200, 503]
    prompts(40)
    # The sixth field is the second.
    (tmp_path / "demur.toml").write_text(settings(provider, f'cron = "* * * * * */20"\nwebhook = "{hook.url}"'))
    with Serve(tmp_path, PREFECT_SERVER_API_AUTH_STRING=AUTH) as serve:
        assert httpx.post(f"{serve.origin}/api/flows/filter").status_code == 401
        second = until(lambda: nights(serve, "Regression"))[0]
        pause(serve)
        (first,) = nights(serve, "Completed")
        assert first["auto_scheduled"] and second["auto_scheduled"]
        assert second["state"]["type"] == "FAILED"
        assert "compliance_rate got worse: total from 22.5% to 100.0%" in second["state"]["message"]
        assert "REGRESSION" in serve.artifacts(second["id"])[0]
        events = until(lambda: serve.events("demur.night.regression"))
        assert f"prefect.flow-run.{second['id']}" in [event["resource"]["prefect.resource.id"] for event in events]

    base, new, *_ = demur.runs().runs
    started, refused, post, *_ = hook.posts
    assert (started["status"], refused) == ("new series", post)
    assert (post["status"], post["snapshot"]) == ("regression", new.snapshot)
    assert datetime.fromisoformat(new.snapshot) == datetime.fromisoformat(second["expected_start_time"])
    assert (post["runs"][0]["id"], post["runs"][0]["baseline"]) == (new.id, base.id)
    assert post["url"] == f"{serve.origin}/runs/flow-run/{second['id']}"
    assert COMPLY not in str(post)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "home/prefect").glob("*.*"))
    for secret in (hook.secret, AUTH.partition(":")[2]):
        assert secret.encode() not in stored
        assert secret not in serve.output


def move_schedule_back(tmp_path, days):
    """As if the server had been down for that long since it scheduled its runs."""
    with closing(sqlite3.connect(tmp_path / "home/prefect/prefect.db")) as database, database:
        earlier = f"strftime('%Y-%m-%d %H:%M:%S.000000', expected_start_time, '-{days} days')"
        database.execute(
            f"UPDATE flow_run SET expected_start_time = {earlier}, next_scheduled_start_time = {earlier}, "
            "idempotency_key = NULL WHERE state_type = 'SCHEDULED'"
        )
    for marker in (tmp_path / "home/schedules").iterdir():
        marker.write_text(str((datetime.now(UTC) - timedelta(days=days)).timestamp()))


def test_a_killed_serve_a_week_of_downtime_and_a_removed_schedule(tmp_path, provider, prompts, hook):
    async def half_answered(call):
        if call.model == "ours" and int(call.text[1:]) >= 3:
            await hang()

    prompts(6)
    cron = f"0 {(datetime.now(UTC).hour + 12) % 24} * * *"
    file = tmp_path / "demur.toml"
    file.write_text(settings(provider, f'cron = "{cron}"\nwebhook_env = "HOOK"'))
    with Serve(tmp_path, HOOK=hook.url) as serve:
        provider.script = half_answered
        killed = serve.trigger("nightly")
        until(lambda: provider.count("judge") == 3 and len(nights(serve, "Scheduled")) == 3)
        until(lambda: serve.artifacts(killed, "progress") == [25])
        serve.stop(signal.SIGKILL)
        until(lambda: not provider.in_flight["ours"])

        provider.script, provider.calls = usual, []
        move_schedule_back(tmp_path, days=7)
        serve.start()
        assert serve.flow_run(killed)["state"]["type"] == "CRASHED"
        assert "The night crashed" in hook.posts[0]["text"]
        until(lambda: len(nights(serve, "Completed", "Skipped")) == 3)
        assert len(nights(serve, "Completed")) == 1
        assert (provider.count("ours"), [post["status"] for post in hook.posts]) == (6, ["incomplete", "new series"])
        (schedule,) = serve.deployment("nightly")["schedules"]
        assert (schedule["active"], schedule["schedule"]["cron"]) == (True, cron)
        until(lambda: len(nights(serve, "Scheduled")) == 3)

        provider.calls = []
        serve.set_state(killed, "SCHEDULED", "AwaitingRetry")
        assert serve.ended(killed)["message"] == "1 run compared, with no regression."
        assert sorted(call.text for call in provider.calls if call.model == "ours") == ["q3", "q4", "q5"]

        file.write_text("[nightly")
        assert serve.ended(serve.trigger("nightly"))["name"] == "Bad input"
        assert "is not valid TOML" in hook.posts[-1]["text"]

        file.write_text(settings(provider, f'cron = "{cron}"\nwebhook_env = "HOOK"'))
        provider.script, provider.calls, hook.posts = half_answered, [], []
        stopped = serve.trigger("nightly")
        until(lambda: provider.count("ours") == 6)
        assert serve.stop() == 0
        assert serve.output.endswith("Stopped. The schedule goes on when `demur serve` runs again.\n")
        assert ["The night was cancelled" in post["text"] for post in hook.posts] == [True]

        file.write_text(settings(provider))
        move_schedule_back(tmp_path, days=2)
        serve.start()
        assert serve.flow_run(stopped)["state"]["type"] == "CANCELLED"
        assert serve.deployment("nightly")["schedules"] == []
        assert {run["state"]["type"] for run in serve.flow_runs("nightly")} <= FINAL
        assert len(hook.posts) == 1

        (server,) = psutil.Process(serve.process.pid).children()
        server.kill()
        assert serve.process.wait(120) == 3
        assert serve.output.endswith(f"The Prefect server has stopped: see {tmp_path}/home/prefect/server.log.\n")
