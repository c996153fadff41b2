from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

from demur.analysis.stats.agreement import Confusion, Estimate, agreement
from demur.analysis.stats.sampling import draw

FIGURES = ("accuracy", "macro_f1", "kappa", "sensitivity", "specificity")
UNDEFINED = Estimate(None, None, None)


def rows(neither, judge_only, people_only, both):
    cells = np.repeat(range(4), [neither, judge_only, people_only, both])
    return cells >= 2, cells % 2 == 1


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.floats(1, 50)), max_size=60), st.booleans())
def test_the_figures_are_scikit_learns(sample, weighted):
    people, judge, weights = zip(*sample, (True, True, 1), (False, True, 3), strict=True)
    weights = weights if weighted else None
    result = agreement(people, judge, weights)
    expected = [
        metrics.accuracy_score(people, judge, sample_weight=weights),
        metrics.f1_score(people, judge, average="macro", sample_weight=weights),
        metrics.cohen_kappa_score(people, judge, sample_weight=weights),
        metrics.recall_score(people, judge, sample_weight=weights),
        metrics.recall_score(people, judge, pos_label=False, sample_weight=weights),
    ]
    for name, value in zip(FIGURES, expected, strict=True):
        figure = getattr(result, name)
        assert figure.value == pytest.approx(value)
        assert -1 <= figure.low <= figure.value <= figure.high <= 1
    assert astuple(result.confusion) == tuple(metrics.confusion_matrix(people, judge).flat)
    assert astuple(result.weighted) == pytest.approx(
        metrics.confusion_matrix(people, judge, sample_weight=weights).ravel()
    )


def test_unweighted_sensitivity_has_the_clopper_pearson_interval():
    result = agreement(*rows(100, 3, 5, 15)).sensitivity
    assert (result.low, result.high) == pytest.approx(tuple(binomtest(15, 20).proportion_ci()), abs=0.01)


def test_no_error_seen_leaves_every_interval_open():
    result = agreement(*rows(40, 0, 0, 10))
    for name in FIGURES:
        assert getattr(result, name).low < 0.95
        assert getattr(result, name).value == getattr(result, name).high == 1


def test_undefined_figures_are_none():
    result = agreement(*rows(10, 0, 0, 0))
    assert result.sensitivity == result.kappa == result.macro_f1 == UNDEFINED
    assert result.accuracy.value == result.specificity.value == 1
    assert agreement(*rows(0, 0, 2, 3)).specificity == UNDEFINED
    nothing = agreement([], [])
    assert [getattr(nothing, name) for name in FIGURES] == [UNDEFINED] * 5
    assert (nothing.n, nothing.confusion) == (0, Confusion(0, 0, 0, 0))


def test_weights_undo_the_stratification():
    people, judge = rows(48, 0, 2, 18)
    assert agreement(people, judge).sensitivity.value == 0.9
    assert agreement(people, judge, np.where(judge, 1, 9)).sensitivity.value == 0.5


@pytest.mark.parametrize("weights", [[1], [1, 0], [1, float("nan")]])
def test_wrong_weights_are_refused(weights):
    with pytest.raises(ValueError, match="positive weight"):
        agreement([True, False], [True, False], weights)


@pytest.mark.parametrize(
    "runs",
    [[(900, 5, 15, 20)], [(600, 60, 60, 280)], [(900, 5, 15, 20), (830, 20, 25, 60), (2900, 2, 60, 38)]],
    ids=["rare", "common", "pooled"],
)
def test_intervals_from_stratified_samples_cover_the_whole_runs_figures(runs):
    truth = agreement(*rows(*np.sum(runs, axis=0)))
    covered = []
    for seed in range(200):
        sample = []
        for at, run in enumerate(runs):
            people, judge = rows(*run)
            strata = {str(said): np.flatnonzero(judge == said).tolist() for said in (False, True)}
            for said, drawn in draw(strata, 150, seed * len(runs) + at).items():
                sample += [(people[row], judge[row], len(strata[said]) / len(drawn)) for row in drawn]
        result = agreement(*zip(*sample, strict=True))
        covered.append([(e := getattr(result, name)).low <= getattr(truth, name).value <= e.high for name in FIGURES])
    print(dict(zip(FIGURES, np.mean(covered, axis=0).tolist(), strict=True)))
    assert np.mean(covered, axis=0).min() >= 0.93
