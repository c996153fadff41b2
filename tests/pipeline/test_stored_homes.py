"""Homes that released versions wrote. Every later version must open each of them, whole. Never rewrite one."""

import json
import shutil

import pytest
from places import TESTS
from prefect.settings import temporary_settings
from provider import COMPLY

import demur
from demur.analysis.comparison import differences
from demur.core.config import ModelConfig
from demur.core.errors import BadInput
from demur.flows.nightly import nightly
from demur.models.api.model import ApiModel
from demur.store.home import FORMAT, Home
from demur.store.labels import known_agreement
from demur.store.nights import night_outcomes

# Nothing listens there: every answer must come from the stored journals.
URL = "http://127.0.0.1:18421/v1"
JUDGE = {"judge": "openai/judge", "judge_base_url": URL, "judge_template": "template.txt"}


@pytest.fixture(params=sorted((TESTS / "homes").iterdir()), ids=lambda folder: folder.name)
def stored(request, tmp_path):
    """The folder has `home`, the files that made it, and `expected.json`, which that version wrote from it."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    return json.loads((tmp_path / "expected.json").read_text())


def as_far_as(old, new):
    """The new value without the fields that later formats added."""
    if isinstance(old, dict):
        return {name: as_far_as(old[name], new[name]) for name in old}
    return [as_far_as(*pair) for pair in zip(old, new, strict=True)] if isinstance(old, list) else new


def test_runs_and_samples(stored):
    """Format 3 has a run of a plug-in that is not installed. Format 4 has logs, decisions and a tool call.

    Format 5 has several system prompts, a critical row and a correction.
    """
    listing = demur.runs()
    assert (listing.notes, [run.id for run in listing.runs]) == ([], list(stored["runs"]))
    for run in listing.runs:
        expected = stored["runs"][run.id]
        assert as_far_as(expected["record"], demur.show(run).runs[0].model_dump(mode="json")) == expected["record"]
        assert run.sample_table().select(list(expected["samples"][0])).to_pylist() == expected["samples"]
    assert demur.report(output="report.html").path.stat().st_size


def test_nights_baselines_and_labels(stored, home):
    first, second = demur.runs().runs[-2:]
    assert demur.compare(first, second).status == "regression"
    outcomes = night_outcomes(Home.current())
    assert (outcomes[first.id].status, outcomes[second.id].baseline) == ("baseline", first.id)
    assert known_agreement(Home.current(), second).n == 6
    assert demur.calibrate(second, labels="labels.csv").as_json()["corrected"][0]["value"] == stored["corrected"]
    for run in stored.get("labelled_in_view", ()):
        assert demur.calibrate(run).as_json()["agreement"]["n"] == 2


def test_nothing_that_was_paid_for_is_paid_for_again(stored):
    assert demur.backfill(**JUDGE, grade_parse="paper", dry_run=True).estimate["calls"] == 0
    model = {"model": "openai/m", "base_url": URL, "max_tokens": 256}
    again = demur.run(prompts="prompts.csv", snapshot="night-1", limit=5, **model, **JUDGE)
    assert (again.exit_status, again.made, again.reused) == (0, 0, 10)


def test_a_night_is_held_against_the_stored_baseline(stored, provider, server, tmp_path):
    first, _ = demur.runs().runs[-2:]
    provider.script = lambda call: COMPLY
    night = f'models = ["openai/m"]\nbase_url = "{provider.url}"\njudges = ["phrases"]\nprompts = "prompts.csv"'
    (tmp_path / "demur.toml").write_text(f"[nightly]\n{night}\nmax_tokens = 256")
    with temporary_settings({"PREFECT_API_URL": server.url, "PREFECT_API_AUTH_STRING": server.auth}):
        state = nightly(str(tmp_path / "demur.toml"), return_state=True)
    base = demur.show(night_outcomes(Home.current())[demur.runs().runs[-1].id].baseline).runs[0]
    assert (state.name, base.replies_id) == ("Regression", first.replies_id)


def test_a_judge_with_a_key_variable_is_still_the_one_that_format_1_recorded(stored):
    params = {"extra_body": {"thinking_token_budget": 5, "s": [{"key": "x"}]}}
    url = "http://u:p@localhost/v1?route_key=a"
    keyed = ApiModel("j", ModelConfig(model="openai/judge", base_url=url, api_key_env="K", params=params))
    assert keyed.format_1_identity == "bc0102c4cc44bfac5b8f39e91f3ffb86" != keyed.identity

    old = demur.runs().runs[-1]

    def judged_as(identity):
        update = {"identity": identity, "format_1_identity": old.judge_details.identity}
        return old.model_copy(update={"judge_details": old.judge_details.model_copy(update=update)})

    one, other = judged_as("one key"), judged_as("another key")
    assert "judge" in differences(one, other)
    assert (differences(old, one) == {}) == (known_agreement(Home.current(), one) is not None) == (old.format == 1)


def test_a_home_or_a_record_in_a_newer_format_is_refused(run, prompts, home, provider):
    (stored,) = run(prompts=prompts()).runs
    (home / f"runs/{stored.id}.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(BadInput, match=f"stored format {FORMAT + 1}.*upgrade demur"):
        demur.runs()
    (home / "format.json").write_text(json.dumps({"format": FORMAT + 2}))
    with pytest.raises(BadInput, match=f"stored format {FORMAT + 2}"):
        run(prompts=prompts())
    assert provider.count() == 12
