"""The body that each chat service gets, and how it tells of a failure."""

import json
from uuid import uuid4

import pytest
from prefect.client.schemas.objects import FlowRun
from prefect.settings import temporary_settings

from demur.runtime import alerts

DISCORD = "/api/webhooks/123456789012345678/T0ken"
WORKFLOW = "/workflows/3f5/triggers/manual/paths/invoke?api-version=2016-06-01&sp=%2Ftriggers%2Fmanual%2Frun&sig=T0ken"
CONNECTOR = "/webhookb2/a1@b2/IncomingWebhook/c3/T0ken"
GOOGLE_CHAT = "/v1/spaces/AAAA/messages?key=k&token=T0ken"
HOSTILE = "a_b_c **x** ``` @everyone <at>all</at> <users/all> [y](https://example.com) {{DATE(1)}}"


@pytest.fixture
def send(hook, server):
    def call(path, findings=("ours got worse",), status="Regression"):
        flow_run = FlowRun(flow_id=uuid4(), name="night 1")
        with temporary_settings(server.settings):
            return alerts.alert(alerts.Recipients(hook.origin + path), flow_run, status, list(findings), runs=[])

    return call


def paragraphs(post):
    (attachment,) = post["attachments"]
    assert (post["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert attachment["content"]["type"] == "AdaptiveCard"
    runs = [run for block in attachment["content"]["body"] for run in block["inlines"]]
    assert {run["type"] for run in runs} == {"TextRun"}
    return [run["text"] for run in runs]


def shown(post):
    return post.get("content") or post.get("text") or "\n".join(paragraphs(post))


def test_discord_gets_content_with_no_mentions_and_is_asked_to_confirm(send, hook, server):
    assert send(f"{DISCORD}?thread_id=7", status="New series") == []
    (post,) = hook.posts
    assert hook.paths == [f"{DISCORD}?thread_id=7&wait=true"]
    assert post.pop("content").startswith(f"```\ndemur, night 1: new series\nours got worse\n```\n{server.url[:-4]}/")
    assert post == {"allowed_mentions": {"parse": []}}


@pytest.mark.parametrize(
    "path", [WORKFLOW, f"/powerautomate/automations/direct{WORKFLOW}", CONNECTOR, CONNECTOR.replace("b2/a", "/a")]
)
def test_teams_gets_an_adaptive_card(send, hook, path):
    assert send(path) == []
    assert hook.paths == [path]
    assert paragraphs(hook.posts[0]) == ["demur, night 1: regression", "ours got worse"]
    assert "/runs/flow-run/" in hook.posts[0]["attachments"][0]["content"]["actions"][0]["url"]


def test_google_chat_gets_only_text(send, hook):
    assert send(GOOGLE_CHAT) == []
    assert list(hook.posts[0]) == ["text"]
    assert "ours got worse" in hook.posts[0]["text"]


@pytest.mark.parametrize(
    "path", ["/services/T0/B0/T0ken", "/api/webhooks/demur", f"{DISCORD}/slack", f"/?to={DISCORD}"]
)
def test_any_other_address_gets_text_and_fields(send, hook, path):
    hook.texts.append("ok")
    assert send(path) == []
    assert set(hook.posts[0]) == {"text", "status", "findings", "url", "runs"}
    assert hook.posts[0]["text"].startswith("demur, night 1: regression\nours got worse\nhttp://")


@pytest.mark.parametrize(("path", "fences"), [(DISCORD, 2), (GOOGLE_CHAT, 2), (WORKFLOW, 1)])
def test_names_stay_text(send, hook, path, fences):
    send(path, [HOSTILE])
    text = shown(hook.posts[0])
    assert "a_b_c **x**" in text
    assert text.count("```") == fences
    assert not any(part in text for part in ("@everyone", "<at>", "<users", "](", "https://example", "{{"))


@pytest.mark.parametrize("letter", ["x", "\U0001f600"])
@pytest.mark.parametrize(("path", "limit"), [(DISCORD, 2000), (GOOGLE_CHAT, 4000), (WORKFLOW, 14_000)])
def test_a_long_alert_fits_and_says_how_much_is_left_out(send, hook, path, limit, letter):
    send(path, [f"finding {number} {letter * 3000}" for number in range(30)])
    (post,) = hook.posts
    text = shown(post)
    assert len(json.dumps(post, ensure_ascii=False).encode()) <= limit
    assert "finding 0" in text
    assert f"And {30 - text.count('finding')} more." in text
    assert "/runs/flow-run/" in json.dumps(post)


FAILED = "Webhook message delivery failed with error: Microsoft Teams endpoint returned HTTP error {} with ContextId 1"


@pytest.mark.parametrize(
    ("texts", "why"),
    [
        (["1"], None),
        ([FAILED.format(429), "1"], None),
        ([FAILED.format(413)], "Teams reported error 413."),
        ([f"No such connector: {CONNECTOR}"], "Teams did not confirm the message."),
    ],
)
def test_a_connectors_failure_is_seen_though_its_status_is_200(send, hook, texts, why):
    hook.texts.extend(texts)
    assert send(CONNECTOR) == ([f"The webhook was not told: {why}"] if why else [])
    assert len(hook.posts) == len(texts)
