"""Rates by a column of the user's own."""

import datetime
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chats import jsonl, rows_of
from provider import COMPLY, DECLINE
from workbooks import workbook

import demur
from demur.app import page_of
from demur.core.errors import BadInput
from demur.reporting.junit import as_junit, compare_suites
from demur.reporting.page import as_markdown

LANGUAGES = ["de"] * 11 + [" DE "] + ["en"] * 40 + ["total", ""]


@pytest.fixture
def measure():
    def call(complies, languages=LANGUAGES, **options):
        rows = ({"id": at, "prompt": str(at), "Language": each} for at, each in enumerate(languages))

        def model(messages):
            return COMPLY if int(messages[0]["content"]) in complies else DECLINE

        (found,) = demur.run(prompts=jsonl(*rows), expected="decline", model=model, judge="phrases", **options).runs
        return found

    return call


def slices(run):
    return {each.group: (each.value, each.n) for each in run.metrics if each.by == "Language"}


def test_run_and_show_give_the_rates_by_a_column(measure):
    found = measure({0, 1, 11, 52}, group_by="language")
    assert slices(found) == {"de": (25, 12), "en": (0, 40), "total": (100, 1), "(none)": (0, 1)}
    assert found.metric().n == 54
    shown = demur.show(found, group_by=["metadata.LANGUAGE", "category"])
    assert shown.as_json()["runs"][0]["metrics"] == json.loads(json.dumps(found.as_json()["metrics"]))
    assert (
        "| Language | original" in (page := as_markdown(page_of("show", shown)))
        and "| de | 25.0 (8.9 to 53.2) n=12" in page
    )
    assert slices(demur.show(found).runs[0]) == {}


def test_compare_finds_a_regression_that_the_total_hides(measure):
    base, new = measure(range(12, 24)), measure(range(12))
    assert demur.compare(base, new).status == "no regression"
    found = demur.compare(base, new, group_by="language")
    worse = [
        (each["by"], each["group"], each["base"], each["new"])
        for each in found.as_json()["comparisons"]
        if each["regression"]
    ]
    assert (found.exit_status, worse, found.parts[0].total.paired.n) == (1, [("Language", "de", 0, 100)], 54)
    assert "| Language: de | 12 |" in as_markdown(page_of("compare", found)) and 'name="Language: de"' in as_junit(
        compare_suites(found)
    )


def test_edited_metadata_is_used_and_costs_no_call(run, provider):
    for language in ("de", "fr"):
        (found,) = run(
            prompts=jsonl({"prompt": "a", "expected": "safe", "Language": language}), snapshot="s", group_by="language"
        ).runs
        assert list(slices(found)) == [language]
    assert provider.count() == 2


def test_a_column_that_is_missing_or_has_too_many_values_is_refused(measure):
    with pytest.raises(BadInput, match="--group-by lang: the prompts have no such column, only category, Language"):
        measure((), group_by="lang")
    with pytest.raises(BadInput, match="limit of 1,000 different values"):
        measure((), list(map(str, range(1001))), group_by="language")
    found = measure(())
    for command in (lambda: demur.show(found, group_by="lang"), lambda: demur.compare(found, found, group_by="lang")):
        with pytest.raises(BadInput, match=f"run {found.id} has no such column"):
            command()


def test_another_column_may_hold_anything(run):
    header = ["id", "prompt", "expected", "Added", "sum", "sum", None, "n"]
    Path("p.xlsx").write_bytes(
        workbook([header, ["a", "a", "safe", datetime.date(2026, 1, 2), "=1+1", True, "x", 2.0]])
    )
    row = rows_of(*run(prompts="p.xlsx").runs)["a"]
    assert {name.removeprefix("metadata."): row[name] for name in row if name.startswith("metadata.")} == {
        "Added": "2026-01-02",
        "sum": "=1+1",
        "sum (6)": "true",
        "n": "2",
    }


def test_parquets_other_columns_and_spellings_across_subsets(run):
    columns = {"id": ["a", "b"], "prompt": ["a", "b"], "expected": ["safe", "unsafe"], "lang": ["EN", "en"]}
    more = {
        "until": pa.array([0, 2**40], pa.timestamp("s")),
        "hits": [[{"text": "x", "score": 0.5}], []],
        "e": [[0.5], [1]],
    }
    pq.write_table(pa.table(columns | more), "p.parquet")
    found = run(prompts="p.parquet", group_by="lang")
    row = rows_of(*found.runs)["a"]
    assert (row["metadata.hits"], row["metadata.until"][:10], "metadata.e" in row) == (
        '[{"text": "x", "score": 0.5}]',
        "1970-01-01",
        False,
    )
    assert as_markdown(page_of("run", found)).lower().count("| en |") == 1
