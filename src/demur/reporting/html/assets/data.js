// Resources by name: from inside the file in a report, and from the server in `demur view`.

const resources = new Map();
/** The index, with its runs by id. main.js fills both before any page is drawn. */
const index = {};
const runsById = new Map();
const isServed = !document.getElementById("index");
/** A correction has changed figures that were loaded before it. */
let isStale = false;

function load(name) {
  if (!resources.has(name)) {
    resources.set(name, read(name));
    resources.get(name).catch(() => resources.delete(name));
  }
  return resources.get(name);
}

async function read(name) {
  const response = isServed ? await served(name) : unpacked(name);
  return unwrapped(response);
}

/** Have `demur view` store a correction, a draw or a label. */
async function store(change) {
  const headers = { "Content-Type": "application/json" };
  return unwrapped(await served("store", { method: "POST", headers, body: JSON.stringify(change) }));
}

async function unwrapped(response) {
  const resource = await response.json();
  if (resource.problem) throw new Error(resource.problem);
  return resource;
}

function unpacked(name) {
  const block = document.getElementById(name);
  if (!block) throw new Error("This is not in the file. Name its runs to `demur report`, or use `demur view`.");
  const text = atob(block.textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip")));
}

async function served(name, options) {
  const response = await fetch(name, options).catch(() => null);
  if (!response?.ok) throw new Error("`demur view` has stopped. Start it again, and open the address that it prints.");
  return response;
}

function runOf(id) {
  if (!runsById.has(id)) throw new Error(`There is no run “${id}” here.`);
  return runsById.get(id);
}

function canCompare(base, run) {
  if (!base?.held || !run?.held || base === run) return false;
  if (index.pairs) return index.pairs.includes(`${base.id}/${run.id}`);
  return base.digest === run.digest || base.title === run.title || base.id === run.night?.baseline;
}

/** One sample, by its place in the run, with its labels and its texts. */
async function sampleAt(runId, at) {
  const labels = await load(`labels/${runId}`);
  const texts = await load(`texts/${runId}/${Math.floor(at / labels.block)}`);
  const row = (columns, place) =>
    Object.fromEntries(Object.entries(columns).map(([name, values]) => [name, values[place]]));
  return { ...row(labels, at), ...row(texts, at % labels.block), at };
}
