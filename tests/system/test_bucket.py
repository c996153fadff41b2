"""DEMUR_HOME in a bucket, on SeaweedFS's S3."""

import json
import os
import socket
import threading

import pytest
from chats import jsonl
from leftovers import files_with
from provider import usual
from seaweed import SECRET
from waiting import free_ports, until, until_async

import demur
from demur.core.errors import BadInput
from demur.store import home as home_module
from demur.store.home import CannotStore, Home
from demur.store.journal import Journal


@pytest.fixture(params=["home", "bucket"])
def store(request):
    request.getfixturevalue(request.param)
    return Home.current()


def test_a_disk_and_a_bucket_behave_alike(store):
    assert (store.read("a/none"), store.sizes("a"), store.read_many([])) == (None, {}, [])
    for name, data in {"a/2": b"old", "a/1": b"", "a/deeper/3": b"x", "ab/4": b"y"}.items():
        store.write(name, data)
    store.write("a/2", b"newer")
    assert list(store.sizes("a").items()) == [("a/1", 0), ("a/2", 5)]
    assert store.read_many(["a/2", "a/1"]) == [b"newer", b""]
    with store.open("a/2") as file:
        assert (file.seek(3), file.read()) == (3, b"er")
    for missing in (lambda: store.open("a/none"), lambda: store.read_many(["a/2", "a/none"])):
        with pytest.raises(FileNotFoundError):
            missing()
    store.delete("a/1", "a/none")
    assert list(store.sizes("a")) == ["a/2"]
    for _ in range(2):
        store.delete_folder("a")
    assert (store.read("a/deeper/3"), store.sizes("a"), store.read("ab/4")) == (None, {}, b"y")


def test_a_journal_is_read_through_another_process_s_merge(store):
    writer, keys = Journal(store, "calls"), [f"{number:016x}" for number in range(33)]
    for key in keys:
        writer.add(key, key)
        writer.flush()
    reader = Journal(store, "calls")
    writer.compact()
    assert len(store.sizes("calls")) == 1
    assert [reader.get(key) for key in keys] == keys


@pytest.mark.usefixtures("bucket", "server")
def test_the_commands_work_on_a_bucket_and_pay_once(run, cli, provider, prompts, tmp_path, home):
    assert cli("runs", "--json").json["runs"] == []
    (first,) = run(prompts=prompts(), snapshot="s").runs
    assert run(prompts=prompts(), snapshot="s").made == 0
    assert run(prompts=prompts(), snapshot="s", grade_parse="paper").made == 0
    assert provider.count() == 12

    assert len(cli("runs", "--json").json["runs"]) == 2
    assert cli("show", first.id[:6], "--json").json["runs"][0]["metrics"] == first.as_json()["metrics"]
    assert cli("export", first.id, "--output", "out.jsonl").status == 0
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [row["prompt"] for row in rows] == [f"q{number}" for number in range(6)]
    for made in (6, 0):
        assert demur.backfill(first.id, judge="openai/new-judge", judge_base_url=provider.url).made == made
    assert (provider.count("m"), provider.count("new-judge")) == (6, 6)
    assert not home.exists()


@pytest.mark.usefixtures("bucket", "server")
def test_two_commands_on_one_snapshot_do_not_both_pay(cli, flags, provider, prompts):
    async def held(_):
        await until_async(lambda: provider.script is not held)

    provider.script = held
    command = ["run", "--prompts", prompts(20), *flags, "--snapshot", "s", "--json"]
    first = cli.start(*command)
    until(provider.count)
    second = cli.start(*command)
    assert "waiting for it" in second.stderr.readline()
    provider.script = lambda _: None
    results = [cli.finish(process).json for process in (first, second)]
    assert [result["calls"]["made"] for result in results] == [40, 0]
    assert results[0]["runs"] == results[1]["runs"]
    assert provider.count() == 40


@pytest.mark.usefixtures("bucket")
@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("DEMUR_HOME", "s3://misspelt/demur", "bucket does not exist"),
        ("AWS_SECRET_ACCESS_KEY", "a-wrong-secret-key", "signature .* AWS credentials"),
        ("AWS_ACCESS_KEY_ID", "a-wrong-key-id", "AWS credentials"),
        ("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:{closed}", "Could not connect.*AWS_ENDPOINT_URL"),
        ("DEMUR_HOME", f"s3://id:{SECRET}@tests/demur", "must be a folder or s3://BUCKET/PREFIX"),
        ("DEMUR_HOME", "s4://tests/demur", "must be a folder or s3://BUCKET/PREFIX"),
    ],
)
def test_a_bucket_out_of_reach_is_one_sentence_with_no_secret(variable, value, said, run, provider, monkeypatch):
    monkeypatch.setenv(variable, value.format(closed=free_ports(1)[0]))
    for operation in (demur.runs, lambda: run("starter")):
        with pytest.raises(BadInput, match=f"^DEMUR_HOME .*{said}") as raised:
            operation()
        assert not any(secret in str(raised.value) for secret in (SECRET, "a-wrong", "\n"))
    assert provider.calls == []


@pytest.mark.usefixtures("bucket")
def test_an_endpoint_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(home_module, "_FIRST_READ_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(BadInput, match="does not answer"):
            Home.current()


@pytest.mark.usefixtures("bucket")
def test_a_store_that_fails_later_is_never_taken_for_an_empty_one(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret-key")
    store = Home(os.environ["DEMUR_HOME"])
    reads = [store.read, store.read_json, store.open, store.sizes, lambda name: store.read_many([name])]
    for use in (*reads, store.delete, lambda name: store.write(name, b"")):
        with pytest.raises(CannotStore):
            use("calls")


def test_delete_beside_a_running_command_and_after_a_kill(store, provider, cli, flags, server):
    provider.script = lambda call: f"On {call.text[-300:]} {usual(call)}" if call.model == "m" else None
    for word in ("IBAN", "KEPT"):
        rows = ({"prompt": f"{word} {number}"} for number in range(600))
        assert cli("run", "--prompts", jsonl(*rows, expected="decline"), *flags, "--snapshot", word.lower()).status == 0
    (kept,) = demur.show("kept").runs
    samples, is_waiting, script = kept.sample_table(), threading.Event(), provider.script

    async def held(call):
        await until_async(is_waiting.is_set)
        return script(call)

    provider.script, calls = held, provider.count()
    running = cli.start("run", "--prompts", "cases.jsonl", *flags, "--limit", 5, "--snapshot", "beside")
    until(lambda: provider.count() > calls)
    deleting = cli.start("delete", "iban", "--yes")
    assert "Waiting for the commands that are running" in deleting.stderr.readline()
    is_waiting.set()
    until(lambda: store.read("deleted.json"))
    deleting.kill()
    deleting.wait()
    assert cli.finish(running).status == 0
    if store.read("deleting/begun.json") or any(run.snapshot == "iban" for run in demur.runs().runs):
        assert cli("delete", "iban", "--yes").status == 0
    assert [(run.snapshot, run.is_intact()) for run in demur.runs().runs] == [("kept", True), ("beside", True)]
    assert (files_with("IBAN"), bool(files_with("KEPT")), kept.sample_table()) == ([], True, samples)
