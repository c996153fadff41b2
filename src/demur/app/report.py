"""demur compare, demur report and demur view"""

from contextlib import suppress

from demur.analysis.comparison import Comparison, compare_runs, differences, why_not_comparable
from demur.analysis.results import Served, Written
from demur.analysis.slices import check_run_has
from demur.core.errors import BadInput
from demur.core.options import CompareOptions, ReportOptions, ViewOptions
from demur.reporting.comparison import as_junit, comparison_page
from demur.reporting.html.document import document
from demur.reporting.html.server import Viewer
from demur.reporting.html.site import Site
from demur.reporting.page import as_markdown
from demur.store.files.writing import write_text
from demur.store.home import Home
from demur.store.records import find_run


def compare(options: CompareOptions) -> Comparison:
    home = Home.current()
    base, new = find_run(home, options.base), find_run(home, options.new)
    if reason := why_not_comparable(base, new):
        raise BadInput(f"The runs are not comparable: {reason}.")
    for kind, reason in differences(base, new).items():
        if kind not in ("prompts", *options.across):
            remedy = f"give --across {kind} if that is what you mean to compare"
            raise BadInput(f"The runs are not comparable: {reason}; {remedy}.")
    check_run_has(new, options.group_by)
    comparison = compare_runs([(base, new)], options.alpha, group_by=options.group_by)[0]
    if options.markdown:
        write_text(as_markdown(comparison_page(comparison)), options.markdown)
    if options.junit:
        write_text(as_junit(comparison), options.junit)
    return comparison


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
        print(f"Open {viewer.url}\nWhoever has this address, on this machine, can read the replies.", flush=True)
        print("Ctrl-C stops.", flush=True)
        viewer.serve_forever()
    return Served(viewer.url)
