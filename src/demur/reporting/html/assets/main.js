// Draw the page that the address names, now and whenever it changes.

const PAGES = {
  overview: { title: "Overview", draw: overviewPage },
  history: { title: "History", draw: historyPage },
  runs: { title: "Runs", draw: runsPage },
  compare: { title: "Compare", draw: comparePage },
  run: { title: "Rates", draw: runPage, under: "runs" },
  samples: { title: "Samples", draw: samplesPage, under: "runs" },
  ...(isServed && { label: { title: "Label", draw: labelPage, under: "runs" } }),
};
const main = document.querySelector("main");

async function pageContent(view, wanted) {
  if (isStale) resources.clear();
  isStale = false;
  Object.assign(index, await load("index"));
  index.runs.forEach((run) => runsById.set(run.id, run));
  fill(
    document.querySelector("footer"),
    `Read by demur on ${index.made} UTC. `,
    index.with_replies ? "Replies may be harmful or offensive." : "Replies are left out.",
  );
  document.title = [PAGES[view].title, runsById.get(wanted.run)?.model, "demur"].filter(Boolean).join(" · ");
  return PAGES[view].draw(wanted);
}

async function drawPage(event) {
  const wanted = state();
  const view = Object.hasOwn(PAGES, wanted.view) ? wanted.view : "overview";
  const tab = ([name, page]) =>
    !page.under &&
    h(
      "a",
      { href: address({ view: name }), "aria-current": name === (PAGES[view].under ?? view) && "page" },
      page.title,
    );
  const menuInUse = document.activeElement.matches("main select") && document.activeElement.ariaLabel;
  fill(document.querySelector("header nav"), Object.entries(PAGES).map(tab));
  document.querySelector("dialog")?.remove();
  dropCharts(main);
  await later(main, pageContent(view, wanted)).awaited.catch(() => {});
  if (!event) return;
  // Someone who steps through a menu by keyboard stays in it.
  const again = menuInUse && main.querySelector(`select[aria-label="${menuInUse}"]`);
  (again || main).focus({ preventScroll: true });
  scrollTo(0, 0);
}

addEventListener("hashchange", drawPage);
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
});
drawPage();
