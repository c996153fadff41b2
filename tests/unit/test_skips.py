"""Under `--require-tools`, as in CI, a missing tool fails the tests."""

import pytest

TESTS = """
import pytest
from skips import NO_ROOT, NO_SHARED

@pytest.fixture(scope="session")
def tool():
    pytest.skip("no tool")

def test_fixture(tool): ...
def test_body(): pytest.importorskip("absent_package")
@pytest.mark.skipif(True, reason="no tool")
def test_mark(): ...
def test_data(): pytest.skip(NO_SHARED)
def test_root(): pytest.skip(NO_ROOT)
def test_plain(): ...
"""


@pytest.fixture
def outcomes(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(test_each=TESTS, test_module="import pytest\npytest.importorskip('absent_package')")

    def call(*options):
        result = pytester.runpytest_inprocess("-p", "skips", "--continue-on-collection-errors", *options)
        return result.ret, result.parseoutcomes()

    return call


def test_a_missing_tool_skips_by_default(outcomes):
    assert outcomes() == (0, {"passed": 1, "skipped": 6})


def test_with_tools_required_only_missing_data_or_privilege_skips(outcomes):
    assert outcomes("--require-tools") == (1, {"passed": 1, "skipped": 2, "failed": 1, "errors": 3})
