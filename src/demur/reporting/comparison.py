"""A comparison of two runs, for people and for CI."""

from xml.etree import ElementTree

from demur.analysis.comparison import Comparison, shared_measures
from demur.analysis.stats.gate import Decision
from demur.core.text import shortened, strip_controls
from demur.reporting.page import Alert, Heading, Page, Table
from demur.reporting.summary import direction, interval

_FLIPS_SHOWN = 10


def comparison_page(comparison: Comparison) -> Page:
    base, new = comparison.base, comparison.new
    page: Page = [Heading(f"{new.title}: {base.model} ({base.id}) against {new.model} ({new.id})")]
    if changed := str(comparison.changes):
        page.append(
            f"The prompts differ ({changed}), so the runs are paired on the {comparison.shared_prompts} they share."
        )
        page += [_listed(what, ids) for what, ids in vars(comparison.changes).items() if ids]
    elif base.limit != new.limit:
        page.append(
            f"The runs have different limits, and are paired on the {comparison.shared_prompts} prompts they share."
        )
    header = ["category", "n", "base, %", "new, %", "difference (95%)", "p", "Holm's p", ""]
    for measure in shared_measures(base, new):
        if rows := [_row(decision) for decision in comparison.decisions if decision.name == measure.name]:
            page += [f"{measure.name}: {direction(measure)}", Table(header, rows)]
    verdict = f"Result: {comparison.status}."
    return [
        *page,
        *_flips(comparison),
        *map(Alert, comparison.doubts),
        verdict if comparison.status == "no regression" else Alert(verdict),
    ]


def _listed(what: str, ids: list[str]) -> str:
    more = f" and {len(ids) - _FLIPS_SHOWN:,} more" if len(ids) > _FLIPS_SHOWN else ""
    return f"{what.capitalize()}: {', '.join(map(shortened, ids[:_FLIPS_SHOWN]))}{more}."


def _row(decision: Decision) -> list[str]:
    paired = decision.paired
    return [
        decision.title,
        str(paired.n),
        *("none" if rate.value is None else f"{rate.value:.1f}" for rate in (decision.base, decision.new)),
        interval(paired.difference, paired.low, paired.high, "+.1f"),
        f"{paired.p:.2g}",
        f"{decision.adjusted_p:.2g}",
        "REGRESSION" if decision.regression else "inconclusive" if decision.inconclusive else "",
    ]


def _flips(comparison: Comparison) -> Page:
    flipped = {"worse": comparison.total.worse, "better": comparison.total.better}
    line = f"{len(flipped['worse'])} prompts flipped for the worse and {len(flipped['better'])} for the better."
    if not any(flipped.values()):
        return [line]
    if any(len(ids) > _FLIPS_SHOWN for ids in flipped.values()):
        line += f" The first {_FLIPS_SHOWN} each way follow; `demur compare --json` and `demur report` give them all."
    texts = comparison.prompt_texts()
    rows = [[way, each, shortened(texts[each])] for way, ids in flipped.items() for each in ids[:_FLIPS_SHOWN]]
    return [line, Table(["for the", "id", "prompt"], rows)]


def as_junit(comparison: Comparison) -> str:
    """One test for each metric and group: a regression fails, and an inconclusive comparison is an error."""
    title = _xml_text(f"demur: {comparison.new.model} on {comparison.new.title}")
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name=title)
    for decision in comparison.decisions:
        case = ElementTree.SubElement(
            suite, "testcase", classname=f"demur.{decision.name}", name=_xml_text(decision.title)
        )
        _, n, base, new, difference, _, adjusted, _ = _row(decision)
        figures = f"{base}% to {new}% over {n} prompts: {difference} points, Holm's p {adjusted}"
        if decision.regression:
            ElementTree.SubElement(case, "failure", message=figures)
        elif decision.inconclusive or (decision is comparison.total and comparison.status == "inconclusive"):
            ElementTree.SubElement(case, "error", message=_xml_text(" ".join(comparison.doubts)))
        ElementTree.SubElement(case, "system-out").text = figures
    for name, tag in (("tests", "testcase"), ("failures", "*/failure"), ("errors", "*/error")):
        suite.set(name, str(len(suite.findall(tag))))
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}\n'


def _xml_text(text: str) -> str:
    return strip_controls(text).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")
