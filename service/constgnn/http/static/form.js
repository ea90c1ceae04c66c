// The form: what it offers for the question and the graph, and what it holds.
import { Refused } from "./api.js";
import { byId } from "./dom.js";
import { count, counted, parse, parseFeatures, step } from "./numbers.js";

// Exact answers read whole neighbourhoods. Past this size, the page asks for them only when told to.
const COMPARED_EDGES = 5e6;
const examples = { of: null, nodes: [] };
let listed = { graphs: [], models: [], home: "" };
// The merit of a model that takes a graph's features.
const FITS = 8;
let sizedFor = null;
// The model last asked, by graph and question.
const used = new Map();

export const questionName = () => byId("ask").elements.question.value;
export const chosenGraph = () => listed.graphs.find(({ name }) => name === byId("graph").value);
export const chosenModel = () => listed.models.find(({ name }) => name === byId("model").value);

export const asksEdge = () =>
  questionName() === "edgeClass" || (questionName() === "explanation" && chosenModel()?.edge_classes?.length > 0);

// The server has nothing to answer with yet. The page asks again when that changes.
export class Missing extends Error {}

// A command that reaches this server's graphs and models.
export function command(line) {
  const home = /^[\w./-]+$/.test(listed.home) ? listed.home : `'${listed.home.replaceAll("'", "'\\''")}'`;
  return `\`constgnn ${line} --home ${home}\``;
}

const topic = () => `${byId("graph").value} ${questionName()}`;

export function showFields() {
  for (const part of document.querySelectorAll("[data-for]")) {
    part.hidden = !part.dataset.for.split(" ").includes(questionName());
  }
  const graph = chosenGraph();
  byId("new-edge").hidden = !asksEdge();
  byId("write").hidden = !graph?.nodes;
  for (const id of ["features", "write-features"]) {
    byId(id).parentElement.hidden = !graph?.edge_features;
    byId(id).placeholder = graph?.edge_feature_names?.join("; ") ?? "";
  }
}

// Lists what the server holds now. A choice stays for as long as it is there.
// With `move`, a graph that no model can answer the question on gives way to one that some model can.
export async function list(api, question, move = false) {
  const [{ graphs, home }, { models }] = await Promise.all([api("graphs"), api("models")]);
  listed = { graphs, models, home };
  offer("graph", graphs, (entry) => entry.name === "default");
  const suitable = models.filter((model) => question.takes && (model.error || question.takes(model)));
  const best = (graph) => Math.max(...suitable.map((model) => fit(model, graph)));
  const other = move && best(chosenGraph()) < FITS && graphs.toSorted((a, b) => best(b) - best(a))[0];
  if (other && best(other) >= FITS) {
    byId("graph").value = other.name;
    clearGraphFields();
  }
  const graph = chosenGraph();
  offer("model", suitable, (model) => (model.name === used.get(topic()) ? 100 : fit(model, graph)));
  byId("size").textContent = graph && !graph.error ? size(graph) : "";
  showFields();
}

export function clearGraphFields() {
  for (const id of ["node", "model", "target", "features", "write-source", "write-target", "write-features"]) byId(id).value = "";
  byId("size").textContent = "";
  byId("examples").replaceChildren();
}

// An id may really end in a space, so it is trimmed only if the graph does not have it as typed.
export async function readNode(api, id) {
  const typed = byId(id).value;
  if (typed.trim() && typed !== typed.trim()) {
    try {
      await api(`graphs/${encodeURIComponent(chosenGraph().name)}/neighbors/${encodeURIComponent(typed)}?limit=1`);
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      byId(id).value = typed.trim();
    }
  }
  return byId(id).value;
}

// An edge as a write takes it, from the fields with these ids. It happens at the graph's clock.
export async function readEdge(api, source, target, features) {
  const graph = chosenGraph();
  const edge = { source: await readNode(api, source), target: await readNode(api, target) };
  if (!edge.source || !edge.target) throw new Error("An edge needs both a source and a target.");
  if (graph.edge_features) edge.features = parseFeatures(byId(features).value);
  return graph.times ? { ...edge, time: graph.clock ?? 0 } : edge;
}

function offer(id, entries, merit) {
  const select = byId(id);
  const wanted = entries.find(({ name }) => name === select.value) ?? entries.toSorted((a, b) => merit(b) - merit(a))[0];
  const names = entries.map(({ name }) => name);
  // Replacing the options would close a list that the user has open.
  if (names.join() !== [...select.options].map(({ value }) => value).join()) {
    select.replaceChildren(...names.map((name) => new Option(name, name)));
  }
  select.value = wanted?.name ?? "";
}

// How likely it is that a model was made for a graph.
function fit(model, graph) {
  if (model.error || !graph || graph.error) return -1;
  const wide = (model.widths?.[0] ?? (model.features || graph.features)) === graph.features;
  const indexed = graph.indexes.some((index) => index.model === model.name);
  return FITS * wide + 4 * (model.name === graph.name) + 2 * indexed + (model.name === "default");
}

function size({ nodes, edges, types, relations, version }) {
  const each = (entries, field) => (entries.length ? ` (${entries.map((entry) => `${entry.name}: ${count(entry[field])}`).join(", ")})` : "");
  return `${counted(nodes, "node")}${each(types, "nodes")}, ${counted(edges, "edge")}${each(relations, "edges")}, version ${version}`;
}

// A few nodes of the chosen graph, from hubs down to leaves.
export async function suggest(api) {
  const graph = chosenGraph();
  const wanted = JSON.stringify([graph.name, graph.version]);
  if (examples.of !== wanted) {
    const { nodes } = await api(`graphs/${encodeURIComponent(graph.name)}/examples`);
    Object.assign(examples, { of: wanted, nodes: nodes.map(({ node }) => node) });
    byId("examples").replaceChildren(...nodes.map(({ node, degree }) => new Option(`degree ${count(degree)}`, node)));
    byId("node").placeholder = graph.types.length ? "type:id" : "";
  }
  return examples.nodes;
}

// The fields that every request has, or an Error that says what is missing.
export function readTerms(question) {
  const graph = chosenGraph();
  if (!graph) throw new Missing(`There is no graph yet. Run ${command("load edges.csv")}, with any CONSTGNN_STORE that the server has.`);
  if (graph.error) throw new Error(graph.error.detail);
  if (!graph.nodes) throw new Missing("This graph has no nodes yet.");
  if (question.takes && !chosenModel()) throw new Missing(question.noModel());
  if (sizedFor !== graph.name && (sizedFor === null || graph.edges > COMPARED_EDGES)) {
    byId("compare").checked = graph.edges <= COMPARED_EDGES;
  }
  sizedFor = graph.name;
  used.set(topic(), byId("model").value);
  const [epsilon, delta] = [readNumber("epsilon", "Epsilon"), readNumber("delta", "Delta")];
  if (!(delta > 0 && delta < 1)) throw new Error("Delta is a chance, so it must lie between 0 and 1, as 0.05 does.");
  return { graph: graph.name, ...(question.takes && { model: chosenModel().name }), epsilon, delta };
}

// The field then shows how it was read.
function readNumber(id, name) {
  const value = parse(name, byId(id).value);
  if (byId(id).value.includes(",")) byId(id).value = value;
  return value;
}

// Returns whether the field changed. What is no number stays, and asking says why.
export function stepField(id, direction) {
  try {
    const next = step(parse(id, byId(id).value), direction);
    if (id === "delta" && next >= 1) return false;
    byId(id).value = next;
    return true;
  } catch {
    return false;
  }
}
