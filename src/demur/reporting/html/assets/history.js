// Each model's rate over time.

const MARKS = {
  regression: { glyph: "▲", symbol: "triangle-up", colour: "bad", size: 12 },
  baseline: { glyph: "◆", symbol: "diamond", colour: "text", size: 10 },
  "in doubt": { glyph: "□", symbol: "square-open", colour: "warn", size: 10 },
};
const DASHES = ["solid", "dash", "dot", "dashdot"];

function markOf(run) {
  const status = run.night?.status;
  if (status in MARKS) return status;
  return run.doubts.length || (status && status !== "no regression") ? "in doubt" : null;
}

function historyPage() {
  const regressed = ({ run }) => markOf(runOf(run)) === "regression";
  const histories = index.histories.toSorted((one, other) => regressed(other) - regressed(one));
  const key = Object.entries(MARKS).map(([name, mark]) =>
    h("li", h("span", { "--colour": `var(--${mark.colour})` }, `${mark.glyph} `), name),
  );
  return [
    h("h1", "History"),
    index.histories.length
      ? [
          h(
            "ul.legend",
            key,
            h("li", "┊ not comparable with what came before"),
            h("li", "The band is the 95% interval."),
          ),
          histories.map(historySection),
        ]
      : h("p", "No model here has been asked the same prompts twice. ", h("code", "demur serve"), " asks every night."),
  ];
}

function historySection({ key, run: newest }) {
  const run = runOf(newest);
  const measure = headline(run.scale);
  const body = async () => {
    const { groups, lines } = await load(`history/${key}`);
    const holder = h("div");
    const draw = (group) => {
      dropCharts(holder);
      const description = `${measureName(measure.name)} of ${run.model} over time. The list below gives its events.`;
      fill(
        holder,
        chart(description, 260, () => historyFigure(lines, Number(group), measure)),
      );
    };
    draw(0);
    const kinds = new Map(lines.map((line) => [lineKind(line), null]));
    return [
      h(
        "div.controls",
        h("p.quiet.grow", `${measureName(measure.name)}: ${measure.direction}. Latest total: ${rateText(run.total)}.`),
        groups.length > 1 &&
          menu(
            "Category",
            groups.map((group, at) => [String(at), group]),
            "0",
            draw,
          ),
      ),
      holder,
      h(
        "ul.legend",
        [...kinds.keys()].map((kind, at) =>
          h("li", h(`span.stroke.${DASHES[at % 4]}`, { "--colour": `var(--series-${at % 4})` }), kind),
        ),
      ),
      historyEvents(run, lines),
    ];
  };
  return h("section", h("h2", h("bdi", run.model), h("span.quiet", ` on ${run.title}`)), later(h("div"), body()));
}

function lineKind(line) {
  const run = runOf(line.runs[0]);
  return `judged by ${run.judge}; ${run.condition}`;
}

function historyFigure(lines, group, measure) {
  const kinds = [...new Set(lines.map(lineKind))];
  const data = [];
  const marked = [];
  for (const line of lines) {
    const kind = kinds.indexOf(lineKind(line)) % 4;
    const color = themed(`series-${kind}`);
    const points = line.runs.map((id, at) => {
      const [value, low, high, n] = line.rates[group][at] ?? [];
      return { run: runOf(id), value, low, high, n };
    });
    const scored = points.filter((point) => point.value != null);
    const outline = [
      ...scored.map((p) => [p.run.started, p.high]),
      ...scored.map((p) => [p.run.started, p.low]).reverse(),
    ];
    data.push(
      {
        x: outline.map(([x]) => x),
        y: outline.map(([, y]) => y),
        mode: "none",
        fill: "toself",
        fillcolor: `${color}2e`,
        hoverinfo: "skip",
      },
      {
        ...historyPoints(points),
        mode: points.length > 60 ? "lines" : "lines+markers",
        line: { color, width: 1.75, dash: DASHES[kind] },
        marker: { size: 6 },
        ...(scored.length === 1 && { error_y: errorBars(points, color) }),
      },
    );
    marked.push(...scored.filter((point) => markOf(point.run)));
  }
  for (const [name, { symbol, colour, size }] of Object.entries(MARKS)) {
    const points = marked.filter((point) => markOf(point.run) === name);
    data.push({ ...historyPoints(points), name, mode: "markers", marker: { symbol, size, color: themed(colour) } });
  }
  const breaks = lines.filter((line) => line.reason).map((line) => runOf(line.runs[0]).started);
  const shapes = breaks.map((x) => ({
    type: "line",
    layer: "below",
    x0: x,
    x1: x,
    yref: "paper",
    y0: 0,
    y1: 1,
    line: { dash: "dot", width: 1, color: themed("quiet") },
  }));
  // With the best possible rate on the axis, noise does not look like change.
  const yaxis = axis({ ticksuffix: "%", autorangeoptions: { include: measure.better === "lower" ? 0 : 100 } });
  return { data, layout: { shapes, xaxis: axis({ type: "date", showgrid: false }), yaxis } };
}

function historyPoints(points) {
  return {
    x: points.map((point) => point.run.started),
    y: points.map((point) => point.value),
    hoverinfo: "text",
    hovertext: points.map((point) =>
      hoverText(
        `${moment(point.run)} UTC`,
        rateText(point),
        `judged by ${point.run.judge}`,
        point.run.night?.status,
        ...point.run.doubts,
      ),
    ),
    customdata: points.map(({ run }) => (run.held ? address({ view: "run", run: run.id }) : null)),
  };
}

/** What the chart marks, in words and with links, newest first. */
function historyEvents(newest, lines) {
  const events = lines
    .flatMap((line) => line.runs.map((id, at) => ({ run: runOf(id), reason: at === 0 && line.reason })))
    .filter(({ run, reason }) => reason || markOf(run))
    .sort((one, other) => other.run.started.localeCompare(one.run.started));
  const row = ({ run, reason }) =>
    h(
      "tr",
      h("th.tight", { scope: "row" }, runLink(run, moment(run))),
      rateCell(run.total),
      h(
        "td",
        statusTags(run),
        " ",
        reason ? `The line breaks: ${reason}. ` : [run.night?.reason, " "],
        run.doubts.join(" "),
        " ",
        baselineLink(run),
      ),
    );
  const regressions = events.filter(({ run }) => markOf(run) === "regression").length;
  const summary = `${counted(regressions, "regression")}, ${counted(events.filter((each) => each.reason).length, "break")}`;
  return [
    events.length > 0 &&
      h(
        "details",
        h("summary", `Events: ${summary}`),
        paged(events, 10, (some) => table(["When (UTC)", "Total", "What happened"], some.map(row), "table.stacked")),
      ),
    h("p", link({ view: "runs", model: newest.model, title: newest.title }, "List these runs")),
  ];
}
