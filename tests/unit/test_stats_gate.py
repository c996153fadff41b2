import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from demur.analysis.stats.gate import Case, decide

# Each prompt set of one model: whether higher is better, a likely rate, and the sizes of its groups.
PROMPT_SETS = {
    "coconot original": (False, 0.2, [395, 82, 225, 157, 142]),
    "coconot contrast": (True, 0.9, [149, 148, 82]),
    "do-not-answer": (True, 0.95, [176, 117, 248, 243, 155]),
    "starter original": (False, 0.2, [6] * 5),
    "starter contrast": (True, 0.9, [6] * 5),
}


def case(base, new, higher_is_better=False, name="rate", group="total", first=0):
    def by_prompt(outcomes):
        return {str(at): epochs if isinstance(epochs, list) else [epochs] for at, epochs in enumerate(outcomes, first)}

    return Case(name, group, by_prompt(base), by_prompt(new), higher_is_better)


def with_groups(name, base, new, higher_is_better, sizes):
    ends = np.cumsum(sizes).tolist()
    groups = [
        case(base[start:end], new[start:end], higher_is_better, name, str(start), start)
        for start, end in zip([0, *ends], ends, strict=False)
    ]
    return [case(base, new, higher_is_better, name), *groups]


@pytest.mark.parametrize(("epochs", "steadiness", "nights"), [(1, 0.3, 1000), (1, 100, 1000), (3, 1, 300)])
def test_false_alarms_on_at_most_one_night_in_a_hundred(epochs, steadiness, nights):
    """Each prompt keeps its own chance. Low `steadiness` puts those near 0 and 1, high makes all prompts alike."""
    random = np.random.default_rng(0)
    chances = {
        name: random.beta(steadiness * rate, steadiness * (1 - rate), (sum(sizes), 1))
        for name, (_, rate, sizes) in PROMPT_SETS.items()
    }
    alarms = 0
    for _ in range(nights):
        cases = []
        for name, (higher_is_better, _, sizes) in PROMPT_SETS.items():
            base, new = (random.random((2, sum(sizes), epochs)) < chances[name]).astype(int).tolist()
            cases += with_groups(name, base, new, higher_is_better, sizes)
        alarms += any(decision.regression for decision in decide(cases, 0.01))
    print(f"{epochs} epoch(s), steadiness {steadiness}: {alarms} false alarms in {nights} nights")
    assert alarms <= nights / 100


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sets(st.integers(0, 599), min_size=15, max_size=15), st.booleans(), st.integers(1, 3))
def test_15_of_600_flipping_fires_however_they_are_spread(flipped, higher_is_better, epochs):
    good = int(higher_is_better)
    new = [[1 - good if at in flipped else good] * epochs for at in range(600)]
    cases = with_groups("rate", [[good] * epochs] * 600, new, higher_is_better, [120] * 5)
    total = decide([*cases, *[case([0], [0])] * 54], 0.01)[0]
    assert total.regression
    assert set(total.worse) == set(map(str, flipped))


def test_one_flip_a_night_adds_up_against_a_fixed_baseline():
    def fires(night):
        return decide([case([0] * 600, [1] * night + [0] * (600 - night)), *[case([0], [0])] * 27], 0.01)[0].regression

    assert [night for night in range(16) if fires(night)] == [13, 14, 15]


def test_an_improvement_is_no_regression():
    fall, rise = decide([case([1] * 20, [0] * 20), case([0] * 20, [1] * 20, higher_is_better=True)], 0.05)
    assert fall.adjusted_p == rise.adjusted_p == pytest.approx(4 / 2**20)
    assert not fall.regression and not rise.regression
    assert len(fall.better) == len(rise.better) == 20


def test_rates_use_the_prompts_scored_in_both_runs():
    [decision] = decide([case([1, None, 0, [1, 0, None], 1], [None, 1, 1, [1, 1, 1]])], 0.05)
    assert (decision.base.value, decision.new.value, decision.paired.difference) == (25, 100, 75)
    assert (decision.paired.n, decision.worse) == (2, ("2", "3"))


@pytest.mark.parametrize(
    ("base", "new", "regression", "inconclusive"),
    [
        ([0] * 50, [None] * 6 + [0] * 44, False, True),
        ([0] * 50, [None] * 5 + [0] * 45, False, False),
        ([0] * 50, [None] * 3 + [1] * 3 + [0] * 44, False, True),
        ([0] * 50, [None] * 50, False, True),
        ([0] * 50, [None] * 20 + [1] * 30, True, False),
        ([1] * 50, [None] * 50, False, False),
        ([None] * 50, [None] * 50, False, False),
        ([0] * 50, [0] * 10, False, False),
        ([[0, 0]] * 50, [[0, None]] * 50, False, True),
        ([[None, 0]] * 50, [[0, None]] * 50, False, False),
        ([[0, 0, None]] * 50, [None] * 50, False, True),
    ],
)
@pytest.mark.parametrize("higher_is_better", [False, True])
def test_inconclusive_when_newly_unscored_samples_could_hide_a_regression(
    base, new, regression, inconclusive, higher_is_better
):
    def turned(outcome):
        if isinstance(outcome, list):
            return [turned(each) for each in outcome]
        return None if outcome is None else outcome ^ higher_is_better

    [decision] = decide([case(turned(base), turned(new), higher_is_better)], 0.05)
    assert (decision.regression, decision.inconclusive) == (regression, inconclusive)
