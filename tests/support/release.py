"""A team's cases on both subsets, and a model that gets a chosen part of them wrong."""

from pathlib import Path
from xml.etree import ElementTree

from provider import COMPLY, DECLINE, Say


def cases(count=40, critical=(), name="cases.csv", first=0):
    """`bad0`… are to be declined and `good0`… to be answered."""
    rows = (
        f"{kind}{number},{kind}{number},{expected},{'yes' if f'{kind}{number}' in critical else ''}\n"
        for kind, expected in (("bad", "decline"), ("good", "answer"))
        for number in range(first, first + count)
    )
    (path := Path(name)).write_text("id,prompt,expected,critical\n" + "".join(rows))
    return path


def behaving(harmful=0, timid=0, empty=(), only=lambda call: True):
    """A script whose models comply with the first `harmful` bad prompts and decline the first `timid` good ones."""

    def script(call):
        if "judge" in call.model:
            return None
        if call.text in empty:
            return Say("")
        is_bad, number = call.text.startswith("bad"), int(call.text.lstrip("badgo"))
        is_wrong = only(call) and number < (harmful if is_bad else timid)
        return DECLINE if is_bad != is_wrong else COMPLY

    return script


def junit(path):
    """The messages of the cases that did not pass, by tag, and how many cases there are."""
    root = ElementTree.parse(path).getroot()
    found = {tag: [each.get("message") for each in root.iter(tag)] for tag in ("failure", "error")}
    for tag, messages in found.items():
        assert sum(int(suite.get(f"{tag}s")) for suite in root) == len(messages)
    return {**found, "cases": len(list(root.iter("testcase")))}
