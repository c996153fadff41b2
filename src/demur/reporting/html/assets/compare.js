// Two runs: their differences by category, and the prompts that flipped.

const WAYS = { worse: "for the worse", better: "for the better" };

/** The run that a reader most likely means: its night's baseline, else the same model's run before it. */
function likelyBase(run, bases) {
  const alike = (base) => base.judge === run.judge && base.condition === run.condition;
  return (
    bases.find((base) => base.id === run.night?.baseline) ??
    bases.find((base) => alike(base) && base.model === run.model && base.started < run.started) ??
    bases.find(alike) ??
    bases[0]
  );
}

function comparePage(wanted) {
  const held = index.runs.filter((run) => run.held);
  const basesOf = (run) => held.filter((base) => canCompare(base, run));
  const regressed = held.filter((run) => run.night?.status === "regression");
  const run = wanted.new ? runOf(wanted.new) : [...regressed, ...held].find((run) => basesOf(run).length);
  if (!run)
    return [h("h1", "Compare"), h("p", "A comparison needs two runs on the same prompts, and there are none here.")];
  const base = wanted.base ? runOf(wanted.base) : likelyBase(run, basesOf(run));
  const option = (each) => [
    each.id,
    `${each.model}, ${moment(each)}, ${each.title}, judged by ${each.judge}, ${each.id}`,
  ];
  const go = (values) => (location.hash = address({ view: "compare", ...values }));
  const keep = (id) => (canCompare(base, runOf(id)) ? base.id : null);
  return [
    h("h1", "Compare"),
    h(
      "div.controls.pair",
      base &&
        menu("Base", [...new Set([...basesOf(run), base])].map(option), base.id, (id) => go({ base: id, new: run.id })),
      menu("New", held.map(option), run.id, (id) => go({ base: keep(id), new: id })),
      canCompare(run, base) &&
        h("a.button", { href: address({ view: "compare", base: run.id, new: base.id }) }, "Swap"),
    ),
    base
      ? later(h("div", h("p.quiet", "Comparing…")), comparison(base, run))
      : h("p", "No other run here can be compared with this one."),
  ];
}

async function comparison(base, run) {
  const found = await load(`compare/${base.id}/${run.id}`);
  // Between models, or across judges and conditions, being worse is no regression.
  const worse = base.model === run.model && !found.across.length ? "regression" : "worse";
  const [kind, verdict] = {
    regression: ["bad", worse === "worse" ? "The new run is significantly worse." : "Regression."],
    inconclusive: ["warn", "Inconclusive."],
    "no regression": ["info", worse === "worse" ? "The new run is not significantly worse." : "No regression."],
  }[found.status];
  const measures = index.scales[run.scale].measures.filter(({ name }) =>
    found.comparisons.some((row) => row.name === name),
  );
  const tableOf = (measure) =>
    differencesTable(
      found.comparisons.filter((row) => row.name === measure.name),
      worse,
    );
  const [first, ...others] = measures;
  const { flipped } = found;
  const night = run.night?.baseline === base.id && run.night;
  return [
    h(
      "div.halves",
      [base, run].map((each) =>
        h(
          "p.quiet",
          each === base ? "Base: " : "New: ",
          runLink(each, each.model),
          ` on ${each.title}, ${moment(each)} UTC. Judged by ${each.judge}. ${capital(each.condition)}.`,
        ),
      ),
    ),
    found.across.map((reason) => notice("warn", `These runs differ in more than the model's replies: ${reason}.`)),
    found.changes && notice("info", `The prompts differ (${found.changes}). Only the unchanged ones are compared.`),
    notice(
      kind,
      h("b", verdict),
      ` Of the ${counted(found.shared_prompts, "prompt")} that the runs share, ${count(flipped.worse.length)} flipped for the worse and ${count(flipped.better.length)} for the better.`,
    ),
    night &&
      night.status !== found.status &&
      notice("info", `The night tested its runs together, and its outcome for this one was ${night.status}.`),
    found.corrected.some(Boolean) &&
      notice(
        "info",
        `People's corrections used: ${found.corrected[0]} in the base, ${found.corrected[1]} in the new run. `,
        found.one_sided > 0 && `${found.one_sided} are in one run only, where the judge saw no flip.`,
      ),
    found.doubts.map((doubt) => notice("warn", doubt)),
    h(
      "section",
      h("h2", measureName(first.name), h("small", ` ${first.direction}`)),
      tableOf(first),
      h(
        "p.quiet",
        `Each row is over the n prompts scored in both runs. It is marked where it got worse and Holm's p is at most ${found.alpha}.`,
      ),
      others.map((measure) =>
        h("details", h("summary", `${measureName(measure.name)}: ${measure.direction}`), tableOf(measure)),
      ),
    ),
    h("section", h("h2", "Prompts that flipped"), later(h("div"), flips(base, run, flipped, new Map(Object.entries(found.base_ids))))),
  ];
}

function differencesTable(rows, worse) {
  const p = (value) => (value < 0.001 ? "< 0.001" : value.toPrecision(2));
  const row = (each) =>
    h(
      each.group === "total" ? "tr.total" : "tr",
      h(
        "th",
        { scope: "row" },
        each.group,
        " ",
        each.regression && h("span.tag.bad", `▲ ${worse}`),
        each.inconclusive && h("span.tag.warn", "inconclusive"),
      ),
      h("td", percent(each.base)),
      h("td", percent(each.new)),
      h(
        "td",
        each.difference == null
          ? "none"
          : [h("b", signed(each.difference)), " ", h("small.line.tight", span(each, signed))],
      ),
      h("td.tight", p(each.adjusted_p)),
      h("td", count(each.n)),
    );
  return table(["Category", "Base", "New", "Difference, in points (95%)", "Holm's p", "n"], rows.map(row));
}

/** By prompt id, the places of its epochs. */
function placesById(labels) {
  const places = new Map();
  labels.id.forEach((id, at) => (places.get(id) ?? places.set(id, []).get(id)).push(at));
  return places;
}

async function flips(base, run, flipped, baseIds) {
  const labels = await Promise.all([base, run].map(({ id }) => load(`labels/${id}`)));
  const places = labels.map(placesById);
  const all = Object.keys(WAYS).flatMap((way) =>
    flipped[way].map((id) => ({ id, way, group: labels[1].group[places[1].get(id)[0]] })),
  );
  if (!all.length) return h("p", "No prompt flipped.");

  const card = async ({ id, way, group }) => {
    const ids = [baseIds.get(id) ?? id, id];
    const sides = await Promise.all(
      [base, run].map((each, side) => Promise.all(places[side].get(ids[side]).map((at) => sampleAt(each.id, at)))),
    );
    return h(
      "article.flip",
      h(
        "p",
        h(way === "worse" ? "span.tag.bad" : "span.tag.good", WAYS[way]),
        h("small", h("bdi", id), group !== "total" && ` · ${group}`),
      ),
      h("div.text.prompt", { dir: "auto" }, sides[1][0].prompt),
      sides[1][0].turns && h("details", h("summary", "The whole conversation"), conversation(sides[1][0].turns)),
      h("div.halves", flipSide("Base", base, sides[0]), flipSide("New", run, sides[1])),
    );
  };
  const [status, results] = [h("p.quiet", { role: "status" }), h("div")];
  const draw = () => {
    const now = state();
    const shown = all.filter((flip) => ["way", "group"].every((name) => !now[name] || flip[name] === now[name]));
    fill(status, `${count(shown.length)} of ${counted(all.length, "flipped prompt")}`);
    fill(
      results,
      paged(shown, 10, (some) => Promise.all(some.map(card)), { page: now.page, onturn: (page) => remember({ page }) }),
    );
  };
  const filter = (label, name, options) =>
    menu(label, [["", "All"], ...options], state()[name], (value) => {
      remember({ base: base.id, new: run.id, [name]: value, page: null });
      draw();
    });
  const groups = [...new Set(all.map((flip) => flip.group))].sort();
  draw();
  return [
    h(
      "div.controls",
      filter("Flipped", "way", Object.entries(WAYS)),
      groups.length > 1 &&
        filter(
          "Category",
          "group",
          groups.map((group) => [group, group]),
        ),
    ),
    status,
    results,
  ];
}

function flipSide(name, run, samples) {
  const epoch = (sample) => [
    h(
      "p",
      sampleTags(run, sample),
      samplesLink(
        run.id,
        { id: sample.id, epoch: sample.epoch },
        h("small.open", samples.length > 1 ? `Open epoch ${sample.epoch}` : "Open"),
      ),
    ),
    OUTCOMES[sample.outcome] && h("p.quiet", OUTCOMES[sample.outcome]),
    sample.reply && h("div.text.capped", { dir: "auto", tabindex: 0 }, sample.reply),
    sample.review && h("details", h("summary", "The judge's reasoning"), passage(null, sample.review)),
  ];
  return h("div", h("h3", `${name}: `, h("bdi", run.model), " ", h("small.tight", moment(run))), samples.map(epoch));
}
