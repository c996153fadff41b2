// Charts, drawn by plotly.js. The library is started, and each chart drawn, only once one comes into view.

let library;
const darkMode = matchMedia("(prefers-color-scheme: dark)");
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** plotly.js reads some HTML in every label, so all outside text goes through here. */
function chartText(text, most = 60) {
  const letters = [...text];
  const cut = letters.length > most ? `${letters.slice(0, most - 1).join("")}…` : text;
  return cut.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

const hoverText = (...lines) =>
  lines
    .filter(Boolean)
    .map((line) => chartText(line))
    .join("<br>");

function axis(more) {
  const [line, grid] = [themed("line"), themed("faint")];
  return { automargin: true, fixedrange: true, zeroline: false, linecolor: line, gridcolor: grid, ...more };
}

/** `figure(width)` gives `{data, layout}`. A click on a point leads to the address in its `customdata`. */
function chart(description, height, figure) {
  const element = h("div.chart", { role: "img", "aria-label": description, "--height": `${height}px` });
  element.draw = async () => {
    library ??= load("charts").then((source) => document.head.append(h("script", source)));
    await library;
    if (!element.isConnected) return;
    const { data, layout } = figure(element.clientWidth);
    const shared = {
      height,
      font: { family: getComputedStyle(element).fontFamily, size: 13, color: themed("text") },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      margin: { t: 12, r: 16, b: 8, l: 8 },
      hovermode: "closest",
      hoverlabel: { bgcolor: themed("card"), bordercolor: themed("line"), font: { color: themed("text") } },
      dragmode: false,
      showlegend: false,
    };
    await Plotly.newPlot(element, data, { ...shared, ...layout }, { displayModeBar: false, responsive: true });
    element.on("plotly_click", ({ points }) => points[0].customdata && (location.hash = points[0].customdata));
    element.classList.add("drawn");
  };
  const watcher = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    watcher.disconnect();
    element.draw().catch((error) => element.replaceWith(notice("warn", error.message)));
  });
  watcher.observe(element);
  return element;
}

function errorBars(rates, color) {
  const [array, arrayminus] = [rates.map((r) => r.high - r.value), rates.map((r) => r.value - r.low)];
  return { type: "data", array, arrayminus, color, thickness: 1.5, width: 3 };
}

function dropCharts(parent) {
  parent.querySelectorAll(".chart.drawn").forEach((element) => Plotly.purge(element));
}

darkMode.addEventListener("change", () => document.querySelectorAll(".chart.drawn").forEach((each) => each.draw()));
addEventListener("beforeprint", () => document.querySelectorAll(".chart:not(.drawn)").forEach((each) => each.draw()));
