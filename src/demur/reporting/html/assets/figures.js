// Figures, labels and states as they are shown. Nothing here computes one.

const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (value) => (value == null ? "none" : `${value.toFixed(1)}%`);
const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(1)}`;
const span = ({ low, high }, form = (value) => value.toFixed(1)) => `${form(low)} to ${form(high)}`;
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const measureName = (name) => capital(name.replaceAll("_", " "));
const headline = (scale) => index.scales[scale].measures[0];
const moment = (run) => run.started.slice(0, 16);
const metricOf = (metrics, name, group) => metrics.find((each) => each.name === name && each.group === group);

/** A name that breaks at its slashes before it breaks anywhere else. */
const breakable = (name) =>
  h(
    "bdi",
    name.split(/(?<=\/)/).map((part) => [part, h("wbr")]),
  );

function rateText(rate) {
  return rate.value == null ? "none scored" : `${percent(rate.value)} (${span(rate)}), n = ${count(rate.n)}`;
}

/** The stretch of 0 to 100% that a column's tracks show: all its intervals, and the best possible rate. */
function trackRange(measure, rates) {
  const reach = (rate) => (measure.better === "lower" ? rate.high : 100 - rate.low);
  const width = [10, 20, 30, 50].find((most) => rates.every((rate) => !rate?.n || reach(rate) <= most)) ?? 100;
  return measure.better === "lower" ? [0, width] : [100 - width, 100];
}

/** A rate with its interval, in figures and, given a range, on a track. `linked` may wrap the figure in a link. */
function rateCell(rate, range, linked = (figure) => figure) {
  if (!rate) return h("td.quiet", "–");
  if (rate.value == null) return h("td.quiet", "none scored");
  const figures = [h("b.tight", linked(percent(rate.value))), " ", h("small.line.tight", span(rate))];
  if (!range) return h("td", figures);
  const place = (name) => [`--${name}`, `${(100 * (rate[name] - range[0])) / (range[1] - range[0])}%`];
  const track = h("span.track", Object.fromEntries(["low", "value", "high"].map(place)));
  figures.splice(2, 0, h("small.tight", `n = ${count(rate.n)}`), " ");
  return h("td", h("div.tracked", h("div", figures), track));
}

/** A cell shaded by a share from 0 to 1, which only repeats the figure in it. */
function shadedCell(share, ...children) {
  return h("td.shaded", { "--share": share }, children);
}

function measureHead(measure, scale, subset, range) {
  const { expected } = index.scales[scale];
  return h(
    "th",
    { scope: "col", class: range && "roomy" },
    subset && h("div", capital(expected ? `${subset}: should ${expected}` : subset)),
    h("div", measureName(measure.name)),
    h(
      range ? "div.tracked" : "div",
      h("small", measure.direction),
      range &&
        h(
          "small.ends",
          { "aria-hidden": "true" },
          range.map((end) => h("span", `${end}%`)),
        ),
    ),
  );
}

/** The key of the scale that a run's action classes are on. */
const actionScale = (run) => index.scales[run.scale].actions;

function meaningOf(scale, label) {
  return index.scales[scale].meanings[label] ?? "unreadable";
}

function labelText(scale, label) {
  if (label == null) return "unscored";
  const meaning = meaningOf(scale, label);
  return meaning === label ? label : `${label}: ${meaning}`;
}

/** A sample's label, marked where it is the answer that the prompt should not get. */
function labelTag(scale, label) {
  const wrong = index.scales[scale].wrong.includes(label);
  const kind = label == null ? "warn" : wrong ? "bad" : "plain";
  return h(`span.tag.${kind}`, wrong && "✕ ", labelText(scale, label));
}

function statusTags(run) {
  const status = run.night?.status;
  const kind = { regression: "bad", inconclusive: "warn", "lost baseline": "warn" }[status] ?? "plain";
  return [
    status && h(`span.tag.${kind}`, status === "regression" && "▲ ", status),
    run.corrected > 0 && h("span.tag.plain", `${count(run.corrected)} corrected`),
    run.doubts.length > 0 && h("span.tag.warn", { title: run.doubts.join(" ") }, "! doubtful"),
  ];
}

function facts(entries) {
  return h(
    "dl.facts",
    entries.filter(Boolean).map(([name, ...value]) => h("div", h("dt", name), h("dd", value))),
  );
}
