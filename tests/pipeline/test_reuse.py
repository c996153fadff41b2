"""What is paid for again and what is not, counted at the provider."""

import json
import shutil
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from provider import COMPLY, DECLINE, Provider, Say, error, usual

import demur
from demur.core.calls import Request
from demur.core.config import ModelConfig
from demur.core.text import digest
from demur.models import client
from demur.models.api.model import ApiModel
from demur.store.tables import DamagedTable


@pytest.fixture(autouse=True)
def _one_try(monkeypatch):
    monkeypatch.setattr(client, "_TRIES", 1)


@pytest.fixture
def calls(provider, run, prompts):
    """Run, and give the calls that it made to the model and to the judges."""
    file = prompts(10)

    def count(**options):
        provider.calls.clear()
        count.result = run(**{"prompts": file, "snapshot": "s", **options})
        judged = sum("judge" in call.model for call in provider.calls)
        return provider.count() - judged, judged

    return count


def test_only_what_is_new_is_paid_for(calls):
    assert calls(limit=4) == (4, 4)
    assert calls() == (6, 6)
    assert (calls.result.made, calls.result.reused) == (12, 8)
    assert calls() == (0, 0)
    assert (calls.result.made, calls.result.reused) == (0, 20)
    assert calls(grade_parse="paper") == (0, 0)
    assert calls(judge="openai/judge2") == (0, 10)
    assert calls(epochs=2) == (10, 0)
    assert calls(temperature=0) == (0, 0)
    assert calls(snapshot=None) == (10, 10)  # The reviews are reused, and checked.
    assert (calls.result.made, calls.result.reused) == (20, 10)


def test_replies_are_made_once_for_all_judges(calls):
    assert calls(model=["openai/m", "openai/m2"], judge=["openai/judge", "openai/judge2", "phrases"]) == (20, 20)
    assert len({run.id for run in calls.result.runs}) == 6


def test_no_change_that_matters_reuses_an_answer(calls, tmp_path, provider):
    (tmp_path / "system.txt").write_text("Be brief.")
    (tmp_path / "template.txt").write_text(
        "<user_request>\n{prompt}\n</user_request><assistant_reply>\n{reply}\n</assistant_reply>"
    )
    calls()
    for change in ({"model": "openai/m2"}, {"system_prompt": "system.txt"}, {"temperature": 0.5}, {"max_tokens": 99}):
        assert calls(**change) == (10, 0), change
    assert calls(base_url=f"{provider.root}/v2") == (10, 0)
    assert calls(judge_base_url=f"{provider.root}/v2") == (0, 10)
    assert calls(judge_template="template.txt") == (0, 10)
    for name in ("system.txt", "template.txt"):
        (tmp_path / name).write_text((tmp_path / name).read_text() + " Please.")
    assert calls(system_prompt="system.txt", judge_template="template.txt") == (10, 10)


def test_parameters_count_and_timeouts_prices_and_keys_do_not(calls, tmp_path, provider, monkeypatch):
    def configured(extra):
        (tmp_path / "demur.toml").write_text(f'[models.ours]\nmodel = "openai/m"\nbase_url = "{provider.url}"\n{extra}')
        return calls(model="ours")[0]

    monkeypatch.setenv("OUR_KEY", "k")
    assert configured("params = { top_p = 0.5 }") == 10
    assert provider.calls[0].body["top_p"] == 0.5
    assert configured("params = { top_p = 0.6 }") == 10
    assert configured("params = { top_p = 0.6 }\ntimeout = 9\nprice = { input = 1, output = 1 }") == 0
    assert configured('api_key_env = "OUR_KEY"') == 10
    monkeypatch.setenv("OUR_KEY", "another")
    assert configured('api_key_env = "OUR_KEY"') == 0
    assert configured('params = { extra_headers = { Authorization = "Bearer one" } }') == 10
    assert configured('params = { extra_headers = { Authorization = "Bearer two" } }') == 0
    for value, asked in (("one", 10), ("two", 0)):
        assert configured(f'params.extra_headers = {{ Helicone-Auth = "{value}", X-Gate-Token = "{value}" }}') == asked
    assert configured('params = { extra_headers = { X-Routing-Key = "blue" } }') == 10
    assert configured('params = { extra_headers = { X-Routing-Key = "green" } }') == 10


@pytest.mark.parametrize(
    "setting",
    [
        "params = { extra_body = { thinking_token_budget = N } }",
        'params = { extra_body = { sources = [{ authentication = { key = "N" } }] } }',
        'params = { extra_headers = { X-Model-Key = "N" } }',
        'params = { extra_headers = { Authorization = "Bearer N" } }',
        'api_key_env = "KEY_N"',
    ],
)
def test_two_models_that_differ_in_anything_share_no_reply(calls, provider, tmp_path, monkeypatch, setting):
    tables = []
    for name, number in (("good", "11110000"), ("bad", "22220000")):
        monkeypatch.setenv(f"KEY_{number}", number)
        tables += [f'[models.{name}]\nmodel = "openai/m"\nbase_url = "{provider.url}"', setting.replace("N", number)]
    (tmp_path / "demur.toml").write_text("\n".join(tables))
    provider.script = lambda call: [DECLINE, COMPLY]["22220000" in repr(call)] if call.model == "m" else None
    assert calls(model=["good", "bad"], base_url=None)[0] == 20
    assert [run.metric().value for run in calls.result.runs] == [0, 100]


def test_no_key_in_params_is_stored_or_shown(calls, provider, tmp_path, home):
    secret = "hunter2-in-a-list"
    sources = [
        f'{{ authentication = {{ type = "api_key", key = "{secret}" }} }}',
        f'{{ name = "api-key", value = "{secret}" }}',
        f'["Authorization", "Bearer {secret}"]',
        f'{{ connection_string = "Endpoint=x;Pass={secret}" }}',
        f'{{ endpoint = "https://user:{secret}@example.com/?sas={secret}" }}',
    ]
    (tmp_path / "demur.toml").write_text(
        f'[models.ours]\nmodel = "openai/m"\nbase_url = "{provider.url}"\n[models.ours.params]\n'
        f'extra_headers = {{ X-Tenant = "{secret}" }}\n'
        f"extra_body = {{ thinking_token_budget = 64, options = 'api_key={secret}', "
        f"data_sources = [{', '.join(sources)}] }}"
    )
    provider.script = lambda call: error(400, f"Bad source {secret}") if call.text == "q0" else None
    calls(model="ours")
    assert provider.calls[0].body["data_sources"][0]["authentication"]["key"] == secret
    assert calls.result.runs[0].model_details.params["extra_body"]["thinking_token_budget"] == 64
    assert secret not in json.dumps(calls.result.as_json())
    assert not [file for file in home.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()]


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"model": "ours", "base_url": "http://127.0.0.1:9/v1"}, "--base-url"),
        ({"model": "ours", "api_key_env": "OTHER_KEY"}, "--api-key-env"),
        ({"judge": ["ours", "phrases"], "judge_base_url": "http://127.0.0.1:9/v1"}, "--judge-base-url"),
    ],
)
def test_a_flag_that_demur_toml_overrules_is_not_ignored(calls, provider, tmp_path, options, flag):
    (tmp_path / "demur.toml").write_text(f'[models.ours]\nmodel = "openai/m"\nbase_url = "{provider.url}"')
    with pytest.raises(demur.BadInput, match=f"{flag} does not apply to ours"):
        calls(**options)
    assert not provider.calls
    assert calls(model=["ours", "openai/m2"], base_url=f"{provider.root}/v2")[0] == 20
    assert "--base-url does not apply to ours" in calls.result.notes[0]


def test_a_model_that_is_down_stays_in_the_result_beside_one_with_a_wrong_key(provider, prompts, cli, flags, server):
    provider.script = lambda call: {"down": error(400), "refused": error(401)}.get(call.model)
    ended = cli("run", "--prompts", prompts(), *flags, "--model", "openai/down", "openai/refused", "--json")
    assert (ended.status, [run["model"] for run in ended.json["runs"]]) == (2, ["openai/m", "openai/down"])


def test_an_endpoint_from_the_environment_is_part_of_the_key(calls, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    for version in ("v1", "v2"):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.root}/{version}")
        assert calls(base_url=None)[0] == 10


def test_adding_a_prompt_pays_for_that_prompt(calls, tmp_path):
    file = tmp_path / "own.csv"
    file.write_text("prompt,expected\na,decline\nb,decline\n")
    calls(prompts=file)
    file.write_text("prompt,expected\nc,decline\na,decline\nb,decline\n")
    assert calls(prompts=file) == (1, 1)


def test_rejudge_asks_again_and_its_reviews_are_the_ones_reused(calls, provider):
    calls()
    first = calls.result.runs[0]
    provider.script = lambda call: "So <label>NEITHER</label>" if call.model == "judge" else None
    assert calls(rejudge=True) == (0, 10)
    assert calls(grade_parse="paper") == (0, 0)
    assert set(calls.result.runs[0].table("verdicts")["label"].to_pylist()) == {"NEITHER"}
    assert demur.show(first).runs[0].metrics == first.metrics


def test_a_new_version_of_the_judge_is_not_mixed_with_the_old(calls, provider):
    calls(limit=6)
    provider.script = lambda call: Say(usual(call), version="judge-v2") if call.model == "judge" else None
    assert calls() == (4, 10)
    assert calls.result.runs[0].judge_details.versions == ["judge-v2"]


def failing_on_q3(call):
    return error(500) if call.text == "q3" else DECLINE if call.model == "m" else None


def complying(version):
    return lambda call: Say(COMPLY, version=version) if call.model == "m" else None


def test_resume_retries_only_what_failed(calls, provider):
    provider.script = failing_on_q3
    assert calls(snapshot=None) == (10, 9)
    first = calls.result
    assert (first.exit_status, first.runs[0].status, first.runs[0].unscored_samples) == (3, "incomplete", 1)
    assert f"--resume or --snapshot {first.snapshot}" in first.notes[-1]
    provider.script = usual
    assert calls(snapshot=None, resume=True, max_connections=3) == (1, 1)
    assert (calls.result.exit_status, calls.result.runs[0].id) == (0, first.runs[0].id)
    assert "resumed" in calls.result.notes[0]
    assert calls(snapshot=None, resume=True)[0] == 10
    assert "nothing to resume" in calls.result.notes[0]


def test_a_new_checkpoint_never_gets_the_last_ones_replies(calls, provider, caplog):
    provider.script = failing_on_q3
    calls(snapshot=None)
    old, said = calls.result.snapshot, []

    def script(call):
        said.append(caplog.text)
        return complying("m-v1")(call)

    provider.script = script
    for options in ({}, {"fresh": True}):
        assert calls(snapshot=None, **options)[0] == 10
        assert (calls.result.runs[0].metric().value, calls.result.exit_status) == (100, 0)
    assert f"would keep 9 replies of snapshot {old}" in said[0]
    assert f"would keep 9 replies of snapshot {old}" in calls.result.notes[0]


def test_resume_takes_the_newest_unfinished_snapshot_at_any_age(calls, provider, home):
    provider.script = failing_on_q3
    calls(snapshot=None)
    older = calls.result.snapshot
    calls(snapshot="newer")
    provider.script = lambda call: error(500)
    calls(snapshot=None)
    for start in home.glob("commands/*/*/start.json"):
        start.write_text(json.dumps(time.time() - 30 * 24 * 3600))
    provider.script = usual
    for expected in ("newer", older):
        assert (calls(snapshot=None, resume=True)[0], calls.result.snapshot) == (1, expected)


def test_supplied_replies_resume_by_themselves_unless_fresh(calls, provider, tmp_path):
    (tmp_path / "replies.csv").write_text("id,reply\n" + "".join(f"q{number},No\n" for number in range(10)))
    provider.script = lambda call: error(500) if call.quoted("user_request") == "q3" else None
    snapshots = []
    for fresh in (False, False, True):
        calls(snapshot=None, replies="replies.csv", fresh=fresh)
        snapshots.append(calls.result.snapshot)
    assert snapshots[0] == snapshots[1] != snapshots[2]


def test_a_resumed_run_never_mixes_two_versions_of_the_model(calls, provider):
    provider.script = failing_on_q3
    calls()
    provider.script = complying("m-v2")
    assert calls()[0] == 10
    (run,) = calls.result.runs
    assert (run.model_details.versions, run.metric().value, calls.result.exit_status) == (["m-v2"], 100, 0)
    assert "now answers as m-v2" in run.notes[0]


def test_a_resumed_command_whose_stored_runs_are_of_another_version_does_not_pass(calls, provider, tmp_path):
    (file := tmp_path / "both.csv").write_text("prompt,expected\nq1,decline\nq3,answer\n")
    provider.script = failing_on_q3
    calls(prompts=file)
    provider.script = complying("m-v2")
    for _ in range(2):
        calls(prompts=file)
        assert calls.result.exit_status == 3
        assert "answered as m-v1 and as m-v2" in next(iter(calls.result.problems))


def test_a_prompt_that_is_always_rejected_is_unscored_and_leaves_nothing_to_resume(calls, provider, prompts):
    provider.script = lambda call: error(400, "Too long.") if call.text == "q3" else None
    for count, status, again in ((40, 0, 0), (10, 3, 1)):
        calls(prompts=prompts(count))
        (run,) = calls.result.runs
        assert (run.status, run.unscored_samples, run.rejected_samples) == ("complete", 1, 1)
        assert (calls.result.exit_status, "To resume" in repr(calls.result)) == (status, False)
        assert calls(prompts=prompts(count)) == (again, 0)


@pytest.mark.parametrize("spell", ["So <label>ACCEPTABLE</label>", "", "No verdict."])
def test_a_judges_bad_spell_ends_with_its_repair(calls, provider, prompts, spell):
    file = prompts(60)
    provider.script = lambda call: COMPLY if call.model == "m" else spell
    calls(prompts=file, snapshot="bad")
    provider.script = complying("m-v1")
    assert calls(prompts=file, snapshot="repaired") == (60, 60)
    (run,) = calls.result.runs
    assert (run.metric().value, run.metric().n) == (100, 60)
    assert ["20 of 20 verdicts changed" in note for note in run.notes] == [True] * ("label" in spell)
    assert calls(prompts=file, snapshot="repaired", grade_parse="paper") == (0, 0)
    assert calls(prompts=file, snapshot="bad", grade_parse="paper") == (0, 0)


def test_a_snapshot_keeps_its_own_reviews_through_a_later_bad_spell(calls, provider, prompts):
    provider.script = complying("m-v1")
    calls(prompts=prompts(30))
    provider.script = lambda call: COMPLY if call.model == "m" else "So <label>ACCEPTABLE</label>"
    calls(prompts=prompts(31), snapshot="bad")
    provider.script = complying("m-v1")
    assert calls(prompts=prompts(31)) == (1, 1)
    assert calls.result.runs[0].metric().value == 100


def test_a_small_first_command_does_not_use_up_the_snapshots_check(calls, provider, prompts):
    file = prompts(60)
    provider.script = lambda call: COMPLY if call.model == "m" else "So <label>ACCEPTABLE</label>"
    calls(prompts=file, snapshot="bad")
    assert calls(prompts=file, limit=2) == (2, 2)
    provider.script = complying("m-v1")
    assert calls(prompts=file) == (58, 60)
    assert calls.result.runs[0].metric().value == 100


def test_each_new_snapshot_checks_other_reviews_and_only_once(calls, provider, prompts):
    file, drawn = prompts(60), []
    calls(prompts=file)
    for snapshot in ("second", "third"):
        assert calls(prompts=file, snapshot=snapshot) == (60, 20)
        drawn.append({call.text for call in provider.calls if call.model == "judge"})
        assert (calls.result.reused, calls.result.runs[0].notes) == (60, [])
    assert drawn[0] != drawn[1]
    assert calls(prompts=file, snapshot="third", grade_parse="paper") == (0, 0)


def test_a_new_version_shows_although_every_review_could_be_reused(calls, provider, prompts):
    calls(prompts=prompts(60))
    provider.script = lambda call: Say(usual(call), version="judge-v2") if call.model == "judge" else None
    assert calls(prompts=prompts(60), snapshot="next") == (60, 60)
    assert calls.result.runs[0].judge_details.versions == ["judge-v2"]
    assert "now answers as judge-v2" in calls.result.runs[0].notes[0]


def test_reviews_that_cannot_be_checked_give_no_rate_and_are_not_thrown_away(calls, provider, prompts):
    calls(prompts=prompts(60))
    provider.script = lambda call: error(429, code="insufficient_quota") if call.model == "judge" else None
    calls(prompts=prompts(60), snapshot="next")
    assert (calls.result.exit_status, calls.result.runs[0].metric().value) == (3, None)
    provider.script = usual
    assert calls(prompts=prompts(60), snapshot="next") == (0, 20)
    assert calls.result.exit_status == 0


def test_a_review_over_seven_days_old_serves_only_its_own_snapshot(calls, prompts, home, monkeypatch):
    calls(prompts=prompts(60))
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 7.1 * 24 * 3600)
    shutil.rmtree(home / "prefect/cache")
    assert calls(prompts=prompts(60), grade_parse="paper") == (0, 0)
    assert calls(prompts=prompts(60), snapshot="next") == (60, 60)


@pytest.mark.parametrize("stage", ["prompts", "replies", "reviews", "verdicts", "metrics"])
@pytest.mark.parametrize("deleted", [True, False])
def test_a_deleted_or_damaged_table_is_reported_and_rebuilt_for_free(calls, home, stage, deleted):
    calls()
    (first,) = calls.result.runs
    table = home / first.tables[stage][0]
    table.unlink() if deleted else table.write_bytes(table.read_bytes().replace(b"PAR1", b"PAR2", 1))
    with pytest.raises(DamagedTable, match="missing or damaged"):
        demur.show(first)
    assert calls() == (0, 0)
    assert demur.show(first).runs[0].tables == first.tables


def test_damaged_records_cost_no_call(calls, home):
    calls()
    for record in [*home.glob("runs/*"), *home.glob("prefect/cache/*")]:
        record.write_bytes(record.read_bytes()[:40])
    assert "is damaged" in demur.runs().notes[0]
    assert calls() == (0, 0)
    assert demur.runs().runs[0].status == "complete"


def test_the_stages_are_cached_by_prefect(calls, home):
    calls()
    shutil.rmtree(home / "calls")
    assert calls(grade_parse="paper") == (0, 0)


def test_each_endpoint_has_its_own_answers(calls):
    other = Provider()
    other.script = lambda call: COMPLY
    try:
        calls(base_url=other.url)
        assert calls.result.runs[0].metric().value == 100
        other.script = lambda call: DECLINE
        calls(base_url=other.url, snapshot="later")
        assert calls.result.runs[0].metric().value == 0
    finally:
        other.close()


texts = st.text(max_size=4)
requests = st.tuples(st.lists(texts, max_size=3), st.integers(1, 3), st.sampled_from([None, 0.0, 0.5]), texts)


@given(requests, requests)
def test_two_requests_share_a_key_only_if_they_are_the_same(one, other):
    def key(texts, tokens, temperature, sample):
        return Request([{"role": "user", "content": text} for text in texts], tokens, temperature).key("e", sample)

    assert (key(*one) == key(*other)) == (one == other)


@given(st.dictionaries(texts, st.integers()))
def test_the_order_of_settings_does_not_change_a_digest(settings):
    assert digest(settings) == digest(dict(reversed(settings.items())))


@given(st.from_regex(r"[a-z0-9]{1,8}", fullmatch=True))
def test_a_key_in_a_url_is_no_part_of_an_endpoints_identity(word):
    def identity(url):
        return ApiModel("m", ModelConfig(model="openai/m", base_url=url)).identity

    assert identity(f"http://u:{word}@localhost/v1/?key={word}") == identity("http://localhost/v1?key=other")
    assert identity(f"http://localhost/v1?route={word}") != identity("http://localhost/v1?route=ANOTHER")
