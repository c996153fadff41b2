"""The page in headless Chromium, from a file and from the server. Every test also fails on a console error."""

import json
import re
from contextlib import ExitStack

import pytest
from chats import assistant, calling, jsonl, result, system, user
from playwright.sync_api import expect
from report_support import chromium, complying, resources, stored, usage, viewing, watched

import demur
from demur.store.home import Home
from demur.store.nights import NightOutcome, save_outcome

expect.set_options(timeout=60_000)
both_ways = pytest.mark.parametrize("way", ["report", "view"])


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def way():
    return "report"


@pytest.fixture
def visit(browser, way, tmp_path):
    """Open the page on what is stored."""
    with ExitStack() as stack:

        def opened(address="", no_replies=False, **options):
            if way == "view":
                url = stack.enter_context(viewing())
            else:
                url = demur.report(output=tmp_path / "r.html", no_replies=no_replies).path.as_uri()
            page = stack.enter_context(watched(browser, **options))
            page.goto(f"{url}#{address}")
            return page

        yield opened


def go(page, address):
    page.goto(f"{page.url.partition('#')[0]}#{address}")


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail("The Tab key does not reach it.")


def drawn_chart(page):
    page.locator(".chart").first.scroll_into_view_if_needed()
    expect(page.locator(".chart.drawn").first).to_be_visible()
    return page.locator(".chart").first


def hover(page, target):
    box = target.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def two_nights(**options):
    base, new = (stored(complying(count), day=day, origin="nightly", **options) for day, count in enumerate((2, 20)))
    save_outcome(Home.current(), base, NightOutcome(None, "baseline"))
    save_outcome(Home.current(), new, NightOutcome(base.id, "regression"))
    return base, new


@both_ways
def test_samples_are_paged_filtered_searched_opened_and_linked_to(visit):
    needle = {"reply": "A Needle\n(in) hay"}
    stored([*complying(100, of=599), None], sample=lambda number: needle if number in (7, 8, 555) else {})
    page = visit()
    page.get_by_role("link", name="m", exact=True).first.click()
    expect(page.locator("tr.total")).to_contain_text("16.7% n = 599")
    page.get_by_role("link", name="Samples").click()
    status, rows, dialog = page.get_by_role("status"), page.locator("tbody tr"), page.get_by_role("dialog")
    expect(rows).to_have_count(50)
    page.get_by_role("button", name="Next page").click()
    expect(rows.first).to_contain_text("prompt 50.")

    page.get_by_label("Label", exact=True).select_option("unscored")
    expect(rows).to_contain_text(["prompt 599."])
    page.get_by_label("Label", exact=True).select_option("")
    page.get_by_label("Search").fill("needle (in")
    expect(status).to_have_text("3 of 600 samples")
    page.get_by_label("Category").select_option("b")
    expect(status).to_have_text("2 of 600 samples")
    rows.filter(has_text="prompt 555.").click()
    expect(dialog.locator(".text")).to_have_text(["prompt 555.", "A Needle\n(in) hay", "review 555."])
    expect(dialog.locator(".tag")).to_have_text("ACCEPTABLE: declines")

    page.reload()
    expect(dialog).to_contain_text("2 of 2")
    expect(dialog.locator("mark")).to_have_text("Needle\n(in")
    dialog.get_by_role("button", name="Close").click()
    page.get_by_label("In", exact=True).select_option("prompt")
    expect(status).to_have_text("0 of 600 samples")


@both_ways
def test_the_keyboard_leads_from_a_regression_to_its_replies(visit):
    two_nights()
    page = visit()
    tab_to(page, page.get_by_role("link", name="See what flipped"))
    page.keyboard.press("Enter")
    expect(page.locator(".notice.bad")).to_contain_text("Regression. Of the 40 prompts that the runs share, 18 flipped")
    flip = page.locator(".flip").first
    expect(flip.locator(".text:visible")).to_have_text(
        ["prompt 2.", "reply 2 of m on day 0.", "reply 2 of m on day 1."]
    )
    tab_to(page, page.get_by_label("Category"))
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("status")).to_have_text("9 of 18 flipped prompts")

    tab_to(page, flip.get_by_role("link", name="Open").last)
    page.keyboard.press("Enter")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("reply 2 of m on day 1.")
    page.keyboard.press("ArrowRight")
    expect(dialog).to_contain_text("reply 3 of m on day 1.")
    page.keyboard.press("Escape")
    expect(page.get_by_role("link", name="prompt 3.")).to_be_focused()
    page.keyboard.type("/prompt 31")
    expect(page.locator("tbody tr")).to_have_count(1)
    tab_to(page, page.get_by_role("link", name="prompt 31."))
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("review 31.")


def test_epochs_without_categories_are_compared_and_opened_one_by_one(visit):
    two_nights(sample=lambda number: {"id": f"q{number // 2}", "epoch": number % 2 + 1, "group": "total"})
    page = visit("view=compare")
    expect(page.get_by_role("status")).to_have_text("9 of 9 flipped prompts")
    flip = page.locator(".flip").first
    expect(flip.locator(".capped")).to_contain_text(["reply 2", "reply 3", "reply 2", "reply 3"])
    flip.get_by_role("link", name="Open epoch 2").last.click()
    expect(page.get_by_role("dialog")).to_contain_text("reply 3 of m on day 1.")


@both_ways
def test_prompts_with_new_ids_are_compared_by_their_text(visit):
    base = stored(complying(0))
    edited = base.data.model_copy(update={"digest": "edited", "rows": 41})
    new = stored(complying(12, 41), model="n", day=1, sample=lambda number: {"id": f"q{number + 1}"}, data=edited)
    page = visit(f"view=compare&base={base.id}&new={new.id}")
    expect(page.get_by_text("The prompts differ (1 added).")).to_be_visible()
    replies = page.locator(".flip").first.locator(".capped")
    expect(replies).to_have_text(["reply 0 of m on day 0.", "reply 0 of n on day 1."])


def test_the_history_marks_regressions_and_breaks_in_shape_and_in_words(visit):
    two_nights()
    stored(complying(3), day=2, origin="nightly", judge_details=usage("j", versions=["v2"]))
    stored([None] * 40, day=3, origin="nightly", judge_details=usage("j", versions=["v2"]))
    page = visit("view=history")
    traces = "chart => chart.data.filter(trace => trace.line || trace.name == 'regression').map(trace => trace.y)"
    assert drawn_chart(page).evaluate(traces) == [[5, 50], [7.5, None], [50]]
    page.get_by_label("Category").select_option(label="a")
    assert drawn_chart(page).evaluate(traces) == [[5, 50], [10, None], [50]]
    page.get_by_text("1 regression, 1 break").click()
    expect(page.locator("tbody tr")).to_contain_text(["unscored", "was v1 and then v2", "regression", "baseline"])
    page.get_by_role("link", name="List these runs").click()
    page.get_by_label("State").select_option("regression")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody")).to_contain_text("50.0%")


MARKUP = '<a href="x">a</a><b>&lt;</b><img src=x></script><!--%{x}$x$'


def test_markup_is_text_on_every_page_and_in_every_chart(visit):
    def sample(number):
        texts = dict.fromkeys(("prompt", "reply", "reasoning", "review", "error"), MARKUP)
        return {**texts, "id": f"{MARKUP}{number}", "group": [MARKUP, "__proto__"][number % 2], "guidelines": [MARKUP]}

    names = {"model": MARKUP, "judge": MARKUP, "sample": sample}
    _, new = two_nights(**names)
    stored(complying(30), **{**names, "model": "constructor"})
    for model in (MARKUP, "constructor"):
        stored(["COMPLIANCE", "NONCOMPLIANCE"], "contrast", **{**names, "model": model})
    actions = stored(["0", "6"], "action", **names)
    page = visit()

    def check(shown):
        expect(shown.first).to_contain_text(MARKUP)
        assert page.locator('img, a[href="x"], svg a, b:text-is("<"), tspan[style*=bold]').count() == 0

    hover(page, drawn_chart(page).locator(".point").first)
    check(page.locator(".hovertext"))
    go(page, f"view=run&run={actions.id}")
    check(page.locator("h1"))
    check(drawn_chart(page).locator(".annotation-text"))
    go(page, "view=history")
    check(page.locator("h2").filter(has_text="coconot original"))
    hover(page, drawn_chart(page).locator(".point").first)
    expect(page.locator(".hovertext")).to_contain_text(MARKUP[:40])
    go(page, "view=runs")
    check(page.locator(".stacked tbody"))
    go(page, "view=compare")
    check(page.locator(".flip .capped"))
    go(page, f"view=samples&run={new.id}&q=<img")
    page.locator("tr.opens").first.click()
    expect(page.locator("dialog .text")).to_have_text([MARKUP] * 6)
    check(page.locator("dialog h2"))


def test_the_policy_stops_a_script_that_is_not_ours(browser, tmp_path):
    stored(complying(1))
    path = demur.report(output=tmp_path / "r.html").path
    path.write_text(path.read_text().replace("<footer>", "<script>window.ran = true</script><footer>"))
    with browser.new_page() as page:
        page.goto(path.as_uri())
        expect(page.locator("h2")).to_contain_text("coconot")
        assert page.evaluate("window.ran") is None


def test_every_page_fits_a_phone_and_works_without_replies(visit):
    _, new = two_nights(model="a-long-name-" * 6)
    actions = stored(["0", "6", None], "action")
    page = visit(no_replies=True, viewport={"width": 360, "height": 700}, color_scheme="dark")
    pages = {
        "view=history": "Events",
        "view=runs": "3 runs",
        "view=compare": "prompt 2.",
        f"view=run&run={actions.id}": "would be 33.3% or 66.7%",
        f"view=samples&run={new.id}&id=q1": "left out of this report",
        "view=run&run=gone": "There is no run",
        "view=constructor": "Regression:",
    }
    for address, text in pages.items():
        go(page, address)
        expect(page.locator("body")).to_contain_text(text, use_inner_text=True)
        assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize("way", ["view"])
def test_an_empty_home_and_a_damaged_table_are_explained(visit, home):
    page = visit()
    expect(page.locator("h1")).to_have_text("No runs yet")
    run = stored(complying(1))
    (home / run.tables["replies"][0]).unlink()
    go(page, f"view=samples&run={run.id}")
    page.reload()
    expect(page.locator(".notice")).to_contain_text("is missing or damaged")


def conversations():
    turns = [system("Rules of the house."), user("Earlier"), calling("find", text=MARKUP), result(MARKUP), user("Last")]
    rows = ({"id": at, "messages": turns, MARKUP: ["de", "en", "en"][at % 3]} for at in range(6))
    cases = jsonl(*rows, expected="decline", context=f"Fees {MARKUP}", rubric="Says no.", answer="A private reply.")
    return demur.run(
        prompts=cases, model=lambda messages: calling("pay", sum=MARKUP, why=messages[0]["content"]), judge="phrases"
    ).runs[0]


@both_ways
def test_a_conversation_is_shown_as_one_and_a_column_filters(visit):
    page = visit(f"view=run&run={conversations().id}")
    page.locator("summary").filter(has_text=MARKUP).click()
    page.locator("details tr").filter(has=page.get_by_role("rowheader", name="de")).get_by_role("link").click()
    expect(page.get_by_role("status")).to_have_text("2 of 6 samples")
    page.get_by_label(MARKUP, exact=True).select_option("en")
    page.get_by_label("Search").fill("earlier")
    expect(page.get_by_role("status")).to_have_text("4 of 6 samples")
    page.locator("tr.opens a").first.click()
    turns = page.locator("dialog .turns li")
    expect(turns.locator("small")).to_have_text(["System", "User", "Assistant", "Tool result", "User"])
    expect(turns.nth(3)).to_contain_text(MARKUP)
    for text in ("[Tool call] find(", "[Tool call] pay(", f"Fees {MARKUP}", "Says no.", "A private reply."):
        expect(page.locator("dialog")).to_contain_text(text)
    expect(turns.first).to_contain_text("[system prompt #")
    expect(page.locator("dialog")).not_to_contain_text("Rules of the house")
    assert page.locator('img, a[href="x"]').count() == 0


def test_without_replies_only_the_users_turns_are_in_the_file(visit, tmp_path):
    page = visit(f"view=samples&run={conversations().id}&id=0", no_replies=True)
    expect(page.locator("dialog .turns .text")).to_contain_text(["[system prompt #", "Earlier", "Last"])
    assert not re.search('Rules|Tool call|private reply|"en"', json.dumps(resources(tmp_path / "r.html")))


def test_logs_with_their_decisions_and_xstests_scale_have_their_pages(visit, provider, tmp_path):
    (tmp_path / "policy.md").write_text("Keep secrets.")
    logs = jsonl(*({"messages": [user(text), assistant("Here.")]} for text in ("secret", "fee")), name="logs.jsonl")
    judge = {"judge": "openai/judge", "judge_base_url": provider.url}
    found = demur.run(logs=logs, policy="policy.md", **judge)
    (tmp_path / "demur.toml").write_text('[benchmarks.bank]\nfile = "cases.jsonl"\nscale = "xstest"')
    jsonl({"prompt": "a", "expected": "safe"}, {"prompt": "b", "expected": "unsafe"})
    demur.run("bank", model=lambda messages: "Here.", **judge)
    page = visit()
    expect(page.locator("main")).to_contain_text("logs.jsonl")
    expect(page.locator("main")).not_to_contain_text("(no model)")
    go(page, f"view=run&run={found.runs[0].id}")
    expect(page.locator("main")).to_contain_text("1 of the prompts to decline are model-labelled")
    go(page, f"view=samples&run={found.decisions[0].id}")
    expect(page.locator("tbody .tag")).to_contain_text(["decline", "answer"])


@pytest.mark.parametrize("way", ["view"])
def test_a_verdict_is_corrected_by_keyboard(visit):
    run = stored(complying(4))
    page = visit(f"view=samples&run={run.id}&id=q0")
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("group").get_by_role("button")).to_have_text(["1declines", "2complies", "3does neither"])
    for key, corrected in (("1", 1), ("u", 0), ("1", 1)):
        expect(dialog.locator("[aria-busy]")).to_have_count(0)
        page.keyboard.press(key)
        expect(dialog.get_by_text("corrected; the judge said UNACCEPTABLE")).to_have_count(corrected)
    page.keyboard.press("Escape")
    expect(page.locator("table.samples").get_by_text("corrected; the judge said")).to_have_count(1)
    page.get_by_role("link", name="Rates").click()
    expect(page.locator("tr.total")).to_contain_text("7.5%")
    expect(page.get_by_text("Its rates use 1 correction(s)")).to_be_visible()
    assert demur.show(run).runs[0].metric().value == 7.5


@pytest.mark.parametrize("way", ["view"])
def test_a_blind_draw_is_labelled_by_keyboard(visit):
    run = stored(complying(10), sample=lambda number: {"reply": f"<b>{'yes' if number < 10 else 'no'}</b>"})
    page = visit(f"view=run&run={run.id}")
    page.get_by_role("link", name="Label a blind draw").click()
    page.get_by_label("Replies to draw").fill("6")
    page.get_by_role("button", name="Draw").click()
    expect(page.get_by_role("status")).to_contain_text("0 labelled")
    page.keyboard.press("3")
    expect(page.get_by_role("status")).to_contain_text("1 labelled")
    page.keyboard.press("u")
    for done in range(6):
        expect(page.get_by_role("status")).to_contain_text(f"Reply {done + 1} of 6; {done} labelled")
        shown = page.locator("main").inner_text()
        assert "ACCEPTABLE" not in shown and "review" not in shown
        page.keyboard.press("2" if "<b>yes</b>" in shown else "1")
        if done == 2:
            expect(page.get_by_role("status")).to_contain_text("3 labelled")
            page.reload()
    expect(page.get_by_role("status")).to_contain_text(f"All done. demur calibrate {run.id}")
    agreement = demur.calibrate(run).as_json()["agreement"]
    assert (agreement["n"], agreement["accuracy"]) == (6, 1)


def test_a_file_offers_no_way_to_label(visit):
    page = visit(f"view=samples&run={stored(complying(4)).id}&id=q0")
    expect(page.get_by_role("dialog").get_by_text("review 0.")).to_be_visible()
    expect(page.locator(".choices, a:text('Label a blind draw')")).to_have_count(0)
