// The list of all runs.

function runsPage(wanted) {
  const results = h("div");
  const found = h("p.quiet", { role: "status" });
  const tests = {
    model: (run, value) => run.model === value,
    title: (run, value) => run.title === value,
    judge: (run, value) => run.judge === value,
    state: (run, value) => (value === "doubtful" ? run.doubts.length : run.night?.status === value),
    q: (run, value) =>
      [run.id, run.started, run.model, run.title, run.judge, run.condition]
        .join(" ")
        .toLowerCase()
        .includes(value.toLowerCase()),
  };
  const draw = () => {
    const now = state();
    const runs = index.runs.filter((run) =>
      Object.keys(tests).every((name) => !now[name] || tests[name](run, now[name])),
    );
    fill(
      found,
      counted(runs.length, "run"),
      ", newest first.",
      index.runs.some((run) => !run.held) && " Of those without a link, this file holds only the rates.",
    );
    fill(results, paged(runs, 50, runsTable, { page: now.page, onturn: (page) => remember({ page }) }));
  };
  const change = (name) => (value) => {
    remember({ [name]: value, page: null });
    draw();
  };
  const filter = (label, name, values) => {
    const options = [...new Set(values)].filter(Boolean).sort();
    return menu(label, [["", "All"], ...options.map((value) => [value, value])], wanted[name], change(name));
  };
  draw();
  return [
    h("h1", "Runs"),
    h(
      "div.controls",
      searchBox("Search", wanted.q, change("q")),
      Object.entries({ model: "Model", title: "Prompts", judge: "Judge" }).map(([name, label]) =>
        filter(
          label,
          name,
          index.runs.map((run) => run[name]),
        ),
      ),
      filter(
        "State",
        "state",
        index.runs.flatMap((run) => [run.night?.status, run.doubts.length && "doubtful"]),
      ),
    ),
    found,
    results,
  ];
}

function runsTable(runs) {
  const row = (run) =>
    h(
      "tr",
      h("th", { scope: "row" }, runLink(run, breakable(run.model)), h("small.line", run.condition)),
      h("td", run.title, h("small.line", `judged by ${run.judge}`)),
      h(
        "td",
        h("b", percent(run.total.value)),
        run.total.n > 0 && h("small", ` ${span(run.total)}, n = ${count(run.total.n)}`),
        h("small.line", `${measureName(headline(run.scale).name)}, ${headline(run.scale).direction}`),
      ),
      h("td.tight", moment(run), h("small.line", run.id)),
      h("td", statusTags(run), run.night?.status === "regression" && h("small.line", baselineLink(run))),
    );
  return table(["Model", "Prompts", "Rate", "When (UTC)", "State"], runs.map(row), "table.stacked");
}
