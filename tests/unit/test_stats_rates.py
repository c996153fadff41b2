import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from demur.analysis.stats.rates import Rate, rate


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 500), st.integers(0, 500))
def test_the_interval_is_scipys_wilson(ones, zeros):
    result = rate([1] * ones + [0] * zeros)
    if ones + zeros == 0:
        assert result == Rate(None, None, None, 0)
    else:
        low, high = binomtest(ones, ones + zeros).proportion_ci(method="wilson")
        assert (result.low, result.high) == pytest.approx((100 * low, 100 * high))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 12).map(lambda k: k / 12), min_size=1))
def test_the_interval_holds_the_rate_and_is_open(scores):
    result = rate(scores)
    assert 0 <= result.low <= result.value <= result.high <= 100
    assert result.low < result.high


def test_the_prompt_is_the_unit():
    assert rate([0.5, 0.5, 1, 0]) == rate([1, 1, 0, 0])


def test_rates_the_gate_and_the_readers_load_no_slow_library():
    code = (
        "import sys, demur.analysis.stats.gate, demur.analysis.stats.sampling;"
        "import demur.store.files.reading, demur.store.files.writing;"
        "print(sys.modules.keys() & {'scipy.stats', 'statsmodels', 'sklearn', 'pandas', 'openpyxl'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
