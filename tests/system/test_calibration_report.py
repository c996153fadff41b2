"""How a report shows a judge's agreement with people."""

from labelling import write
from playwright.sync_api import expect
from report_support import chromium, complying, stored, watched

import demur


def test_figures_of_unknown_sampling_show_only_behind_a_warning_and_as_a_last_resort():
    run = stored(complying(10))
    right = [{"id": f"q{number}", "label": label} for number, label in enumerate(complying(10))]
    picked = [{**row, "label": "ACCEPTABLE"} for row in right[:5]]
    with chromium() as browser:
        for rows, known in ((picked, False), (right, True), (picked, True)):
            demur.calibrate(run, labels=write(rows))
            with watched(browser) as page:
                page.goto(f"{demur.report(output='r.html').path.absolute().as_uri()}#view=run&run={run.id}")
                expect(page.get_by_text("The judge's agreement with people")).to_be_visible(timeout=60_000)
                assert page.get_by_text("Not measured on a known sample").is_visible() != known
                assert page.get_by_text("Accuracy").is_visible() == known
                assert page.get_by_text(f"on {40 if known else 5} samples").count() == 1
