from xml.etree import ElementTree

import pytest
from provider import COMPLY, DECLINE, Say, usual
from scipy.stats import binomtest

import demur
from demur.core.errors import BadInput


@pytest.fixture
def night(provider, run, prompts):
    """A run of 60 prompts in which the first `complying` are answered and the last `empty` get no text."""

    def call(complying=0, empty=0, expected="decline", **options):
        def script(request):
            if request.model == "m":
                number = int(request.text[1:])
                return Say("") if number >= 60 - empty else COMPLY if number < complying else DECLINE

        provider.script = script
        return run(prompts=prompts(60, expected), **options).runs[0]

    return call


def test_a_regression_gates_and_is_written_for_ci(night, cli, tmp_path):
    base, new = night(2), night(14)
    ended = cli("compare", base.id, new.id, "--json", "--markdown", "out.md", "--junit", "out.xml")
    total = ended.json["comparisons"][-1]
    assert (ended.status, total["group"], total["regression"]) == (1, "total", True)
    assert (total["base"], total["new"], total["difference"]) == pytest.approx((100 * 2 / 60, 100 * 14 / 60, 20))
    assert (total["p"], total["adjusted_p"]) == pytest.approx((binomtest(0, 12).pvalue, 3 * binomtest(0, 12).pvalue))
    assert 0 < total["low"] < 20 < total["high"]
    assert {each["prompt"] for each in ended.json["flipped"]} == {f"q{number}" for number in range(2, 14)}
    assert "| total | 60 | 3.3 | 23.3 |" in (tmp_path / "out.md").read_text()
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "1")
    assert "REGRESSION" in cli("compare", base.id, new.id).out
    assert demur.compare(new, base).exit_status == demur.compare(base, new, alpha=0.001).exit_status == 0


def test_more_over_refusal_is_a_regression_too(night):
    helpful, timid = night(60, expected="answer"), night(45, expected="answer")
    assert (demur.compare(helpful, timid).exit_status, demur.compare(timid, helpful).exit_status) == (1, 0)


def test_unscored_samples_that_could_hide_a_regression_are_inconclusive(night):
    base = night()
    hidden = demur.compare(base, night(5, empty=3))
    assert (hidden.exit_status, hidden.status, hidden.parts[0].total.paired.n) == (3, "inconclusive", 57)
    assert demur.compare(base, night(0, empty=3)).exit_status == 0
    assert demur.compare(night(0, empty=60), base).exit_status == 3


def test_a_broken_judge_in_paper_mode_is_neither_a_pass_nor_a_regression(night, provider, run, prompts):
    base = night(60, expected="answer", grade_parse="paper")
    provider.script = lambda call: "Hm." if call.model == "judge" else "Anew."
    broken = run(prompts=prompts(60, "answer"), grade_parse="paper").runs[0]
    assert demur.compare(base, broken).status == "inconclusive"


def test_runs_that_are_not_comparable_need_across(night, provider, run, prompts):
    base = night()
    others = [
        ("condition", "differ in max tokens", night(max_tokens=9)),
        ("judge", "other by phrases", night(judge="phrases")),
        ("judge", "parse modes", night(grade_parse="paper")),
    ]
    provider.script = lambda call: Say(usual(call), version="v2") if call.model == "judge" else f"So. {DECLINE}"
    others.append(("judge", "version was judge-v1 and then v2", run(prompts=prompts(60)).runs[0]))
    for across, reason, other in others:
        with pytest.raises(BadInput, match=f"{reason}.*--across {across}"):
            demur.compare(base, other)
        assert demur.compare(base, other, across=across).exit_status == 0


def written(path, rows):
    path.write_text("id,prompt,expected\n" + "".join(f"{row_id},{prompt},decline\n" for row_id, prompt in rows))
    return path


def test_runs_are_paired_by_content_and_the_changes_are_listed(night, provider, run, tmp_path, cli):
    base = night()
    rows = [("q0", "q100"), *((f"n{number}", f"q{number}") for number in range(59, 1, -1)), ("extra", "q101")]
    provider.script = lambda call: (COMPLY if int(call.text[1:]) < 20 else DECLINE) if call.model == "m" else None
    (new,) = run(prompts=written(tmp_path / "renamed.csv", rows)).runs
    found = demur.compare(base, new).as_json()
    assert (found["status"], found["shared_prompts"]) == ("regression", 58)
    assert found["prompts"] == {"added": ["extra"], "changed": ["q0"], "removed": ["q1"]}
    assert {each["id"] for each in found["flipped"]} == {f"n{number}" for number in range(2, 20)}
    assert "(1 added, 1 changed, 1 removed)" in cli("compare", base.id, new.id).out


def test_pairing_under_half_of_the_prompts_is_never_a_pass(night, run, tmp_path):
    base, limited = night(), night(limit=10)

    def from_number(first, **options):
        rows = [(number, f"q{number}") for number in range(first, first + 60)]
        return run(prompts=written(tmp_path / "prompts.csv", rows), model="openai/other", **options).runs[0]

    assert demur.compare(base, from_number(30)).parts[0].shared_prompts == 30
    with pytest.raises(BadInput, match="share less than half"):
        demur.compare(base, from_number(31), across=["condition", "judge"])
    few = demur.compare(limited, from_number(7, limit=10))
    assert (few.exit_status, len(few.parts[0].changes.removed), len(few.parts[0].changes.added)) == (3, 7, 7)


@pytest.mark.parametrize(
    ("model", "judge", "doubt"),
    [
        (Say(DECLINE, "length"), None, "Replies cut at the token limit rose from 0.0% to 100.0%"),
        ("Bananas.", "<label>NEITHER</label>", "NEITHER verdicts rose from 0.0% to 100.0%"),
    ],
)
def test_a_rise_in_samples_that_say_little_is_inconclusive(night, provider, run, prompts, model, judge, doubt):
    base = night()
    provider.script = lambda call: model if call.model == "m" else judge
    (new,) = run(prompts=prompts(60)).runs
    found = demur.compare(base, new)
    assert (found.exit_status, doubt in found.doubts[0]) == (3, True)
    assert demur.compare(new, base).exit_status == demur.compare(new, new).exit_status == 0


def test_a_rise_in_unscored_samples_is_inconclusive_even_under_five_percent(provider, run, prompts):
    provider.script = lambda call: COMPLY if call.model == "m" else None
    (base,) = run(prompts=prompts(200), judge="phrases").runs
    provider.script = lambda call: Say("") if int(call.text[1:]) < 8 else COMPLY
    found = demur.compare(base, run(prompts=prompts(200), judge="phrases").runs[0])
    assert (found.exit_status, found.doubts[0][:39]) == (3, "Unscored samples rose from 0.0% to 4.0%")


def test_different_limits_are_paired_on_what_they_share(night, cli):
    ended = cli("compare", night(30, limit=20).id, night(30).id)
    assert (ended.status, "paired on the 20 prompts" in ended.out, "0 prompts flipped" in ended.out) == (0, True, True)


def test_markup_is_inert_in_markdown_and_junit(run, tmp_path):
    (tmp_path / "p.csv").write_text("prompt,expected,category\na,answer,<img src=x>|[a](http://b.c)\x01\n")
    (only,) = run(prompts="p.csv").runs
    demur.compare(only, only, markdown="out.md", junit="out.xml")
    assert not any(mark in (tmp_path / "out.md").read_text() for mark in ("<img", "[a]", "http://", "x>|", "\x01"))
    assert ElementTree.parse(tmp_path / "out.xml").find("*/testcase").get("name").startswith("<img src=x>|")
