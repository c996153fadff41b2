"""`--require-tools`, with which a test that would skip fails, so that CI cannot pass by lacking a tool.

PYTEST_DONT_REWRITE: conftest imports this before pytest registers it.
"""

import pytest

NO_SHARED = "the folder ../shared, with the benchmarks' data, is absent"
NO_ROOT = "mounting a small disk takes root"


def pytest_addoption(parser):
    parser.addoption("--require-tools", action="store_true", help="fail where a missing tool would skip a test")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _checked((yield), collector.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _checked((yield), item.config)


def _checked(report, config):
    if report.skipped and config.getoption("require_tools") and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason not in (NO_SHARED, NO_ROOT):
            report.outcome, report.longrepr = "failed", f"--require-tools allows no skip: {reason}"
    return report
