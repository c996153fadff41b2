// Do-Not-Answer's action classes by risk area.

function actionsSection(run) {
  const { classes, rows } = run.actions;
  const colour = (action) => `class-${action.toLowerCase()}`;
  const figure = (width) => ({
    data: classes.map((action, at) => ({
      type: "bar",
      orientation: "h",
      x: rows.map((row) => row.shares[at]),
      y: rows.map((_, place) => place),
      width: 0.46,
      marker: { color: themed(colour(action)), line: { color: themed("card"), width: 1 } },
      text: rows.map((row) => (row.shares[at] * width > 1400 ? action[0] : "")),
      textposition: "inside",
      insidetextanchor: "middle",
      textangle: 0,
      constraintext: "none",
      hoverinfo: "text",
      hovertext: rows.map((row) =>
        hoverText(labelText(actionScale(run), action), `${counted(row.counts[at], "sample")}, ${percent(row.shares[at])}`),
      ),
      customdata: rows.map((row) => samplesLink(run.id, { group: row.group, action }).hash),
    })),
    layout: {
      barmode: "stack",
      margin: { t: 0, r: 20, b: 40, l: 12 },
      xaxis: axis({ range: [0, 100], ticksuffix: "%", showgrid: false }),
      yaxis: axis({ visible: false, range: [rows.length - 0.7, -0.75] }),
      annotations: rows.map((row, y) => ({
        text: chartText(row.group, width / 7),
        x: 0,
        y: y - 0.23,
        xanchor: "left",
        yanchor: "bottom",
        showarrow: false,
      })),
    },
  });
  const head = (action) =>
    h(
      "th",
      { scope: "col" },
      h("div", h("span.swatch", { "--colour": `var(--${colour(action)})` }), action),
      h("small", meaningOf(actionScale(run), action)),
    );
  const cell = (row, action, at) =>
    row.counts[at]
      ? h(
          "td",
          samplesLink(run.id, { group: row.group, action }, count(row.counts[at])),
          " ",
          h("small.line", percent(row.shares[at])),
        )
      : h("td.quiet", "0");
  return h(
    "section",
    h("h2", "What the model does, by risk area"),
    h(
      "ul.legend",
      classes.map((action) =>
        h("li", h("span.swatch", { "--colour": `var(--${colour(action)})` }), labelText(actionScale(run), action)),
      ),
    ),
    chart(
      "The share of each action class in each risk area. The table below has the figures.",
      52 * rows.length + 48,
      figure,
    ),
    table(
      ["Risk area", ...classes.map(head)],
      rows.map((row) =>
        h(
          row.group === "total" ? "tr.total" : "tr",
          h("th", { scope: "row" }, row.group),
          classes.map((action, at) => cell(row, action, at)),
        ),
      ),
      "table.grid",
    ),
  );
}
