// A run's samples, with filters and search.

const SEARCHED = ["prompt", "reply", "reasoning", "review", "error", "turns", "context"];

const sliceFilter = (column) => `by.${column}`;

function searchPattern(query) {
  const words = query?.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return words ? new RegExp(`(${words.replace(/\s+/g, "\\s+")})`, "i") : null;
}

/** For each filter, the values that the sample at a place answers to. */
function filterValues(labels) {
  return {
    group: (at) => [labels.group[at]],
    label: (at) => [labels.label[at] ?? "unscored"],
    action: (at) => (labels.action[at] ? [labels.action[at]] : []),
    outcome: (at) => [labels.outcome[at], ...["unreadable", "corrected", "critical"].filter((name) => labels[name]?.[at])],
    ...Object.fromEntries(
      Object.entries(labels.slices).map(([column, values]) => [sliceFilter(column), (at) => [values[at]]]),
    ),
  };
}

/** A text, or the texts of a conversation's turns. */
function searchable(value) {
  return Array.isArray(value) ? value.map(([, text]) => text).join("\n") : (value ?? "");
}

/** The places whose texts match, block by block. It gives up once `progress` says false. */
async function searched(run, labels, places, pattern, progress) {
  const fields = SEARCHED.includes(state().in) ? [state().in] : SEARCHED;
  const found = [];
  let [block, texts] = [-1, null];
  for (const [done, at] of places.entries()) {
    if (block !== Math.floor(at / labels.block)) {
      if (!progress(done / places.length)) break;
      block = Math.floor(at / labels.block);
      texts = await load(`texts/${run.id}/${block}`);
    }
    const inTexts = fields.some((name) => pattern.test(searchable(texts[name]?.[at % labels.block])));
    if (inTexts || (fields === SEARCHED && pattern.test(labels.id[at]))) found.push(at);
  }
  return found;
}

async function samplesPage(wanted) {
  const run = runOf(wanted.run);
  const [labels, { beside }] = await Promise.all([load(`labels/${run.id}`), load(`run/${run.id}`)]);
  const values = filterValues(labels);
  const everywhere = [...labels.id.keys()];
  const status = h("p.quiet", { role: "status" });
  const results = h("div");
  let searches = 0;

  const list = async () => {
    const [now, search] = [state(), ++searches];
    const pattern = searchPattern(now.q);
    const active = Object.keys(values).filter((name) => now[name]);
    let places = everywhere.filter((at) => active.every((name) => values[name](at).includes(now[name])));
    const current = () => search === searches && state().view === "samples" && state().run === run.id;
    const progress = (share) => current() && fill(status, `Searching: ${Math.round(100 * share)}%`);
    if (pattern) places = await searched(run, labels, places, pattern, progress);
    if (!current()) return null;
    fill(status, `${count(places.length)} of ${counted(labels.count, "sample")}`);
    const open = (at) =>
      places.includes(at) ? openSample(run, places, places.indexOf(at), pattern) : openSample(run, [at], 0, pattern);
    if (now.id) {
      const at = everywhere.find(
        (at) => labels.id[at] === now.id && (!now.epoch || labels.epoch[at] === Number(now.epoch)),
      );
      if (at == null) status.append(`. There is no sample “${now.id}”.`);
      else open(at);
    }
    const draw = (some) => samplesTable(run, some, pattern, open);
    return places.length > 0 && paged(places, 50, draw, { page: now.page, onturn: (page) => remember({ page }) });
  };
  const change = (name) => (value) => {
    remember({ [name]: value, page: null, id: null, epoch: null });
    later(results, list());
  };
  const filter = (label, name, text = (value) => value) => {
    const counts = new Map(wanted[name] ? [[wanted[name], 0]] : []);
    for (const at of everywhere) for (const value of values[name](at)) counts.set(value, (counts.get(value) ?? 0) + 1);
    const options = [...counts.keys()].sort().map((value) => [value, `${text(value)} (${count(counts.get(value))})`]);
    return (options.length > 1 || wanted[name]) && menu(label, [["", "All"], ...options], wanted[name], change(name));
  };
  const fields = [
    ["", "Everything"],
    ["prompt", "Prompts"],
    ["reply", "Replies"],
    ["review", "The judge's reasoning"],
  ];
  const subsets = beside.map((id) => [id, runOf(id).subset]);
  return [
    runHeading(run, "samples"),
    h(
      "div.controls",
      searchBox("Search", wanted.q, change("q")),
      index.with_replies && menu("In", fields, wanted.in, change("in")),
      beside.length > 1 &&
        menu("Subset", subsets, run.id, (id) => (location.hash = address({ view: "samples", run: id, q: state().q }))),
      filter("Category", "group"),
      Object.keys(labels.slices).map((column) => filter(column, sliceFilter(column))),
      filter("Label", "label", (label) => labelText(run.scale, label === "unscored" ? null : label)),
      actionScale(run) &&
        (actionScale(run) !== run.scale || wanted.action) &&
        filter("Action", "action", (action) => labelText(actionScale(run), action)),
      filter("Outcome", "outcome"),
    ),
    status,
    later(results, list()),
  ];
}

/** The start of a text, or the part round a match. */
function excerpt(text, pattern) {
  const from = Math.max(0, (pattern ? text.search(pattern) : 0) - 40);
  return h(
    "div.excerpt",
    { dir: "auto" },
    from > 0 && "…",
    marked(text.slice(from, from + 400).toWellFormed(), pattern),
  );
}

async function samplesTable(run, places, pattern, open) {
  const samples = await Promise.all(places.map((at) => sampleAt(run.id, at)));
  const row = (sample) => {
    const href = address({ ...state(), id: sample.id, epoch: sample.epoch });
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey || (!event.target.closest("a") && String(getSelection())))
        return;
      event.preventDefault();
      history.pushState(null, "", href);
      open(sample.at);
    };
    const where = [sample.id, sample.epoch > 1 && `epoch ${sample.epoch}`, sample.group !== "total" && sample.group];
    return h(
      "tr.opens",
      { onclick },
      h(
        "th",
        { scope: "row" },
        h("a", { href, "data-place": sample.at }, excerpt(sample.prompt, pattern)),
        h("small.line", where.filter(Boolean).join(" · ")),
      ),
      index.with_replies && h("td", sample.reply ? excerpt(sample.reply, pattern) : h("span.quiet", "No reply")),
      h("td", sampleTags(run, sample), sample.outcome !== "ok" && h("span.tag.warn", sample.outcome)),
    );
  };
  return table(
    ["Prompt", index.with_replies && "Reply", "Label"].filter(Boolean),
    samples.map(row),
    "table.stacked.samples",
  );
}
