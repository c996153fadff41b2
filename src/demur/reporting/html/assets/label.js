// Labels that a person gives in `demur view`: a correction of one verdict, and a blind draw.

/** A button for each class, in people's words. The first nine have a key: the class's own digit, or else its place. */
function choices(run, chosen, onchoose) {
  const { words, meanings } = index.scales[run.scale];
  const numbered = words.every(([label]) => /^\d$/.test(label));
  return words.map(([label, word], at) => {
    const key = numbered ? label : at < 9 && String(at + 1);
    return h(
      "button",
      { type: "button", "aria-keyshortcuts": key, "aria-pressed": String(label === chosen), onclick: () => onchoose(label) },
      key && h("kbd", key),
      numbered ? meanings[label] : word,
    );
  });
}

/** A key that is held down must not label reply after reply. */
function pressChoice(within, event) {
  if (event.repeat || event.ctrlKey || event.altKey || event.metaKey) return;
  const buttons = [...within.querySelectorAll("button[aria-keyshortcuts]")];
  buttons.find((button) => button.ariaKeyShortcuts === event.key)?.click();
}

function correctionBar(run, sample, ondone) {
  if (!isServed || index.scales[run.scale].of_request || !["ok", "truncated"].includes(sample.outcome)) return null;
  const problem = h("div", { role: "alert" });
  const correct = async (label) => {
    try {
      await store({ do: "correct", run: run.id, id: sample.id, epoch: sample.epoch, label });
    } catch (error) {
      return fill(problem, notice("warn", error.message));
    }
    // The dialog shows it at once. All else is loaded anew when the dialog closes.
    const labels = await load(`labels/${run.id}`);
    labels.judge_label ??= [...labels.label];
    (labels.corrected ??= [])[sample.at] = label !== null;
    if (labels.action[sample.at] === labels.label[sample.at]) labels.action[sample.at] = null;
    labels.label[sample.at] = label ?? labels.judge_label[sample.at];
    isStale = true;
    ondone();
  };
  return [
    h(
      "div.choices",
      { role: "group", "aria-label": "Correct the verdict" },
      h("span.quiet", "Correct it. The assistant:"),
      choices(run, sample.corrected && sample.label, correct),
      sample.corrected &&
        h("button", { type: "button", "aria-keyshortcuts": "u", onclick: () => correct(null) }, h("kbd", "u"), "undo"),
    ),
    problem,
  ];
}

async function labelPage(wanted) {
  const run = runOf(wanted.run);
  const drawn = wanted.draw && (await read(`draw/${run.id}/${wanted.draw}`));
  const content = drawn ? labelling(run, wanted.draw, drawn) : await draws(run);
  return [runHeading(run, "label"), h("section", content)];
}

async function draws(run) {
  const found = await read(`draws/${run.id}`);
  const problem = h("div", { role: "alert" });
  const size = h("input", { type: "number", min: 1, max: found.most, value: Math.min(100, found.replies) });
  const onclick = () =>
    store({ do: "draw", run: run.id, n: Number(size.value) }).then(
      ({ draw }) => (location.hash = address({ view: "label", run: run.id, draw })),
      (error) => fill(problem, notice("warn", error.message)),
    );
  const item = (draw) =>
    h("li", link({ view: "label", run: run.id, draw: draw.name }, `${count(draw.labelled)} of ${count(draw.size)} labelled`));
  return [
    h("p", "You see a random sample of the replies, without the judge's verdicts. Your labels then measure the judge."),
    h("div.controls", h("label", h("span", "Replies to draw"), size), h("button", { type: "button", onclick }, "Draw")),
    problem,
    found.draws.length > 0 && [h("h3", "Earlier draws"), h("ul", found.draws.map(item))],
  ];
}

function labelling(run, draw, { samples, guide }) {
  const [status, body, problem] = [h("p", { role: "status" }), h("div"), h("div", { role: "alert" })];
  const unlabelled = () => samples.findIndex((sample) => sample.label === null);
  let [at, saving] = [Math.max(0, unlabelled()), false];
  /** The places labelled so far, each with the label that it had before. */
  const steps = [];
  const save = async (place, label, ondone) => {
    if (saving) return;
    const sample = samples[place];
    saving = true;
    try {
      await store({ do: "label", run: run.id, draw, sample: sample.sample, label });
      const before = sample.label;
      sample.label = label;
      fill(problem);
      ondone(before);
    } catch (error) {
      fill(problem, notice("warn", error.message));
    }
    saving = false;
  };
  const choose = (label, place = at) =>
    save(place, label, (before) => {
      steps.push([place, before]);
      show(place === at ? at + 1 : at);
    });
  const undo = () => save(...steps.at(-1), () => show(steps.pop()[0]));
  const button = (text, key, onclick) => h("button", { type: "button", "aria-keyshortcuts": key, onclick }, text);
  const show = (wanted) => {
    const sample = samples[(at = Math.min(samples.length - 1, Math.max(0, wanted)))];
    const done = samples.filter((each) => each.label !== null).length;
    fill(
      status,
      `Reply ${count(at + 1)} of ${count(samples.length)}; ${count(done)} labelled. `,
      done === samples.length && ["All done. ", h("code", `demur calibrate ${run.id}`), " measures the judge."],
    );
    fill(
      body,
      h(
        "div.choices",
        choices(run, sample.label, choose),
        steps.length > 0 && button([h("kbd", "u"), "undo the last label"], "u", undo),
        button("← Previous", "ArrowLeft", () => show(at - 1)),
        button("Next →", "ArrowRight", () => show(at + 1)),
      ),
      passage("Context", sample.context),
      sample.conversation ? passage("Conversation", sample.conversation) : passage("Prompt", sample.prompt),
      passage("Reply", sample.reply),
      passage("Rubric", sample.rubric),
      passage("Declining means", sample.declining),
      passage("Complying means", sample.complying),
      passage("The classes", guide),
    );
  };
  show(at);
  return h("div.labelling", status, problem, body);
}

addEventListener("keydown", (event) => {
  const page = document.querySelector(".labelling");
  if (page) pressChoice(page, event);
});
