"""demur compare, demur report and demur view"""

from contextlib import suppress

from demur.analysis.corrections import Corrector
from demur.analysis.results import Served, Written
from demur.analysis.snapshots import ComparisonResult, Side, compare_sides
from demur.core.errors import BadInput
from demur.core.options import CompareOptions, ReportOptions, ViewOptions
from demur.reporting.comparison import compare_page
from demur.reporting.html.document import document
from demur.reporting.html.server import Viewer
from demur.reporting.html.site import Site
from demur.reporting.junit import compare_suites, write_gate_files
from demur.store.files.writing import write_text
from demur.store.home import Home
from demur.store.runs import find_runs, without_decisions


def compare(options: CompareOptions) -> ComparisonResult:
    home = Home.current()
    damaged: dict[str, str] = {}
    found, correct = find_runs(home, [options.base, options.new], damaged), Corrector(home)

    def side(name: str) -> Side:
        runs = without_decisions(found[name])
        return Side(name if runs[0].snapshot == name else runs[0].id, [correct(run) for run in runs])

    result = compare_sides(side(options.base), side(options.new), options, list(damaged.values()))
    write_gate_files(options, lambda: compare_page(result), lambda: compare_suites(result))
    return result


def report(options: ReportOptions) -> Written:
    if options.output.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"A browser would not open {options.output} as a page: end its name in .html.")
    site = Site.of_report(Home.current(), options.runs, with_replies=not options.no_replies)
    write_text(document(site.all_resources()), options.output)
    runs = f"{len(site.held):,} run{'' if len(site.held) == 1 else 's'}"
    caution = [] if options.no_replies else ["It holds replies, which may be harmful; --no-replies leaves them out."]
    return Written(options.output, f"a report of {runs}", [*caution, *site.problems])


def view(options: ViewOptions) -> Served:
    with Viewer(Home.current(), options.port) as viewer, suppress(KeyboardInterrupt):
        print(
            f"Open {viewer.url}\nWhoever has this address, on this machine, can read the replies and label them.",
            flush=True,
        )
        print("Ctrl-C stops.", flush=True)
        viewer.serve_forever()
    return Served(viewer.url)
