// The page's state lives after the # of its address, so that any view can be bookmarked and sent.

function state() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

function address(values) {
  return `#${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`;
}

/** Note a change of state that the page has already drawn. */
function remember(changes) {
  history.replaceState(null, "", address({ ...state(), ...changes }));
}

function link(values, ...children) {
  return h("a", { href: address(values) }, children);
}

/** A link to a run's page, or just the text where a report holds no more of the run than its rate. */
function runLink(run, ...children) {
  return run.held ? link({ view: "run", run: run.id }, children) : h("span", children);
}

function samplesLink(runId, filters, ...children) {
  const group = filters.group === "total" ? null : filters.group;
  return link({ view: "samples", run: runId, ...filters, group }, children);
}

/** A link to what changed since the baseline that a night held the run against. */
function baselineLink(run) {
  const base = runsById.get(run.night?.baseline);
  return canCompare(base, run) && link({ view: "compare", base: base.id, new: run.id }, "See what flipped");
}
