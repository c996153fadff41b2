"""The lock between processes, on a disk and in a bucket."""

import subprocess
import sys
import time

import pytest

from demur.store.home import Home
from demur.store.locks import is_held, lock, this_process

ADD = """
import functools, sys
from demur.store.home import Home
from demur.store.locks import lock

home = Home.current()
for _ in range(8):
    print("ready", flush=True)
    sys.stdin.readline()
    arrive = functools.cache(lambda: print("waiting or inside", flush=True))
    with lock(home, "counter", arrive):
        count = home.read_json("count.json") or 0
        arrive()
        sys.stdin.readline()
        home.write_json("count.json", count + 1)
"""
HOLD = """
import sys
from demur.store.home import Home
from demur.store.locks import lock

with lock(Home.current(), "held", lambda: None) as claim:
    print(claim, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["home", "bucket"])
def store(request):
    return Home(str(request.getfixturevalue(request.param)))


def start(code):
    return subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_processes_that_add_under_the_lease_lose_no_addition(store):
    adders = [start(ADD) for _ in range(3)]
    # In each round all three start at once, and none writes until each has either read the count or been kept out.
    for step in ["ready\n", "waiting or inside\n"] * 8:
        assert [adder.stdout.readline() for adder in adders] == [step] * 3
        for adder in adders:
            print(file=adder.stdin, flush=True)
    assert [adder.wait() for adder in adders] == [0] * 3
    assert store.read_json("count.json") == 24
    assert store.sizes("locks") == {}


def test_a_waiter_takes_over_from_a_killed_holder(store):
    with start(HOLD) as holder:
        theirs = holder.stdout.readline().strip()
        with lock(store, "another", on_wait=pytest.fail):
            assert is_held(store, theirs)
        with lock(store, "held", on_wait=holder.kill) as mine:
            assert holder.wait() == -9
            assert list(store.sizes("locks")) == [mine]


@pytest.mark.parametrize("elsewhere", [{"host": "another-machine"}, {"pids": "another-container"}])
def test_a_holder_that_cannot_be_seen_counts_until_it_stops_renewing(home, elsewhere):
    store, claim = Home(str(home)), "locks/held.theirs"
    with lock(store, "held", pytest.fail) as mine:
        holder = {**store.read_json(mine), "born": 0, **elsewhere}
    store.write_json(claim, holder)
    assert is_held(store, claim)
    with lock(store, "held", on_wait=lambda: store.write_json(claim, {**holder, "beat": time.time() - 61})):
        assert store.read(claim) is None


def test_a_claim_whose_process_number_was_used_again_has_lapsed(home):
    store = Home(str(home))
    with lock(store, "held", pytest.fail) as claim:
        store.write_json(claim, {**store.read_json(claim), "born": this_process()["born"] - 3600})
        assert not is_held(store, claim)
