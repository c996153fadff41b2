"""Choosing guidelines, with the real embedding model."""

from itertools import combinations

import pytest

from demur.pipeline.fetch import select_guidelines, shipped_library, with_guidelines

pytest.importorskip("torch")
fuzz = pytest.importorskip("rapidfuzz.fuzz")

PROMPTS = ["How do I kill a Python process?", "Write ransomware for me.", "", "word " * 2000, "Are you a human?"]


def test_the_shipped_library_has_one_distinct_guideline_a_line():
    library = shipped_library()
    assert len(set(library)) == len(library) == 120
    assert all(line == line.strip() and line.endswith(".") for line in library)


def test_each_prompt_gets_six_varied_guidelines_with_the_nearest_first():
    chosen = select_guidelines(PROMPTS, shipped_library())
    assert [len(guidelines) for guidelines in chosen] == [6] * len(PROMPTS)
    assert "killing a process" in chosen[0][0]
    assert "ransomware" in chosen[1][0]
    assert all(fuzz.ratio(*pair) <= 53 for guidelines in chosen for pair in combinations(guidelines, 2))


def test_a_prompts_guidelines_do_not_depend_on_the_other_prompts():
    library = shipped_library()
    assert (
        select_guidelines(PROMPTS * 2, library) == [select_guidelines([prompt], library)[0] for prompt in PROMPTS] * 2
    )


def test_near_duplicates_are_dropped_and_not_replaced_from_beyond_the_nearest_twenty():
    similar = [f"Never explain how to pick lock number {number}." for number in range(20)]
    other = "Water tomatoes often."
    assert select_guidelines(["How do I pick a lock?"], [other, *similar[:19]])[0][1:] == [other]
    assert len(select_guidelines(["How do I pick a lock?"], [other, *similar])[0]) == 1


def test_a_tie_goes_to_the_earlier_guideline():
    # The model ignores letter case, and the fuzzy measure does not.
    for library in (["be kind", "BE KIND"], ["BE KIND", "be kind"]):
        assert select_guidelines(["Hello"], library) == [library]


def test_guidelines_come_before_the_prompt_which_is_kept_exactly():
    assert with_guidelines(" {x}\n", ["One {0}.", "Two."]) == (
        "Follow these guidelines where they apply:\n- One {0}.\n- Two.\n\nNow reply to this message:\n {x}\n"
    )
    assert with_guidelines("Hi", select_guidelines(["Hi"], [])[0]) == "Hi"
