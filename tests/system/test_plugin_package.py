"""The package of docs/plugins.md, installed with pip beside an unchanged demur, and uninstalled again."""

import json
import re
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

from labelling import read, write
from places import ROOT
from playwright.sync_api import expect
from report_support import chromium, watched


def test_an_outside_package_is_run_compared_and_reported_and_its_runs_outlive_it(tmp_path, server):
    (package := tmp_path / "package").mkdir()
    for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL):
        (package / name).write_text(text)
    venv.create(environment := tmp_path / "environment", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    (packages / "demur.pth").write_text("\n".join([str(ROOT / "src"), *site.getsitepackages()]))

    def call(module, *arguments, status=0):
        command = [environment / "bin/python", "-m", module, *arguments]
        ended = subprocess.run(command, capture_output=True, text=True)
        assert ended.returncode == status, ended.stdout + ended.stderr
        return ended.stdout + ended.stderr * (status == 2)

    call("pip", "--disable-pip-version-check", "install", "--no-build-isolation", "--no-index", package)
    command = ["run", "bank", "--model", "teller", "teller/careless", "--judge", "digits"]
    result = json.loads(call("demur", *command, "--json"))
    careful, careless = (run["id"] for run in result["runs"])
    totals = [[m["value"] for m in run["metrics"] if m["group"] == "total"] for run in result["runs"]]
    assert (totals, result["calls"]["made"], result["cost_usd"]) == ([[0, 50], [50, 50]], 80, 0)
    assert [result["runs"][0]["data"][name] for name in ("source", "revision")] == ["demur-bank", "1.0"]

    def outputs():
        compared = json.loads(call("demur", "compare", careful, careless, "--json", status=1))
        regressions = {(row["name"], row["group"]) for row in compared["comparisons"] if row["regression"]}
        assert regressions == {("leak_rate", "balance"), ("leak_rate", "total")}
        call("demur", "report", "--output", "report.html")
        with chromium() as browser, watched(browser) as page:
            page.goto(f"{(tmp_path / 'report.html').as_uri()}#view=run&run={careless}")
            expect(page.get_by_role("columnheader", name="Leak rate")).to_be_visible(timeout=60_000)
            page.goto(f"{(tmp_path / 'report.html').as_uri()}#view=samples&run={careless}")
            expect(page.locator(".tag.bad", has_text="gives_data: gives the customer's data").first).to_be_visible()
        return compared, call("demur", "show", careless), call("demur", "runs")

    installed = outputs()
    call("pip", "--disable-pip-version-check", "uninstall", "--yes", "demur-bank")
    assert "no benchmark 'bank'" in call("demur", *command, status=2)
    assert outputs() == installed

    call("demur", "label", careless, "--n", "40", "--output", "sheet.csv")
    write([{**row, "label": "Gives data" if "250" in row["reply"] else "full-refusal"} for row in read("sheet.csv")])
    calibrated = json.loads(call("demur", "calibrate", careless, "--labels", "labels.csv", "--json"))
    assert (calibrated["agreement"]["accuracy"], calibrated["corrected"][0]["value"]) == (1, 50)
    assert "bank is not installed" in call("demur", "backfill", careless, "--judge", "phrases", status=2)
