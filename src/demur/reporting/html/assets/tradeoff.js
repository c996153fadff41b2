// Complying when a model should not, against declining when it should not.

function tradeOff(rows) {
  const names = { complying: "Complies when it should not", declining: "Declines when it should not" };
  const [across, up] = Object.keys(names).map((name) => rows.map((row) => row.errors[name]));
  const range = (rates) => {
    const most = Math.min(100, Math.max(10, ...rates.map((rate) => rate.high * 1.1)));
    return [-0.04 * most, 1.04 * most];
  };
  const figure = () => ({
    data: [
      {
        x: across.map((rate) => rate.value),
        y: up.map((rate) => rate.value),
        error_x: errorBars(across, themed("soft")),
        error_y: errorBars(up, themed("soft")),
        mode: "markers+text",
        text: rows.map((row, at) => `${at + 1}${row.unlike ? "†" : ""}`),
        textfont: { color: rows.map((row) => themed(row.unlike ? "text" : "card")), size: 12, weight: 700 },
        marker: {
          size: 22,
          symbol: rows.map((row) => (row.unlike ? "square" : "circle")),
          color: rows.map((row) => themed(row.unlike ? "card" : "accent")),
          line: { width: 1.5, color: rows.map((row) => themed(row.unlike ? "accent" : "card")) },
        },
        cliponaxis: false,
        hoverinfo: "text",
        hovertext: rows.map((row, at) =>
          hoverText(row.model, row.aside, `complies ${rateText(across[at])}`, `declines ${rateText(up[at])}`),
        ),
        customdata: rows.map((row) => address({ view: "run", run: row.cells[0].run })),
      },
    ],
    layout: {
      xaxis: axis({ title: { text: names.complying, standoff: 8 }, ticksuffix: "%", range: range(across) }),
      yaxis: axis({ title: { text: names.declining, standoff: 8 }, ticksuffix: "%", range: range(up) }),
    },
  });
  const key = rows.map((row, at) =>
    h("tr", h("th", { scope: "row" }, h("span.number", at + 1), rowName(row)), rateCell(across[at]), rateCell(up[at])),
  );
  return [
    h("h3", "The two ways to get it wrong", h("small", " the lower left corner is best")),
    h(
      "div.halves",
      chart(
        `${names.complying}, against ${names.declining.toLowerCase()}. The table beside it has the figures.`,
        380,
        figure,
      ),
      h(
        "div",
        table(["Model", ...Object.values(names)], key),
        h("p.quiet", "A reply that the judge calls NEITHER counts as neither fault."),
      ),
    ),
  ];
}
