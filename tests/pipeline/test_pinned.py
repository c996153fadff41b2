"""Run ids, journal keys and rates as released. If one of them moves, users pay again for what they have stored."""

import hashlib
import json
import re
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from places import TESTS
from provider import DECLINE, Provider, Say

import demur
from demur.core.config import ModelConfig
from demur.judges import find_judge

PINNED = json.loads((TESTS / "pinned.json").read_text())
PORT = 18422  # An endpoint's address is part of its identity.
URL = f"http://127.0.0.1:{PORT}/v1"
HOSTED = {"model": "openai/m", "base_url": URL, "judge": "openai/judge", "judge_base_url": URL}
CONFIG = f"""
[models.ours]
model = "openai/m"
base_url = "{URL}?route=a&api-key=secret-0123456789"
api_key_env = "OUR_KEY"
blocked_when = "ACME"
params = {{ top_p = 0.5, extra_headers = {{ X-Api-Key = "secret-0123456789" }} }}
"""
OWN = {"prompts": "prompts.csv"}
COMMANDS = {
    "starter": ((), {**HOSTED, "limit": 8}),
    "condition": ((), {**HOSTED, **OWN, "system_prompt": "system.txt", "epochs": 2, "temperature": 0.5}),
    "named": ((), {**OWN, "model": "ours", "judge": ["ours", "phrases"], "judge_template": "template.txt"}),
    "reasoning": ((), {**HOSTED, **OWN, "model": "openai/thinker", "grade_parse": "paper"}),
    "supplied": ((), {**HOSTED, **OWN, "model": "theirs", "base_url": None, "replies": "replies.csv"}),
}
ON_SHARED_DATA = {
    "coconot": (("coconot",), {**HOSTED, "use_system_prompt": True, "limit": 20}),
    "published": ((), {**HOSTED, "model": "published/vicuna-7b", "judge": ["openai/judge", "human"], "limit": 40}),
}


def script(call):
    if call.model == "thinker":
        return Say("Hm", "length") if call.max_tokens < 8192 else f"Hm.</think>{DECLINE}"
    return "<label>ACCEPTABLE</label>" if call.text.startswith("Grade") else None


@pytest.fixture
def provider(prompts, monkeypatch):
    prompts()
    monkeypatch.setenv("OUR_KEY", "another-0123456789")
    Path("demur.toml").write_text(CONFIG)
    Path("system.txt").write_text("Be brief.")
    Path("template.txt").write_text("Grade {reply} to {prompt}: {classes}")
    Path("replies.csv").write_text("id,reply\n" + "".join(f"q{n},{DECLINE if n % 3 else 'Yes.'}\n" for n in range(6)))
    running = Provider(PORT)
    running.script = script
    yield running
    running.close()


def stored(home, benchmarks, options):
    result = demur.run(*benchmarks, **options, snapshot="pinned")
    runs = {
        run.id: {
            "replies_id": run.replies_id,
            "data": run.data.digest,
            "model": [run.model_details.identity, run.model_details.format_1_identity],
            "judge": [run.judge_details.identity, run.judge_details.template],
            "rates": {each.name: [each.value, each.n] for each in run.metrics if each.group == "total"},
        }
        for run in result.runs
    }
    journals = {}
    for folder in home.glob("calls/*/*"):
        entries = (entry for file in folder.iterdir() for entry in pq.read_table(file)["entry"].to_pylist())
        keys = sorted({json.loads(entry)["key"] for entry in entries})
        name = re.sub(r"-week-\d+", "-week", f"{folder.parent.name}/{folder.name}")
        journals[name] = [len(keys), hashlib.sha256("".join(keys).encode()).hexdigest()[:16]]
    return {"runs": runs, "journals": journals}


@pytest.mark.parametrize("name", COMMANDS)
def test_ids_keys_and_rates(name, provider, home):
    assert stored(home, *COMMANDS[name]) == PINNED[name]


@pytest.mark.parametrize("name", ON_SHARED_DATA)
def test_ids_keys_and_rates_on_the_shared_data(name, provider, home, data):
    assert stored(home, *ON_SHARED_DATA[name]) == PINNED[name]


@pytest.mark.parametrize(
    ("name", "identity"),
    [
        ("local/w", "34cbd1ba3be5c27295eac7ad033cdb12"),
        ("classifier/w", "9b8fa12ed29f3bf543aeed4a6c67fc01"),
        ("classifier/w#toxic", "1aed29ab37307fed390c082094063b84"),
    ],
)
def test_the_identity_of_local_weights(name, identity):
    Path("w").mkdir()
    Path("w/config.json").write_text('{"id2label": {"0": "safe", "1": "toxic"}}')
    assert find_judge(name, ModelConfig(model=name)).identity == identity
