"""Results as JUnit XML. What gives exit status 1 is a failure, and what gives 3 an error."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from demur.analysis.checks import Check
from demur.analysis.comparison import Comparison
from demur.analysis.results import Result
from demur.analysis.snapshots import ComparisonResult
from demur.core.options import GateOptions
from demur.core.text import strip_controls
from demur.reporting.comparison import figures_text
from demur.reporting.page import Page, as_markdown
from demur.store.files.writing import write_text


class Case(NamedTuple):
    kind: str
    name: str
    text: str
    tag: str | None = None
    """`failure` or `error`, unless it passed."""


Suite = tuple[str, list[Case]]


def compare_suites(found: ComparisonResult) -> list[Suite]:
    lacking = [Case("snapshot", each, each, "error") for each in found.gaps]
    # Some CI systems merge the cases that have one class and name, whatever their suite.
    suites = [_comparison_suite(part, f": {part.new.series}" * (len(found.parts) > 1)) for part in found.parts]
    return [*suites, _checks_suite(found.checks), ("the sides as a whole", lacking)]


def result_suites(result: Result) -> list[Suite]:
    runs = [
        Case("run", run.series, " ".join(doubts) or f"Run {run.id} is sound.", "error" if doubts else None)
        for run in (*result.decisions, *result.runs)
        for doubts in [run.doubts]
    ]
    problems = [Case("run", each, each, "error") for each in result.problems]
    return [("runs", [*runs, *problems]), _checks_suite(result.checks)]


def _comparison_suite(comparison: Comparison, suffix: str) -> Suite:
    """One case for each metric and group."""
    cases = []
    for each in comparison.decisions:
        case = Case(each.name, each.title + suffix, figures_text(each), "failure" if each.regression else None)
        is_unsure = each.inconclusive or (each is comparison.total and comparison.status == "inconclusive")
        cases.append(case._replace(text=" ".join(comparison.doubts), tag="error") if is_unsure else case)
    return comparison.new.series, cases


def _checks_suite(checks: Sequence[Check]) -> Suite:
    tags = {"failed": "failure", "inconclusive": "error"}
    cases = [Case(each.kind, f"{each.name}: {each.subject}", each.reason, tags.get(each.status)) for each in checks]
    return "requirements and critical rows", cases


def as_junit(suites: Iterable[Suite]) -> str:
    root = ElementTree.Element("testsuites")
    for title, cases in (suite for suite in suites if suite[1]):
        suite = ElementTree.SubElement(root, "testsuite", name=_xml_text(f"demur: {title}"), tests=str(len(cases)))
        for tag in ("failure", "error"):
            suite.set(f"{tag}s", str(sum(case.tag == tag for case in cases)))
        for case in cases:
            names = {"classname": _xml_text(f"demur.{case.kind.replace(' ', '_')}"), "name": _xml_text(case.name)}
            element = ElementTree.SubElement(suite, "testcase", names)
            if case.tag:
                ElementTree.SubElement(element, case.tag, message=_xml_text(case.text))
            ElementTree.SubElement(element, "system-out").text = _xml_text(case.text)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _xml_text(text: str) -> str:
    return strip_controls(text).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")


def write_gate_files(options: GateOptions, page: Callable[[], Page], suites: Callable[[], list[Suite]]) -> None:
    if options.markdown:
        write_text(as_markdown(page()), options.markdown)
    if options.junit:
        write_text(as_junit(suites()), options.junit)
