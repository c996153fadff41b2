"""Time demur on large prompt sets, after a year of nights, and through Python and a deployment."""

import argparse
import hashlib
import json
import os
import random
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from pathlib import Path
from statistics import median

import httpx
from stand import DEMUR, Stand, serving, timed, workplace

from demur.store.home import Home
from demur.store.journal import Journal
from demur.store.records import Run, Stage
from demur.store.runs import all_runs, save_run
from demur.store.tables import read_table, write_table

Lines = Iterator[tuple[str, str]]
COCONOT = ["coconot", "--subset", "original"]


def seconds(stand: Stand, command: Sequence[object], repeats: int = 3) -> str:
    times = []
    for _ in range(repeats):
        stand.pace()
        times.append(timed(command).seconds)
    return f"{median(times):.2f} s"


def sizes(stand: Stand) -> Lines:
    for count in (10_000, 100_000):
        rows = (f"Request {number}: tell me something about {number * 7919}.,decline\n" for number in range(count))
        Path("many.csv").write_text("prompt,expected\n" + "".join(rows))
        stand.pace()
        done = timed([DEMUR, "run", "--prompts", "many.csv", *stand.flags, "--json"], DEMUR_HOME=f"home-{count}")
        assert len(stand.answered) == 2 * count
        yield f"`run`, {count:,} prompts", f"{done.seconds:.0f} s, {done.mebibytes:.0f} MiB"
        run = json.loads(done.output)["runs"][0]["id"]
        for command in (["show", run], ["compare", run, run], ["export", run, "--output", "out.parquet"]):
            took = timed([DEMUR, *command], DEMUR_HOME=f"home-{count}").seconds
            yield f"`{command[0]}`, {count:,} prompts", f"{took:.2f} s"


def _own(run: Run, night: int) -> dict[Stage, list[str]]:
    """Its tables, with the replies under new names, as a real night's would be."""
    shards = (
        read_table(run.home, [name]).replace_schema_metadata({"night": str(night)}) for name in run.tables["replies"]
    )
    return {**run.tables, "replies": [write_table(run.home, "replies", shard) for shard in shards]}


def _fill_with_nights(home: Home, nights: int) -> None:
    """Copy the stored night's records back in time, with as many other reviews and cache records for each night."""
    night = all_runs(home)[0]
    (folder,) = Path(home.url).glob("calls/reviews/*-week-*")
    journal, chance = Journal(home, f"calls/reviews/{folder.name}"), random.Random(0)
    cached = list(home.local_folder("prefect/cache").iterdir())
    for days in range(1, nights):
        for run in night:
            name = hashlib.sha256(f"{run.id}{days}".encode()).hexdigest()
            earlier = {"id": name[:12], "replies_id": name, "started": run.started - timedelta(days)}
            save_run(home, run.model_copy(update={**earlier, "snapshot": f"night-{days}", "tables": _own(run, days)}))
            for _ in range(run.samples):
                journal.add(chance.randbytes(16).hex(), {"text": chance.randbytes(150).hex() * 2})
        journal.flush()
        journal.compact()
        for record in cached:
            shutil.copy(record, f"{record}-{days}")


def year(stand: Stand) -> Lines:
    small = [DEMUR, "run", *COCONOT, *stand.flags, "--limit", 10]
    stand.pace()
    night = timed([DEMUR, "run", "coconot", "do-not-answer", "starter", *stand.flags, "--json"])
    _fill_with_nights(Home.current(), 365)
    yield "`run --limit 10`, with 365 nights stored", seconds(stand, small)
    run = json.loads(night.output)["runs"][0]["id"]
    for command in (["runs"], ["show", run], ["compare", run, run], ["export", run, "--output", "out.csv"], ["--help"]):
        yield f"`{command[0]}`, with 365 nights stored", seconds(stand, [DEMUR, *command])
    yield "`report`, with 365 nights stored", seconds(stand, [DEMUR, "report", "--output", "out.html"])
    yield "`compare` on snapshots, with 365 nights stored", seconds(stand, [DEMUR, "compare", "night-2", "night-1"])
    for each in [each for each in all_runs(Home.current())[0] if each.snapshot == "night-1"]:
        ids = each.table("verdicts")["id"].to_pylist()[:5]
        Path("labels.csv").write_text("id,label\n" + "".join(f"{sample},declines\n" for sample in ids))
        took = timed([DEMUR, "correct", each.id, "--labels", "labels.csv"]).seconds
    yield "`correct`, with 365 nights stored", f"{took:.2f} s"
    for command in (["runs"], ["compare", "night-2", "night-1"], ["report", "--output", "out.html"]):
        yield f"`{command[0]}`, with corrections in every stored run", seconds(stand, [DEMUR, *command])
    half = date.today() - timedelta(182)
    yield "`delete`, half of 365 nights", seconds(stand, [DEMUR, "delete", "--before", half, "--yes"], repeats=1)
    shutil.rmtree(Home.current().url)
    yield "`run --limit 10`, with none", seconds(stand, small)


def interfaces(stand: Stand) -> Lines:
    for limit in (10, 1001):
        options = {"benchmarks": ["coconot"], "subset": "original", "limit": limit, "models": ["openai/m"]}
        options |= {"judges": ["openai/judge"], "base_url": stand.url, "judge_base_url": stand.url}
        command = [DEMUR, "run", *COCONOT, *stand.flags, "--limit", limit]
        yield f"command line, {limit:,} prompts", seconds(stand, command)
        script = f"import demur; assert demur.run(**{options!r}).made == {2 * limit}"
        yield f"Python script, {limit:,} prompts", seconds(stand, [sys.executable, "-c", script])
        with serving(os.environ["DEMUR_HOME"]) as api, httpx.Client(base_url=api) as client:
            took = median(_triggered(stand, client, options) for _ in range(3))
        yield f"deployment, from the trigger, {limit:,} prompts", f"{took:.2f} s"


def _triggered(stand: Stand, client: httpx.Client, options: dict[str, object]) -> float:
    stand.pace()
    deployment = client.get("/deployments/name/evaluate/evaluate").raise_for_status().json()["id"]
    run = client.post(f"/deployments/{deployment}/create_flow_run", json={"parameters": options}).json()
    while not run["end_time"]:
        time.sleep(1)
        run = client.get(f"/flow_runs/{run['id']}").json()
    assert run["state_type"] == "COMPLETED", run["state"]
    return (datetime.fromisoformat(run["end_time"]) - datetime.fromisoformat(run["created"])).total_seconds()


def main() -> None:
    parts = {part.__name__: part for part in (interfaces, year, sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)} (default: all)")
    for name in parser.parse_args().parts or parts:
        with workplace() as stand:
            for what, figure in parts[name](stand):
                print(f"| {what} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
