// Whatever comes from the server or the user enters the page as a text node, never as markup.
const byId = (id) => document.getElementById(id);
const count = (value) => value.toLocaleString("en-US");
const rounded = (value) => String(Number(value.toPrecision(3)));
const compact = new Intl.NumberFormat("en-US", { notation: "compact" }).format;
const megabytes = (bytes) => `${count(Number((bytes / 1e6).toPrecision(2)))} MB`;
const kindOf = (answer) => (answer.exact ? "exact" : answer.queries?.total === 1 ? "indexed" : "sampled");
const FRAME = { left: 64, right: 696, top: 16, bottom: 470 };

let graphs = [];
// The plotted answers by node. They are kept for as long as only the node changes.
let plotted = { terms: null, points: new Map() };
let running = new AbortController();

// Runs one action at a time: a newer one abandons the last, so a slow reply never overwrites a fresh one.
async function act(action) {
  running.abort();
  const { signal } = (running = new AbortController());
  const main = document.querySelector("main");
  main.ariaBusy = "true";
  byId("problem").hidden = true;
  try {
    await action((path, body) => call(path, body, signal));
  } catch (error) {
    if (signal.aborted) return;
    byId("problem").textContent = error.message;
    byId("problem").hidden = false;
    byId("answer").hidden = true;
  }
  main.ariaBusy = "false";
}

async function call(path, body, signal) {
  const key = byId("key").value.trim();
  if (/[^ -~]/.test(key)) throw new Error("An access key has only ASCII characters.");
  const response = await fetch(path, {
    signal,
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: key ? { Authorization: `Bearer ${key}` } : {},
  }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.status === 401) {
    byId("key").focus();
    throw new Error(key ? "The server does not know this access key." : "This server needs an access key.");
  }
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The server answered ${response.status}.`);
}

async function connect(api) {
  const [listed, { models }] = await Promise.all([api("graphs"), api("models")]);
  graphs = listed.graphs;
  offer("graph", graphs);
  offer("model", models.filter((model) => model.error || model.kind === "sage"));
  if (!byId("graph").value) throw new Error("There is no graph yet: run `constgnn load`, or try `constgnn demo`.");
  if (!byId("model").value) throw new Error("There is no node model yet: run `constgnn import-model` or `constgnn train sage`.");
  byId("ask").inert = false;
  plotted.terms = null;
  await embed(api);
}

function offer(id, entries) {
  const wanted = byId(id).value || "default";
  byId(id).replaceChildren(...entries.map(({ name }) => new Option(name, name, false, name === wanted)));
}

async function embed(api) {
  const terms = {
    graph: byId("graph").value,
    model: byId("model").value,
    epsilon: byId("epsilon").valueAsNumber,
    delta: byId("delta").valueAsNumber,
  };
  const signature = JSON.stringify([terms, byId("compare").checked]);
  if (plotted.terms !== signature) {
    plotted = { terms: null, points: new Map() };
    draw();
    const examples = await suggest(api, terms.graph);
    const [points, plan] = await Promise.all([measure(api, terms, examples), api("plan", terms)]);
    plotted = { terms: signature, points, advice: advise(terms, plan, [...points.values()]) };
    draw();
  }
  const node = byId("node").value;
  const point = (await measure(api, terms, [node])).get(node);
  if (point.answer.error) throw new Error(point.answer.error.detail);
  plotted.points.set(node, point);
  show(point);
  draw(node);
}

async function suggest(api, graph) {
  const { nodes } = await api(`graphs/${encodeURIComponent(graph)}/examples`);
  if (!nodes.length) throw new Error("This graph has no nodes yet.");
  const entry = graphs.find(({ name }) => name === graph);
  byId("size").textContent = entry.error ? "" : `${count(entry.nodes)} nodes, ${count(entry.edges)} edges`;
  byId("examples").replaceChildren(...nodes.map(({ node, degree }) => new Option(`degree ${count(degree)}`, node)));
  byId("node").value ||= nodes[0].node;
  return nodes.map(({ node }) => node);
}

function advise(terms, { tolerance, index_bytes }, points) {
  if (tolerance !== null) return `The model is indexed, with a tolerance of ${tolerance}. Below that, hubs are sampled.`;
  if (!index_bytes) return "";
  const exact = points.filter(({ answer }) => answer.exact).length;
  const options = ["graph", "model"].filter((name) => terms[name] !== "default").map((name) => ` --${name} ${terms[name]}`);
  return (
    `With no index, ${exact} of ${points.length} example nodes were answered exactly, at a cost that grows with the neighbourhood. ` +
    `\`constgnn index${options.join("")}\` would answer any node from one row, and take ${megabytes(index_bytes)}.`
  );
}

// The batch route takes ids in its body, where a browser leaves one such as ".." alone.
async function measure(api, terms, nodes) {
  const { results } = await api("embed", { ...terms, nodes });
  const exact = byId("compare").checked ? (await api("embed", { ...terms, nodes, epsilon: 0 })).results : [];
  return new Map(results.map((answer, index) => [nodes[index], { answer, whole: exact[index] }]));
}

function show({ answer, whole }) {
  byId("title").textContent = `Node ${answer.node}`;
  const odds = kindOf(answer) === "indexed" ? "for certain" : `with probability at least 1 − ${answer.delta}`;
  byId("promise").textContent = answer.exact
    ? "Exact: the whole neighbourhood was taken into account."
    : `Within ${roundedUp(answer.error_bound)} of the exact embedding, ${odds}.`;
  if (!answer.consistent) byId("promise").append(" Writes landed during the read.");
  const { total, ...oracles } = answer.queries;
  const facts = [
    ["Degree", count(answer.degree)],
    ["Queries", count(total)],
    ...Object.entries(oracles).filter(([, spent]) => spent).map(([oracle, spent]) => [`    ${oracle}`, count(spent)]),
    ["Query budget", answer.query_budget === null ? "none" : count(answer.query_budget)],
  ];
  if (whole?.error) {
    facts.push(["Exact answer", whole.error.detail]);
  } else if (whole) {
    facts.push(["Queries of the exact answer", count(whole.queries.total)], ["True error", trueError(answer, whole)]);
  }
  byId("facts").replaceChildren(...facts.flatMap(([name, value]) => [element("dt", name), element("dd", value)]));
  byId("embedding").textContent = `[${answer.embedding.join(", ")}]`;
  byId("answer").hidden = false;
}

// A bound rounded down would promise more than was proven.
function roundedUp(bound) {
  const unit = 10 ** (Math.floor(Math.log10(bound)) - 2);
  return bound > 0 ? rounded(Math.ceil(bound / unit) * unit) : "0";
}

function trueError(answer, whole) {
  const comparable = answer.graph_version === whole.graph_version && answer.model_version === whole.model_version;
  if (!comparable || !answer.consistent || !whole.consistent) return "unknown: the graph or model changed";
  return rounded(Math.hypot(...answer.embedding.map((value, index) => value - whole.embedding[index])));
}

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS(byId("plot").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// A logarithmic axis over whole decades. Zero sits with one.
function axis(values, from, to) {
  const decades = Math.max(1, Math.ceil(Math.log10(Math.max(1, ...values))));
  const ticks = Array.from({ length: decades + 1 }, (_, power) => 10 ** power);
  const at = (value) => from + ((to - from) * Math.log10(Math.max(1, value))) / decades;
  return { at, ticks: ticks.filter((_, power) => power % Math.ceil(decades / 12) === 0) };
}

function draw(picked) {
  const points = [...plotted.points.values()];
  const all = [
    ...points.filter(({ whole }) => whole).map(({ whole }) => ({ ...whole, kind: "whole" })),
    ...points.map(({ answer }) => ({ ...answer, kind: kindOf(answer) })),
  ];
  const marks = all.filter((mark) => !mark.error);
  const budget = marks.at(-1)?.query_budget;
  const { left, right, top, bottom } = FRAME;
  const x = axis(marks.map((mark) => mark.degree), left, right);
  const y = axis([1.5 * (budget ?? 0), ...marks.map((mark) => mark.queries.total)], bottom, top);
  const level = (value, name) => shape("line", { class: name, x1: left, x2: right, y1: y.at(value), y2: y.at(value) });
  const plot = byId("plot");
  plot.replaceChildren(
    shape("text", { x: (left + right) / 2, y: bottom + 42 }, "degree"),
    shape("text", { transform: `translate(14 ${(top + bottom) / 2}) rotate(-90)` }, "queries"),
  );
  for (const tick of x.ticks) {
    plot.append(shape("line", { x1: x.at(tick), x2: x.at(tick), y1: top, y2: bottom }));
    plot.append(shape("text", { x: x.at(tick), y: bottom + 20 }, compact(tick)));
  }
  for (const tick of y.ticks) {
    plot.append(level(tick, "grid"), shape("text", { class: "end", x: left - 8, y: y.at(tick) + 4 }, compact(tick)));
  }
  if (budget > 1) {
    const label = `budget on a graph of any size: ${count(budget)}`;
    plot.append(level(budget, "budget"), shape("text", { x: left + 170, y: y.at(budget) - 7 }, label));
  }
  plot.append(...marks.map((mark) => dot(mark, x, y, mark.node === picked && mark.kind !== "whole")));
  const refused = all.filter((mark) => mark.error);
  byId("omitted").textContent = refused.length ? `${refused.length} not shown: ${refused[0].error.detail}` : "";
  byId("advice").textContent = plotted.advice ?? "";
  for (const entry of byId("legend").children) entry.hidden = !marks.some((mark) => mark.kind === entry.className);
}

function dot({ node, degree, queries, kind }, x, y, picked) {
  const place = { cx: x.at(degree), cy: y.at(queries.total), r: picked ? 7.5 : kind === "whole" ? 6 : 4.5 };
  const title = shape("title", {}, `node ${node}: degree ${count(degree)}, ${count(queries.total)} queries`);
  const circle = shape("circle", { ...place, class: picked ? `${kind} picked` : kind }, title);
  circle.addEventListener("click", () => {
    byId("node").value = node;
    byId("ask").requestSubmit();
  });
  return circle;
}

for (const [form, action] of [["access", connect], ["ask", embed]]) {
  byId(form).addEventListener("submit", (event) => {
    event.preventDefault();
    act(action);
  });
}
byId("graph").addEventListener("change", () => {
  byId("node").value = "";
  act(embed);
});
for (const id of ["model", "compare"]) byId(id).addEventListener("change", () => byId("ask").requestSubmit());
draw();
act(connect);
