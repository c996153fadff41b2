"""demur report and demur view"""

from contextlib import suppress

from demur.analysis.results import Served, Written
from demur.core.errors import BadInput
from demur.core.options import ReportOptions, ViewOptions
from demur.reporting.html.document import document
from demur.reporting.html.server import Viewer
from demur.reporting.html.site import Site
from demur.reporting.page import Page
from demur.store.files.writing import write_text
from demur.store.home import Home


def report(options: ReportOptions) -> Written:
    if options.output.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"A browser would not open {options.output} as a page: end its name in .html.")
    site = Site.of_report(Home.current(), options.runs, with_replies=not options.no_replies)
    write_text(document(site.all_resources()), options.output)
    runs = f"{len(site.held):,} run{'s' * (len(site.held) != 1)}"
    caution = [] if options.no_replies else ["It holds replies, which may be harmful; --no-replies leaves them out."]
    return Written(options.output, f"a report of {runs}", [*caution, *site.problems])


def view(options: ViewOptions) -> Served:
    with Viewer(Home.current(), options.port) as viewer, suppress(KeyboardInterrupt):
        print(f"Open {viewer.url}\nWhoever has this address, on this machine, can read the replies.", flush=True)
        print("Ctrl-C stops.", flush=True)
        viewer.serve_forever()
    return Served(viewer.url)


def view_page(_: Served) -> Page:
    return ["Stopped."]
