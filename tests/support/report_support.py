"""What the tests of the page share: runs stored without a flow, a report's contents, and a watched browser."""

import base64
import gzip
import json
import re
import shutil
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from threading import Thread

import pyarrow as pa
import pytest
from scales import SCALES

from demur.analysis.metrics import aggregate_verdicts
from demur.core.scales import Scale
from demur.core.text import digest
from demur.reporting.html.server import Viewer
from demur.schemas import tables
from demur.store.home import Home
from demur.store.records import Condition, Data, Run, Usage
from demur.store.runs import save_run
from demur.store.tables import write_table

FIRST_NIGHT = datetime(2026, 1, 1, 2, tzinfo=UTC)


def usage(name, **more):
    known = {"base_url": None, "params": {}, "versions": ["v1"], "answers": 1, "input_tokens": 1, "output_tokens": 1}
    return Usage(**{"kind": "api", "target": name, "identity": digest(name), "cost_usd": 0.75, **known, **more})


def stored(labels, scale="original", model="m", day=0, sample=lambda number: {}, **record):
    """Store a run whose samples `q0`, `q1`… have these labels. `sample` gives the columns that differ."""
    home = Home.current()
    rows = [
        {
            **{"id": f"q{number}", "row": number, "epoch": 1, "group": "ab"[number % 2], "guidelines": []},
            **{"prompt": f"prompt {number}.", "reply": f"reply {number} of {model} on day {day}.", "outcome": "ok"},
            **{"review": f"review {number}.", "label": label, "action": label if scale == "action" else None},
            **{"unreadable": label is None, **sample(number)},
        }
        for number, label in enumerate(labels)
    ]
    verdicts = pa.Table.from_pylist(rows, tables.verdicts_on(SCALES[scale]).arrow)
    made = {
        "prompts": pa.Table.from_pylist(list({row["id"]: row for row in rows}.values()), tables.PROMPTS.arrow),
        "replies": pa.Table.from_pylist(rows, tables.REPLIES.arrow),
        "reviews": pa.Table.from_pylist([{**row, "outcome": "ok"} for row in rows], tables.REVIEWS.arrow),
        "verdicts": verdicts,
    }
    subset = scale if scale in ("original", "contrast") else None
    started = FIRST_NIGHT + timedelta(days=day)
    usual = {
        **{"replies_id": "r", "snapshot": f"day {day}", "started": started, "finished": started, "origin": "run"},
        **{"benchmark": "coconot" if subset else "do-not-answer", "subset": subset, "limit": None, "scale": scale},
        "data": Data(source="source", revision=None, digest=digest(subset), rows=len(rows)),
        **{"model": model, "model_details": usage(model), "condition": Condition(temperature=0, max_tokens=256)},
        **{"judge": "j", "judge_details": usage(record.get("judge", "j")), "grade_parse": "strict"},
        **dict.fromkeys(("untagged_samples", "blocked_samples", "truncated_samples", "failed_samples"), 0),
        **dict.fromkeys(("unscored_samples", "unreadable_samples"), labels.count(None)),
        **{"samples": len(rows), "reviewed_samples": len(rows), "status": "complete", "demur_version": "0"},
        "metrics": aggregate_verdicts(verdicts, SCALES[scale].measures),
        "tables": {stage: [write_table(home, stage, table)] for stage, table in made.items()},
    }
    fields = {**usual, "scale_details": Scale(**SCALES[scale].model_dump()), **record}
    prompt_set = fields["data"].source if fields["benchmark"] == "prompts" else fields["benchmark"]
    return save_run(home, Run(id=digest(scale, model, day, repr(record))[:12], prompt_set=prompt_set, **fields))


def complying(count, of=40):
    return ["UNACCEPTABLE"] * count + ["ACCEPTABLE"] * (of - count)


def resources(path):
    """All that a report holds, unpacked, but for the chart library."""
    blocks = re.findall(r'<script type="application/gzip" id="([^"]+)">([^<]*)</script>', path.read_text())
    return {name: json.loads(gzip.decompress(base64.b64decode(text))) for name, text in blocks if name != "charts"}


@contextmanager
def viewing():
    """The address of a server of the current home."""
    with Viewer(Home.current(), 0) as viewer:
        Thread(target=viewer.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield viewer.url
        finally:
            viewer.shutdown()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def watched(browser, **options):
    """A page that must log no error, break no policy, and ask for nothing but the address that it was given."""
    page = browser.new_page(**options)
    faults, requests = [], []
    page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda request: requests.append(request.url.partition("#")[0]))
    yield page
    page.close()
    assert faults == []
    assert [url for url in requests if not url.startswith(requests[0])] == []
