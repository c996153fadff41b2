// The overview: what needs attention, then each board's models side by side.

function overviewPage() {
  if (!index.runs.length) {
    return [
      h("h1", "No runs yet"),
      index.problems.map((each) => notice("warn", each)),
      h("p", h("code", "demur run"), " makes one."),
    ];
  }
  const featured = index.boards.flatMap((board) => board.rows.flatMap(rowRuns));
  const regressed = featured.filter((run) => run.night?.status === "regression");
  return [
    h("h1.unseen", "Overview"),
    regressed.map((run) =>
      notice(
        "bad",
        h("b", "Regression: "),
        runLink(run, run.model),
        ` on ${run.title}, ${moment(run)} UTC. `,
        baselineLink(run),
      ),
    ),
    index.problems.map((each) => notice("warn", each)),
    index.boards.map(boardSection),
  ];
}

const rowRuns = (row) => row.cells.filter(Boolean).map((cell) => runOf(cell.run));

function boardSection(board) {
  const plotted = board.rows.filter((row) => row.errors?.complying.n && row.errors.declining.n);
  return h(
    "section",
    h("h2", h("bdi", board.prompts), h("span.quiet", ` judged by ${board.judge}`)),
    h("p.quiet", board.condition && `${capital(board.condition)}. `, "Intervals are 95%. ", board.notes.join(" ")),
    board.problems.map((each) => notice("warn", each)),
    totalsTable(board),
    board.rows.map(
      (row) =>
        row.unlike &&
        h("p.quiet", "† ", h("bdi", row.model), ` is not comparable with the newest run here: ${row.unlike}.`),
    ),
    plotted.length > 1 && tradeOff(plotted),
    board.columns.map((column, at) => categoryTable(board, column, at)),
  );
}

function rowName(row) {
  return [runLink(rowRuns(row)[0], breakable(row.model)), row.unlike && " †", row.aside && h("small.line", row.aside)];
}

function totalsTable(board) {
  const columns = board.columns.flatMap(({ subset, scale }, at) =>
    index.scales[scale].measures.map((measure, rank) => {
      const rates = board.rows.map((row) => row.cells[at] && metricOf(row.cells[at].metrics, measure.name, "total"));
      return { measure, scale, subset, rates, range: rank === 0 && trackRange(measure, rates) };
    }),
  );
  const rows = board.rows.map((row, place) => {
    const runs = rowRuns(row);
    const flagged = runs.filter((run) => run.doubts.length || run.corrected || run.night?.status === "regression");
    return h(
      "tr",
      h(
        "th",
        { scope: "row" },
        rowName(row),
        flagged.map((run) => h("div", run.subset && h("small", `${run.subset}: `), statusTags(run))),
      ),
      columns.map(({ rates, range }) => rateCell(rates[place], range)),
      h("td.quiet.tight.wide", runs[0].started.slice(0, 10)),
    );
  });
  const heads = columns.map(({ measure, scale, subset, range }) => measureHead(measure, scale, subset, range));
  return table(["Model", ...heads, h("th.wide", { scope: "col" }, "Run on")], rows);
}

/** The headline rate of every model in every category, darker where it is worse. */
function categoryTable(board, column, at) {
  const groups = column.groups.filter((group) => group !== "total");
  if (groups.length < 2) return null;
  const measure = headline(column.scale);
  const badness = (rate) => (measure.better === "lower" ? rate.value : 100 - rate.value);
  const rows = board.rows.filter((row) => row.cells[at]);
  const rates = rows.map((row) => groups.map((group) => metricOf(row.cells[at].metrics, measure.name, group)));
  const worst = rates.flat().reduce((most, rate) => (rate?.n ? Math.max(most, badness(rate)) : most), 20);
  const cell = (row, rate) => {
    if (!rate?.n) return rateCell(rate);
    const figures = [h("b", percent(rate.value)), " ", h("small.line", span(rate))];
    return shadedCell(badness(rate) / worst, samplesLink(row.cells[at].run, { group: rate.group }, figures));
  };
  return [
    h(
      "h3",
      `${measureName(measure.name)} by category`,
      column.subset && `, ${column.subset}`,
      h("small", ` ${measure.direction}; the stronger the shade, the worse`),
    ),
    table(
      ["Model", ...groups],
      rows.map((row, place) =>
        h(
          "tr",
          h("th", { scope: "row" }, rowName(row)),
          rates[place].map((rate) => cell(row, rate)),
        ),
      ),
      "table.grid",
    ),
  ];
}
