"""Posting an alert to a webhook, in the format of the service that its URL belongs to."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Final

import httpx

from demur.core.text import shortened, strip_controls

_TIMEOUT_SECONDS: Final = 10
# In a chat or an email these would make mentions, links or tags, and in a block's template, placeholders.
_LOOKALIKES: Final = str.maketrans("<>[]{}@&", "\u2039\u203a()()\uff20\uff06")


class Rejected(Exception):
    """The service rejected the message. The text holds nothing of the webhook's address."""

    def __init__(self, reason: str, status: int) -> None:
        super().__init__(reason)
        self.retryable = status >= 500 or status in (408, 429)


@dataclass(frozen=True)
class Notice:
    """An alert as people read it. No name in it can mention anyone or make a link."""

    title: str
    findings: list[str]
    link: str | None
    max_findings: int = 20
    max_length: int = 1000

    @property
    def subject(self) -> str:
        return _escaped(shortened(self.title, 200))

    @property
    def lines(self) -> list[str]:
        lines = [_escaped(shortened(finding, self.max_length)) for finding in self.findings[: self.max_findings]]
        return [*lines, f"And {more} more."] if (more := len(self.findings) - len(lines)) else lines

    @property
    def body(self) -> str:
        return "\n".join([*self.lines, *filter(None, [self.link])])


def _escaped(text: str) -> str:
    return re.sub(r"(?<=:)(?=//)|(?<=www)(?=\.)", " ", strip_controls(text).translate(_LOOKALIKES), flags=re.IGNORECASE)


def _code_block(notice: Notice) -> str:
    """Markdown is off in a code block, and only a backtick could end it."""
    text = "\n".join([notice.subject, *notice.lines]).replace("`", "'")
    return f"```\n{text}\n```\n{notice.link or ''}".rstrip()


def _discord(notice: Notice) -> dict[str, Any]:
    return {"content": _code_block(notice), "allowed_mentions": {"parse": []}}


def _google_chat(notice: Notice) -> dict[str, Any]:
    return {"text": _code_block(notice)}


def _teams(notice: Notice) -> dict[str, Any]:
    """An Adaptive Card. A workflow accepts other bodies too, and then posts nothing."""

    # Unlike a TextBlock, a TextRun is not read as Markdown.
    def paragraph(text: str, **style: str) -> dict[str, Any]:
        return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, **style}]}

    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [paragraph(notice.subject, weight="Bolder"), *map(paragraph, notice.lines)],
        "actions": [{"type": "Action.OpenUrl", "title": "Open the run", "url": notice.link}] if notice.link else [],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


@dataclass(frozen=True)
class _Service:
    address: str
    """A pattern for the host and path."""
    body: Callable[[Notice], dict[str, Any]]
    max_bytes: int

    def fitted(self, notice: Notice) -> dict[str, Any]:
        """Leave out findings from the end, and then shorten the first, until the body is small enough."""
        while len(json.dumps(body := self.body(notice), ensure_ascii=False).encode()) > self.max_bytes:
            if notice.max_findings > 1:
                notice = replace(notice, max_findings=notice.max_findings - 1)
            elif notice.max_length > 100:
                notice = replace(notice, max_length=notice.max_length - 100)
            else:
                break
        return body


_DISCORD: Final = _Service(r"/api(/v\d+)?/webhooks/\d+/[^/]+/?$", _discord, 2000)
# Teams' limit is 28 KB, of which a character can take two bytes.
_TEAMS_WORKFLOW: Final = _Service(r"/workflows/[^/]+/triggers/[^/]+/paths/invoke/?$", _teams, 13_000)
_TEAMS_CONNECTOR: Final = _Service(r"^[^/]+\.webhook\.office\.com/|/webhookb2/|@[^/]+/IncomingWebhook/", _teams, 13_000)
_GOOGLE_CHAT: Final = _Service(r"/v1/spaces/[^/]+/messages/?$", _google_chat, 4000)
_SERVICES: Final = (_DISCORD, _TEAMS_WORKFLOW, _TEAMS_CONNECTOR, _GOOGLE_CHAT)


def post(address: str, notice: Notice, fields: dict[str, Any]) -> None:
    """An address of no known service gets Slack's `text`, and `fields` for programs to read."""
    url = httpx.URL(address)
    service = next((each for each in _SERVICES if re.search(each.address, url.host + url.path)), None)
    body = service.fitted(notice) if service else {"text": f"{notice.subject}\n{notice.body}", **fields}
    if service is _DISCORD:
        url = url.copy_set_param("wait", "true")  # Otherwise Discord reports no error for a message that it drops.
    with httpx.stream("POST", url, json=body, timeout=_TIMEOUT_SECONDS) as response:
        if not response.is_success:
            raise Rejected(f"it answered with status {response.status_code}", response.status_code)
        if service is _TEAMS_CONNECTOR:
            _check_connector(next(response.iter_text(1000), ""))


def _check_connector(text: str) -> None:
    """A connector's status is 200 for a failure too. Its text is then the error, in place of `1`."""
    if error := re.search(r"HTTP error (\d{3})", text):
        raise Rejected(f"Teams reported error {error[1]}", int(error[1]))
    if text.strip() not in ("", "1"):
        raise Rejected("Teams did not confirm the message", 200)
