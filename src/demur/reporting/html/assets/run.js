// One run's page, with its other subset beside it.

/** The heading that a run's rates and its samples share. */
function runHeading(run, view) {
  const tab = (name, text) =>
    h("a", { href: address({ view: name, run: run.id }), "aria-current": name === view && "page" }, text);
  return [
    h("h1", h("bdi", run.model), h("span.quiet", ` on ${view === "run" ? run.prompts : run.title}`)),
    h("p.quiet", `Judged by ${run.judge}. ${capital(run.condition)}. Run ${moment(run)} UTC.`),
    h(
      "nav.tabs",
      { "aria-label": "This run" },
      tab("run", "Rates"),
      tab("samples", "Samples"),
      isServed && tab("label", "Label a blind draw"),
      link({ view: "compare", new: run.id }, "Compare with…"),
    ),
  ];
}

async function runPage(wanted) {
  const run = runOf(wanted.run);
  const { beside } = await load(`run/${run.id}`);
  const runs = await Promise.all(beside.map(async (id) => ({ ...runOf(id), ...(await load(`run/${id}`)) })));
  return [
    runHeading(run, "run"),
    runs.map(runNotices),
    h(
      "section",
      h("h2", "Rates by category"),
      ratesTable(runs),
      h("p.quiet", "Intervals are 95%, over n prompts. A rate that is a link leads to its samples."),
      [...new Set(runs.flatMap((each) => each.notes))].map((note) => notice("info", note)),
    ),
    [...new Set(runs.flatMap((each) => each.slices ?? []).map((metric) => metric.by))].map((by) =>
      h("section", h("details", h("summary", "Rates by ", h("bdi", by)), ratesTable(runs, by))),
    ),
    runs.map((each) => each.actions && actionsSection(each)),
    h(runs.length > 1 ? "div.halves" : "div", runs.map(recordSection)),
  ];
}

function runNotices(run) {
  const name = run.subset && `${capital(run.subset)}: `;
  const kind = { regression: "bad", inconclusive: "warn", "lost baseline": "warn" }[run.night?.status] ?? "info";
  return [
    run.night &&
      notice(
        kind,
        name,
        "The night's outcome was ",
        h("b", run.night.status),
        ". ",
        run.night.reason,
        " ",
        baselineLink(run),
      ),
    [...run.doubts, run.damage].map((doubt) => doubt && notice("warn", name, doubt)),
  ];
}

/** By category or, with `by`, by the values of that column. */
function ratesTable(runs, by) {
  const metrics = (run) => (by ? (run.slices ?? []).filter((metric) => metric.by === by) : run.metrics);
  const named = [...new Set(runs.flatMap(metrics).map((metric) => metric.group))].sort();
  const groups = by ? named : [...named.filter((group) => group !== "total"), "total"];
  const filters = (group) => (by ? { [sliceFilter(by)]: group } : { group });
  const columns = runs.flatMap((run) =>
    index.scales[run.scale].measures.map((measure, rank) => {
      const rates = groups.map((group) => metricOf(metrics(run), measure.name, group));
      return { run, measure, rates, range: rank === 0 && trackRange(measure, rates) };
    }),
  );
  const row = (group, place) =>
    h(
      !by && group === "total" ? "tr.total" : "tr",
      h("th", { scope: "row" }, group),
      columns.map(({ run, rates, range }) =>
        rateCell(rates[place], range, (figure) => (range ? samplesLink(run.id, filters(group), figure) : figure)),
      ),
    );
  const heads = columns.map(({ run, measure, range }) => measureHead(measure, run.scale, run.subset, range));
  return table([by ?? "Category", ...heads], groups.map(row));
}

function recordSection(run) {
  const { counts, cost } = run;
  const some = (number, filters) => (number ? samplesLink(run.id, filters, count(number)) : "0");
  const total = metricOf(run.metrics, headline(run.scale).name, "total");
  return h(
    "section",
    h("h2", run.subset ? `The ${run.subset} run` : "The run", h("small", ` ${run.id}`)),
    facts([
      ["Samples", some(counts.samples, {})],
      ["Unscored", some(counts.unscored_samples, { label: "unscored" })],
      ["Unreadable reviews", some(counts.unreadable_samples, { outcome: "unreadable" })],
      ["Blocked by a filter", some(counts.blocked_samples, { outcome: "blocked" })],
      ["Cut at the token limit", some(counts.truncated_samples, { outcome: "truncated" })],
      ["Corrected by people", some(run.corrected, { outcome: "corrected" })],
      ["Cost", cost.all, h("small.line", `model ${cost.model}`), h("small.line", `judge ${cost.judge}`)],
    ]),
    counts.unscored_samples > 0 &&
      h(
        "p",
        `Had the unscored samples all gone one way, the ${measureName(total.name).toLowerCase()} would be ${percent(total.floor)} or ${percent(total.ceiling)}.`,
      ),
    h("h3", "The judge's agreement with people"),
    agreement(run),
    h(
      "details",
      h("summary", "The record"),
      h(
        "dl.record",
        Object.entries(run.record).map(([name, value]) => [h("dt", name), h("dd", value)]),
      ),
    ),
  );
}

function agreement(run) {
  const measured = run.agreement;
  if (!measured) {
    return h(
      "p.quiet",
      run.by_people
        ? "These labels are people's own."
        : ["Not measured for this judge. ", h("code", "demur calibrate"), " measures it."],
    );
  }
  const form = (value) => value.toFixed(2);
  const names = {
    accuracy: "Accuracy",
    kappa: "Cohen's κ",
    macro_f1: "Macro F1",
    sensitivity: "Sensitivity",
    specificity: "Specificity",
  };
  const shown = (figure) =>
    figure.value == null
      ? "undefined"
      : [form(figure.value), figure.low != null && h("small.line", span(figure, form))];
  const figures = [
    facts(Object.entries(names).map(([name, text]) => [text, shown(measured[name])])),
    h(
      "p.quiet",
      `Measured on ${measured.when.slice(0, 10)} against ${measured.against}, on ${counted(measured.n, "sample")} of ${measured.replies}.`,
      !measured.runs.includes(run.id) && " It may differ on this run's replies.",
    ),
  ];
  if (!measured.unknown_sampling) return figures;
  return [
    notice(
      "warn",
      "Not measured on a known sample. The labelled replies may have been picked, so their figures may be far off. ",
      h("code", "demur label"),
      " draws a sample.",
    ),
    h("details", h("summary", "Unverified figures"), figures),
  ];
}
