"""Requirements and critical rows, for people."""

from collections.abc import Sequence
from typing import Final

from demur.analysis.checks import Check
from demur.reporting.page import Alert, Heading, Page

_SHOWN: Final = 20


def check_findings(checks: Sequence[Check]) -> list[str]:
    """A sentence for each check that did not pass, the failed ones first."""
    found = [str(each) for status in ("failed", "inconclusive") for each in checks if each.status == status]
    more = f"{len(found) - _SHOWN:,} more did not pass; --json and --junit give them all."
    return found if len(found) <= _SHOWN else [*found[:_SHOWN], more]


def checks_page(checks: Sequence[Check]) -> Page:
    if not checks:
        return []
    rows = [each.status == "passed" for each in checks if each.kind == "critical row"]
    return [
        Heading("Requirements and critical rows"),
        *(str(each) for each in checks if each.kind == "requirement" and each.status == "passed"),
        *([f"{sum(rows):,} of {len(rows):,} checks of critical rows passed."] if rows else []),
        *map(Alert, check_findings(checks)),
    ]
