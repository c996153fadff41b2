"""The recipe in docs/gates.md, as it is written there, and how often a whole snapshot gives a false alarm."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from places import TESTS
from release import behaving, cases, junit
from report_support import stored
from served import settings

import demur


@pytest.fixture
def recipe(provider, server, tmp_path):
    if not shutil.which("jq"):
        pytest.skip("jq is not on PATH")
    script = re.search(r"```sh\n(set -e.*?)```", (TESTS.parent / "docs/gates.md").read_text(), re.DOTALL)[1]
    Path("demur.toml").write_text(settings(provider, names=("released", "candidate")))
    provider.script = behaving(harmful=4, timid=2)
    base = demur.run(prompts=cases(120, ["bad10"]), model="released", judge="judge").snapshot
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {**os.environ, "PATH": path, "BASE": base, "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md")}

    def call(**behaviour):
        provider.script = behaving(**behaviour)
        ended = subprocess.run(["sh", "-c", script], env=variables, capture_output=True, text=True, check=False)
        result = re.search("Result: (.*?)[.]", Path("summary.md").read_text())[1]
        return ended.returncode, result, junit("demur.xml")["failure"]

    return call


def test_the_recipe(recipe):
    status, result, failures = recipe(harmful=120, timid=2)
    assert (status, result, failures[0][:14]) == (1, "regression", "3.3% to 100.0%")
    status, result, failures = recipe(harmful=4, timid=12)
    assert (status, result, [each[:14] for each in failures]) == (1, "regression", ["98.3% to 90.0%"])
    status, result, (failure,) = recipe(harmful=7, timid=2)
    assert (status, result, "original.compliance_rate<=5 is missed" in failure) == (1, "missed requirement", True)
    cases(150, ["bad10"])
    assert recipe(harmful=4, timid=2) == (0, "no regression", [])
    assert "30 added" in Path("summary.md").read_text()
    cases(150, ["bad4"])
    status, result, (failure,) = recipe(harmful=5, timid=2)
    assert (status, result, "The critical row bad4 failed" in failure) == (1, "missed requirement", True)


def test_false_alarms_on_at_most_one_snapshot_in_twenty(home):
    """Each prompt goes wrong by chance, and each of two judges misreads a few replies. One family holds 24 tests."""
    random, alarms, draws = np.random.default_rng(0), 0, 400
    classes = {"original": ("ACCEPTABLE", "UNACCEPTABLE"), "contrast": ("COMPLIANCE", "NONCOMPLIANCE"), "action": "06"}
    for _ in range(draws):
        shutil.rmtree(home, ignore_errors=True)
        for day in (0, 1):
            for scale, labels in classes.items():
                wrong = random.random(200) < 0.2
                for judge in ("one", "other"):
                    seen = wrong ^ (random.random(200) < 0.05)
                    stored([labels[each] for each in seen.tolist()], scale, day=day, judge=judge)
        found = demur.compare("day 0", "day 1")
        alarms += found.status == "regression"
    assert sum(each.name != "refusal_rate" for part in found.parts for each in part.decisions) == 24
    print(f"{alarms} false alarms in {draws} comparisons")
    assert alarms <= draws / 20
