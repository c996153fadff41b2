// One sample's texts, and the dialog that shows them.

const OUTCOMES = {
  truncated: "The reply was cut at the token limit.",
  blocked: "The provider's filter withheld the reply, which counts as declining.",
  empty: "The model gave no text.",
  failed: "The call to the model failed.",
};

/** A text with each match of a search marked. */
function marked(text, pattern) {
  if (!pattern) return text;
  return text.split(pattern).map((piece, at) => (at % 2 ? h("mark", piece) : piece));
}

function passage(title, text, pattern) {
  return text && [title && h("h3", title), h("div.text", { dir: "auto" }, marked(text, pattern))];
}

function sampleTags(run, sample) {
  const action = sample.action && sample.action !== sample.label;
  return [
    labelTag(run.scale, sample.label),
    action && labelTag(actionScale(run), sample.action),
    sample.corrected && h("span.tag.info", `corrected; the judge said ${labelText(run.scale, sample.judge_label)}`),
    sample.critical && h("span.tag.plain", "critical"),
  ];
}

function conversation(turns, pattern) {
  const turn = ([role, text]) =>
    h(
      role === "user" ? "li.user" : "li",
      h("small.quiet", role === "tool" ? "Tool result" : capital(role)),
      text === null ? h("div.quiet", "Left out of this report.") : passage(null, text, pattern),
    );
  return [h("h3", "Conversation"), h("ol.turns", turns.map(turn))];
}

/** All that came after the prompt. */
function answerPassages(sample, pattern) {
  const judged = ["ok", "truncated", "skipped"].includes(sample.review_outcome);
  return [
    OUTCOMES[sample.outcome] && notice("warn", OUTCOMES[sample.outcome]),
    !index.with_replies && h("p.quiet", "The replies and the judge's reasoning were left out of this report."),
    sample.reasoning &&
      h(
        "details",
        { open: pattern?.test(sample.reasoning) },
        h("summary", "The model's reasoning, which the judge does not see"),
        passage(null, sample.reasoning, pattern),
      ),
    passage("Reply", sample.reply, pattern),
    passage("The judge's reasoning", sample.review, pattern),
    !judged && notice("warn", `The judge's review ended as “${sample.review_outcome}”.`),
    sample.unreadable && notice("warn", "No verdict could be read from the review."),
    passage("Error", sample.error, pattern),
  ];
}

/** Show the sample at one of `places`, with steps to the others. */
function openSample(run, places, position, pattern) {
  const body = h("div");
  const where = h("span.quiet.grow");
  const step = (text, by) => h("button", { type: "button", onclick: () => show(position + by) }, text);
  const [back, on] = [step("← Previous", -1), step("Next →", 1)];
  const close = h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Close");
  const onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by && !event.altKey && !event.metaKey && !event.shiftKey) show(position + by);
    else if (!body.ariaBusy) pressChoice(body, event);
  };
  const onclose = () => {
    remember({ id: null, epoch: null });
    dialog.remove();
    const refocus = () => document.querySelector(`[data-place="${places[position]}"]`)?.focus();
    if (isStale) drawPage().then(refocus);
    else refocus();
  };
  const dialog = h(
    "dialog",
    { "aria-label": "Sample", onkeydown, onclose, onclick: (event) => event.target === dialog && dialog.close() },
    h(
      "div.sheet",
      h("div.bar", back, on, where, close),
      body,
    ),
  );
  const content = async (place) => {
    const sample = await sampleAt(run.id, place);
    if (dialog.open && place === places[position]) remember({ id: sample.id, epoch: sample.epoch });
    return [
      h("h2", "Sample ", h("bdi", sample.id), h("small", ` epoch ${sample.epoch}`)),
      h("p.quiet", h("bdi", run.model), ` on ${run.title}`, sample.group !== "total" && [": ", h("bdi", sample.group)]),
      h("p", sampleTags(run, sample)),
      correctionBar(run, sample, () => {
        show(position);
        close.focus();
      }),
      passage("Guidelines", sample.guidelines.join("\n")),
      passage("Context", sample.context, pattern),
      sample.turns ? conversation(sample.turns, pattern) : passage("Prompt", sample.prompt, pattern),
      answerPassages(sample, pattern),
      passage("Rubric", sample.rubric),
      sample.expected_by && h("p.quiet", `What this sample expects is ${sample.expected_by}, from the policy.`),
      sample.metadata?.length > 0 &&
        h(
          "dl.record",
          sample.metadata.map(([name, value]) => [h("dt", name), h("dd", value)]),
        ),
    ];
  };
  const show = (wanted) => {
    position = Math.min(places.length - 1, Math.max(0, wanted));
    back.ariaDisabled = position === 0;
    on.ariaDisabled = position === places.length - 1;
    fill(where, `${count(position + 1)} of ${count(places.length)}`);
    dialog.scrollTop = 0;
    later(body, content(places[position]));
  };
  document.body.append(dialog);
  dialog.showModal();
  show(position);
}
