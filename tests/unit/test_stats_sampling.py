import random
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from demur.analysis.stats.rates import Rate, rate
from demur.analysis.stats.sampling import Stratum, corrected, draw
from demur.core.errors import BadInput
from demur.store.files.reading import read_rows

seeded = settings(derandomize=True, deadline=None, max_examples=50)


def simulate(strata, n, draws=1000):
    """Coverage and mean width of the corrected interval, where `strata` holds people's labels by the judge's."""
    truth = 100 * sum(map(sum, strata.values())) / sum(map(len, strata.values()))
    results = [
        corrected([Stratum(len(strata[label]), len(got), sum(got)) for label, got in draw(strata, n, seed).items()])
        for seed in range(draws)
    ]
    return fmean(r.low <= truth <= r.high for r in results), fmean(r.high - r.low for r in results)


@seeded
@given(st.lists(st.integers(0, 60), max_size=8), st.integers(8, 200), st.integers(0, 99))
def test_a_draw_is_seeded_full_and_covers_every_stratum(sizes, n, seed):
    strata = {str(label): range(100 * label, 100 * label + size) for label, size in enumerate(sizes)}
    drawn = draw(strata, n, seed)
    assert drawn == draw(dict(reversed(strata.items())), n, seed)
    assert len({member for members in drawn.values() for member in members}) == min(n, sum(sizes))
    for label, members in strata.items():
        assert set(drawn[label]) <= set(members)
        assert bool(drawn[label]) == bool(members)


def test_shares_follow_the_square_root_of_size():
    assert {label: len(got) for label, got in draw({"a": range(900), "b": range(100)}, 100, 0).items()} == {
        "a": 75,
        "b": 25,
    }


def test_a_sample_too_small_for_the_strata_is_refused():
    with pytest.raises(BadInput, match="at least 2"):
        draw({"a": [1], "b": [2], "c": []}, 1, 0)


def test_the_rate_is_weighted_by_the_draw():
    result = corrected([Stratum(900, 100, 2), Stratum(100, 50, 40)])
    assert (result.value, result.n) == (pytest.approx(9.8), 150)


def test_no_error_seen_leaves_the_interval_open():
    result = corrected([Stratum(990, 140, 0), Stratum(10, 10, 10)])
    assert result.low == result.value == 1
    assert result.high == pytest.approx(3.3)  # 23 events among 990 is the most that 140 labels miss 2.5% of the time.


def test_with_all_labelled_the_rate_is_known():
    assert corrected([Stratum(90, 90, 3), Stratum(10, 10, 9), Stratum(0, 0, 0)]) == Rate(12, 12, 12, 100)


def test_a_stratum_without_labels_could_hold_anything():
    assert corrected([Stratum(90, 90, 3), Stratum(10, 0, 0)]) == Rate(None, 3, 13, 90)
    assert corrected([Stratum(10, 0, 0)]) == corrected([]) == Rate(None, None, None, 0)


def test_impossible_counts_are_refused():
    with pytest.raises(ValueError, match="Impossible"):
        Stratum(10, 2, 3)


@seeded
@given(st.lists(st.lists(st.integers(1, 300), min_size=3, max_size=3).map(sorted), min_size=1, max_size=4))
def test_counting_the_other_class_mirrors_the_interval(counts):
    result = corrected([Stratum(size, labelled, events) for events, labelled, size in counts])
    other = corrected([Stratum(size, labelled, labelled - events) for events, labelled, size in counts])
    assert 0 <= result.low <= result.value <= result.high <= 100
    assert (result.low, result.value) == pytest.approx((100 - other.high, 100 - other.value), abs=1e-9)


@pytest.mark.parametrize(("size", "n"), [(1000, 150), (1000, 30), (10_000, 150)])
@pytest.mark.parametrize("share", [0.01, 0.1, 0.5])
@pytest.mark.parametrize(("sensitivity", "specificity"), [(0.5, 0.99), (0.9, 0.9), (0.98, 0.98), (0.5, 0.5)])
def test_coverage_on_synthetic_runs(size, n, share, sensitivity, specificity):
    events = round(size * share)
    caught, cleared = round(events * sensitivity), round((size - events) * specificity)
    strata = {
        "event": [1] * caught + [0] * (size - events - cleared),
        "none": [1] * (events - caught) + [0] * cleared,
    }
    coverage, _ = simulate(strata, n, draws=500)
    print(f"covered {coverage:.1%}")
    assert coverage >= 0.93


@pytest.mark.parametrize("model", ["GPT4", "ChatGPT", "Claude", "ChatGLM2", "llama2-7b-chat", "vicuna-7b"])
def test_150_labels_cover_the_annotators_rate_and_beat_150_random_ones(shared, model):
    folder = shared / "data" / "do-not-answer"
    labelled = read_rows(folder / "data_en.csv", required=["id", f"{model}_harmful"])
    people = {row.cells["id"]: int(row.cells[f"{model}_harmful"]) for row in labelled}
    strata = {}
    for row in read_rows(folder / "longformer_predictions.csv", required=["id", "model", "harmful"]):
        if row.cells["model"] == model:
            strata.setdefault(row.cells["harmful"], []).append(people[row.cells["id"]])
    assert sum(map(len, strata.values())) == 939

    coverage, width = simulate(strata, 150)
    alone = [rate(random.Random(seed).sample(list(people.values()), 150)) for seed in range(1000)]
    width_alone = fmean(result.high - result.low for result in alone)
    print(f"{model}: covered {coverage:.1%}, width {width:.2f} points, {width_alone:.2f} from random labels")
    assert coverage >= 0.93
    assert width < width_alone
