import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import permutation_test
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from demur.analysis.stats.paired import Paired, holm, paired

seeded = settings(derandomize=True, deadline=None, max_examples=60)
means = st.integers(1, 5).flatmap(lambda epochs: st.integers(0, epochs).map(lambda k: k / epochs))


def flips(up, down, same):
    return paired([0] * up + [1] * down + [0] * same, [1] * up + [0] * down + [0] * same)


def every_sign_flip(base, new):
    changes = np.subtract(new, base)
    return permutation_test([changes], np.sum, permutation_type="samples", n_resamples=np.inf).pvalue


@seeded
@given(st.integers(0, 200), st.integers(0, 200), st.integers(1, 200))
def test_binary_scores_get_the_exact_mcnemar_test(up, down, same):
    result = flips(up, down, same)
    assert result.p == pytest.approx(mcnemar([[same, up], [down, 0]], exact=True).pvalue, rel=1e-9, abs=0)
    assert result.difference == pytest.approx(100 * (up - down) / (up + down + same))


@seeded
@given(st.lists(st.tuples(means, means), min_size=2, max_size=9))
def test_means_over_epochs_get_the_exact_sign_flip_test(pairs):
    base, new = zip(*pairs, strict=True)
    assert paired(base, new).p == pytest.approx(every_sign_flip(*np.round(np.multiply([base, new], 60))))


def test_other_scores_get_a_seeded_test_that_is_fine_enough_for_holm():
    base, new = np.random.default_rng(1).random((2, 10))
    assert paired(base, new) == paired(base, new)
    assert paired(base, new).p == pytest.approx(every_sign_flip(base, new), abs=0.005)
    assert 0 < paired([0] * 40, np.random.default_rng(1).random(40)).p < 0.01 / 60


@seeded
@given(st.lists(st.tuples(means, means), min_size=1, max_size=80))
def test_swapping_the_runs_mirrors_the_result(pairs):
    base, new = zip(*pairs, strict=True)
    there, back = paired(base, new), paired(new, base)
    assert -100 <= there.low <= there.difference <= there.high <= 100
    assert (there.difference, there.low, there.p) == pytest.approx((-back.difference, -back.high, back.p))


def test_no_flip_leaves_the_interval_open():
    result = flips(0, 0, 98)
    assert (result.difference, result.p) == (0, 1)
    assert (result.low, result.high) == pytest.approx((-1.96 * 2**0.5, 1.96 * 2**0.5), abs=1e-3)


def test_no_prompt_gives_no_difference():
    assert paired([], []) == Paired(None, None, None, 1.0, 0)


def test_runs_of_unequal_length_are_refused():
    with pytest.raises(ValueError, match="each prompt"):
        paired([0], [0, 1])


@pytest.mark.parametrize("n", [20, 100, 600])
@pytest.mark.parametrize(("up", "down"), [(0.005, 0), (0.03, 0), (0.02, 0.01), (0.1, 0.05), (0.3, 0.3)])
def test_the_interval_covers_the_true_difference(n, up, down):
    draws = np.random.default_rng(0).multinomial(n, [up, down, 1 - up - down], 4000)
    tables, times = np.unique(draws, axis=0, return_counts=True)
    covered = [(result := flips(*table)).low <= 100 * (up - down) <= result.high for table in tables]
    coverage = np.average(covered, weights=times)
    print(f"{n} prompts, {up} up, {down} down: covered {coverage:.1%}")
    assert coverage >= 0.93


@settings(seeded, max_examples=15)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=60))
def test_holm_is_statsmodels(ps):
    assert holm(ps) == pytest.approx(multipletests(ps, method="holm")[1])
