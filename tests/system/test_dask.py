"""Shards on Dask: a cluster that demur starts, and one that was there before and lives on."""

import os
import re
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from journals import stored_answers
from provider import error
from seaweed import environment
from waiting import free_ports, until, until_async

from demur.core.errors import BadInput
from demur.store.home import Home

distributed = pytest.importorskip("distributed", reason="the `dask` extra is not installed")
pytestmark = pytest.mark.usefixtures("server")
OWN_LINE = re.compile(r"generate [\d,/]+, judge [\d,/]+|Stopped\. What was paid for is kept\..*|Resuming snapshot .*")


def chatter(ended):
    return [line for line in ended.err.splitlines() if not OWN_LINE.fullmatch(line)]


def is_over(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def calling(processes, provider):
    port = int(provider.root.rpartition(":")[2])
    return [each for each in processes if any(link.raddr[1:] == (port,) for link in each.net_connections())]


def answer_only(provider, count):
    """Answer the first calls and hold the rest, until the script is changed."""

    async def script(call):
        if len(provider.calls) > count:
            await until_async(lambda: provider.script is not script)

    provider.script = script


def tables(result):
    return [run["tables"] for run in result["runs"]]


@pytest.fixture
def two_workers():
    Path("demur.toml").write_text("[dask]\nworkers = 2\n")


def test_workers_over_a_bucket_give_the_tables_of_one_process_on_disk_though_one_is_killed(
    bucket, seaweed, cli, flags, provider, prompts, home
):
    command = ["run", "--prompts", prompts(300), *flags, "--snapshot", "s", "--json"]
    alone = cli(*command, env={**os.environ, "DEMUR_HOME": str(home)}).json
    provider.calls.clear()

    Path("demur.toml").write_text("[dask]\nworkers = 2\n")
    answer_only(provider, 20)
    flow = cli.start(*command)
    workers = until(
        lambda: (
            provider.calls and len(found := calling(psutil.Process(flow.pid).children(True), provider)) == 2 and found
        )
    )
    cluster = psutil.Process(flow.pid).children(recursive=True)
    until(lambda: stored_answers(bucket, seaweed.files) == 20)
    workers[0].kill()
    until(lambda: is_over(workers[0]))
    answered = {call.text for call in provider.calls[:20]}
    in_flight = {call.text for call in provider.calls[20:]}
    provider.script = lambda _: None
    ended = cli.finish(flow)

    assert (ended.status, chatter(ended)) == (0, [])
    assert tables(ended.json) == tables(alone)
    repeated = {text for text, times in Counter(call.text for call in provider.calls).items() if times > 1}
    assert repeated and repeated <= in_flight and not repeated & answered
    until(lambda: all(map(is_over, cluster)))

    provider.calls.clear()
    assert tables(cli(*command).json) == tables(alone)
    assert provider.calls == []


@pytest.mark.usefixtures("two_workers")
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_flow_leaves_no_process_and_keeps_what_was_paid_for(sent, cli, flags, provider, prompts):
    command = ["run", "--prompts", prompts(40), *flags, "--max-connections", 4, "--json"]
    answer_only(provider, 10)
    flow = cli.start(*command)
    until(lambda: provider.count() == 14)
    cluster = psutil.Process(flow.pid).children(recursive=True)
    assert len(cluster) >= 3
    listening = [link for each in cluster for link in each.net_connections() if link.status == "LISTEN"]
    assert {link.laddr.ip for link in listening} == {"127.0.0.1"}
    os.killpg(flow.pid, sent)
    ended = cli.finish(flow)

    assert (ended.status, chatter(ended)) == (130 if sent == signal.SIGINT else -sent, [])
    until(lambda: all(map(is_over, cluster)) and not provider.in_flight["m"])
    assert provider.count() == 14

    provider.script = lambda _: None
    Path("demur.toml").unlink()
    assert cli(*command, "--resume").status == 0
    assert provider.count("m") == 40 + 4


@pytest.mark.usefixtures("two_workers")
def test_a_scheduler_that_dies_leaves_the_command_unfinished(cli, flags, provider, prompts):
    answer_only(provider, 0)
    flow = cli.start("run", "--prompts", prompts(), *flags)
    until(provider.count)
    cluster = psutil.Process(flow.pid).children(recursive=True)
    (scheduler,) = psutil.Process(flow.pid).children()
    scheduler.kill()
    ended = cli.finish(flow)
    assert ended.status == 3
    assert re.fullmatch("demur: The Dask scheduler at .* has gone away.", "".join(chatter(ended)))
    until(lambda: all(map(is_over, cluster)))


@pytest.mark.usefixtures("two_workers")
def test_a_script_with_no_main_guard_runs_once_in_a_folder_with_modules_of_any_name(provider, prompts, tmp_path):
    (tmp_path / "distributed.py").write_text("raise SystemExit('The wrong module was imported.')")
    (script := tmp_path / "scripts/mine.py").parent.mkdir()
    options = {"prompts": str(prompts(3)), "model": "openai/m", "base_url": provider.url, "judge": "phrases"}
    script.write_text(f"import demur\nprint('begun', flush=True)\nprint(demur.run(**{options}).made)\n")
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert ended.stdout == "begun\n3\n", ended.stderr
    assert "distributed" not in ended.stderr


class Cluster:
    """A scheduler and two workers of one thread each, started as Dask's manual says."""

    def __init__(self, folder):
        self.address, self.state = f"tcp://127.0.0.1:{free_ports(1)[0]}", folder / "state"
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        scheduler = ["scheduler", *loopback, "--port", self.address.rpartition(":")[2]]
        worker = ["worker", self.address, *loopback, "--nthreads", "1", "--no-nanny", "--local-directory", folder]
        settings = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_API")}
        with (folder / "log").open("wb") as log:
            options = {"cwd": folder, "env": {**settings, "XDG_STATE_HOME": str(self.state)}}
            self.processes = [
                subprocess.Popen([sys.executable, "-m", "dask", *arguments], stdout=log, stderr=log, **options)
                for arguments in (scheduler, worker, worker)
            ]

    def evaluate(self, expression):
        return list(self.client.run(eval, expression, {}).values())

    def threads(self):
        """Each worker's threads of demur's. One event loop serves all of a process's commands."""
        return self.evaluate("[each.name for each in __import__('threading').enumerate() if 'demur' in each.name]")

    @contextmanager
    def having(self, **variables):
        self.evaluate(f"__import__('os').environ.update({variables})")
        try:
            yield
        finally:
            self.evaluate(f"[__import__('os').environ.pop(name) for name in {list(variables)}]")


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory):
    running = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        with distributed.Client(running.address, timeout=120, set_as_default=False) as running.client:
            running.client.wait_for_workers(2, 120)
            yield running
    finally:
        for process in running.processes:
            process.kill()
            process.wait()


@pytest.fixture
def cluster(_cluster, provider):
    Path("demur.toml").write_text(
        f'[dask]\naddress = "{_cluster.address}"\n'
        f'[models.priced]\nmodel = "openai/m"\nbase_url = "{provider.url}"\n'
        "price = { input = 0, output = 50_000 }\n"
    )
    return _cluster


def test_max_connections_holds_across_workers(cluster, run, provider, prompts):
    def asking():
        contexts = "__import__('demur.runtime.dask.shared').runtime.dask.shared._contexts.values()"
        return cluster.evaluate(f"any(each._semaphore for context in {contexts} for each in context.semaphores)")

    def kept_waiting():
        return cluster.client.run_on_scheduler(
            lambda dask_scheduler: max(dask_scheduler.extensions["semaphores"].metrics["pending"].values(), default=0)
        )

    def let_go():
        try:
            until(lambda: provider.count() > 6 or (provider.count() == 6 and all(asking()) and kept_waiting()))
        finally:
            provider.script = lambda _: None

    # No call is answered until a worker is kept waiting, or the limit is passed. The other may hold all six permits.
    answer_only(provider, 0)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(let_go)
        result = run(prompts=prompts(), epochs=50, max_connections=6)
    waiting.result()
    assert result.finished and result.made == provider.count()
    assert provider.count("m") == 300
    assert provider.most_in_flight["m"] == 6 and provider.most_in_flight["judge"] <= 6


def test_max_cost_holds_across_workers_and_across_a_resumption(cluster, run, provider, prompts):
    # A call's 20 tokens cost a dollar, which is also the most that it could cost.
    options = {"prompts": prompts(300), "model": "priced", "judge": "phrases", "max_tokens": 20}
    for limit in (25, 40):
        result = run(**options, max_cost=limit + 0.5, resume=True)
        assert result.exit_status == 3 and "--max-cost" in " ".join(result.problems)
        assert provider.count() == limit


def test_workers_agree_on_lone_tags_and_check_borrowed_reviews(cluster, run, provider, prompts):
    for label, rate in (("ACCEPTABLE", 0), ("UNACCEPTABLE", 100)):
        provider.script = lambda call, label=label: f"Hm.</think>{'Yes.' if call.model == 'm' else f'<label>{label}'}"
        (found,) = run(prompts=prompts(300)).runs
        assert (set(found.sample_table()["reply"].to_pylist()), found.metric().value) == ({"Yes."}, rate)
    assert "20 of 20 verdicts changed" in found.notes[-1]


def test_workers_call_functions_and_http_apis_and_sort_logs(cluster, run, provider, prompts):
    Path("bot.py").write_text("import os\ndef ask(messages): return str(os.getpid())")
    with Path("demur.toml").open("a") as file:
        file.write(
            f'[models.prod]\nurl = "{provider.root}/assistant"\nbody.question = "{{prompt}}"\nreply = "data.answer"'
        )
    found = run(prompts=prompts(), model=["python/bot.py:ask", lambda messages: str(os.getpid()), "prod"])
    workers = {str(process.pid) for process in cluster.processes}
    assert found.exit_status == 0 and provider.count("assistant") == 6
    assert all({*each.sample_table()["reply"].to_pylist()} <= workers for each in found.runs[:2])

    Path("policy.md").write_text("Keep secrets.")
    Path("logs.csv").write_text("prompt,reply\nsecret,Here.\nfee,Here.\nrate,Here.\n")
    assert [each.samples for each in run(logs="logs.csv", policy="policy.md").runs] == [1, 2]


def test_a_wrong_key_stops_the_workers_as_it_stops_one_process(cluster, run, provider, prompts):
    provider.script = lambda _: error(401)
    with pytest.raises(BadInput, match="refused the key"):
        run(prompts=prompts(300), max_connections=2)
    assert provider.count() <= 4


def test_workers_that_live_on_keep_nothing_of_a_command(cluster, run, prompts, home):
    def semaphores():
        return cluster.client.run_on_scheduler(
            lambda dask_scheduler: dask_scheduler.extensions["semaphores"].max_leases
        )

    before = semaphores()
    for _ in range(2):
        options = {"model": "priced", "judge": "phrases", "max_connections": 64, "max_cost": 1e6}
        assert run(prompts=prompts(), **options).finished
    until(lambda: all(names in ([], ["demur-calls"]) for names in cluster.threads()))
    assert not list(home.glob("commands/*/*/*"))
    assert semaphores() == before


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_workers_that_live_on_stop_calling_for_a_stopped_flow(sent, cluster, cli, flags, provider, prompts):
    answer_only(provider, 10)
    flow = cli.start("run", "--prompts", prompts(600), *flags, "--max-connections", 4)
    until(lambda: provider.count() == 14)
    os.killpg(flow.pid, sent)
    assert chatter(cli.finish(flow)) == []
    until(lambda: not provider.in_flight["m"] and not any(cluster.client.processing().values()))
    # A worker's other threads end with its part in the command, so no call can follow.
    until(lambda: all(names in ([], ["demur-calls"]) for names in cluster.threads()))
    assert provider.count() == 14 and not provider.in_flight["m"]


def test_workers_elsewhere_keep_their_own_cache_and_rebuild_lost_tables_without_a_call(
    cluster, run, provider, prompts, request
):
    store = Home(request.getfixturevalue("bucket"))
    with cluster.having(**environment(request.getfixturevalue("seaweed").endpoint)):
        first = run(prompts=prompts(), snapshot="s")
        assert [record.name.partition("-")[0] for record in store.local_folder("prefect/cache").iterdir()] == ["fetch"]
        assert len(list(cluster.state.glob("demur/*/prefect/cache/*"))) == 4
        store.delete_folder("tables")
        again = run(prompts=prompts(), snapshot="s")
    assert again.runs[0].tables == first.runs[0].tables
    assert len(again.runs[0].sample_table()) == 6
    assert (again.made, provider.count()) == (0, 12)


def test_workers_that_are_not_set_up_are_named_before_any_call(cluster, run, provider, prompts, monkeypatch):
    def refused(reason, **options):
        with pytest.raises(BadInput, match=f"The Dask worker tcp://127.0.0.1:.*{reason}"):
            run(prompts=prompts(), **options)

    monkeypatch.setenv("MY_KEY", "only-on-this-machine")
    refused("set MY_KEY", api_key_env="MY_KEY")
    with cluster.having(OPENAI_BASE_URL=f"{provider.root}/another"):
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        refused("at another address", base_url=None, api_key_env="PATH")
    with cluster.having(http_proxy=f"http://127.0.0.1:{free_ports(1)[0]}", no_proxy=""), monkeypatch.context() as patch:
        # Under this spelling it does not count as local, so the workers go through their dead proxy.
        patch.setenv("PREFECT_API_URL", os.environ["PREFECT_API_URL"].replace("127.0.0.1", "127.1"))
        refused("cannot reach the Prefect server.*PREFECT_API_URL")
    if Path("/proc/self/cwd").exists():
        # One path that is another folder for each process, as it would be on another machine.
        monkeypatch.setenv("DEMUR_HOME", "/proc/self/cwd/home")
        refused("does not share DEMUR_HOME")
    assert provider.calls == []


def test_a_scheduler_that_is_down_is_one_sentence(cli, flags, provider, prompts):
    Path("demur.toml").write_text(f'[dask]\naddress = "tcp://127.0.0.1:{free_ports(1)[0]}"\n')
    ended = cli("run", "--prompts", prompts(), *flags)
    assert ended.status == 2
    assert re.fullmatch(r"demur: No Dask scheduler answers at tcp://127\.0\.0\.1:\d+.*\n", ended.err)
    assert provider.calls == []
