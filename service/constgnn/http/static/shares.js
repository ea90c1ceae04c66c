// Answers that are numbers between 0 and 1: the classes of a node, an edge or a graph, and graph parameters.
import { askNode } from "./api.js";
import { byId, element, row, say, table, withCode } from "./dom.js";
import { chosenGraph, command, readEdge, readNode, suggest } from "./form.js";
import { count, percent, roundedUp } from "./numbers.js";
import { cost, promise } from "./wording.js";

const MOST_CLASSES = 12;
const PARAMETERS = {
  "local-clustering": "two neighbours of a random node are joined",
  "edge-density": "two random nodes are joined",
  "triangle-density": "three random nodes form a triangle",
};

export const nodeClass = {
  epsilon: "0.05",
  takes: (model) => model.kind !== "rbs" && model.classes.length > 0,
  noModel: () => `No model has classes for nodes. Run ${command("train sage --labels FILE")}, or import one with \`--classes\`.`,

  async answer(api, terms) {
    const answer = await askNode(api, "classify-node", terms, await classifiedNode(api, terms));
    return showClasses(`Class of node ${answer.node}`, answer);
  },
};

// The node in the form, or else an example.
export async function classifiedNode(api, terms) {
  const nodes = await suggest(api);
  if (!byId("node").value) {
    // A typed model may classify only one type, so try a node of each.
    const typed = chosenGraph().types.map(({ name }) => nodes.find((node) => node.startsWith(`${name}:`))).filter(Boolean);
    const tried = typed.length > 1 ? (await api("classify-node", { ...terms, nodes: typed })).results : [];
    byId("node").value = tried.find(({ error }) => !error)?.node ?? nodes[0];
  }
  return readNode(api, "node");
}

export const edgeClass = {
  epsilon: "0.05",
  takes: (model) => model.edge_classes?.length > 0,
  noModel: () => `No model has classes for edges. Run ${command("import-module model.py:Net model.pt")} on a module that takes edge_label_index.`,

  async answer(api, terms) {
    const [answer] = (await api("classify-edge", { ...terms, edges: [await classifiedEdge(api)] })).results;
    if (answer.error) throw new Error(answer.error.detail);
    return showClasses(`Class of a new edge from ${answer.source} to ${answer.target}`, answer);
  },
};

// The edge in the form. What is left out is filled in from one that the graph has.
export async function classifiedEdge(api) {
  const nodes = await suggest(api);
  if (!byId("node").value || !byId("target").value) {
    const { node, neighbors } = await api(`graphs/${encodeURIComponent(chosenGraph().name)}/neighbors/${encodeURIComponent(nodes[0])}?limit=1`);
    const ends = [node, neighbors[0]?.node ?? node];
    if (chosenGraph().types.length) ends.reverse();
    byId("node").value ||= ends[0];
    byId("target").value ||= ends[1];
    byId("features").value ||= neighbors[0]?.features?.join("; ") ?? "";
  }
  return readEdge(api, "node", "target", "features");
}

export const graphClass = {
  epsilon: "0.1",
  takes: (model) => model.kind === "rbs",
  noModel: () => `No model classifies whole graphs. Run ${command("train rbs DATASET")}.`,

  async answer(api, terms) {
    return showClasses(`Class of graph ${terms.graph}`, await api("classify-graph", terms));
  },
};

export const parameters = {
  epsilon: "0.01",

  async answer(api, terms) {
    const answers = await Promise.all(Object.keys(PARAMETERS).map((name) => api(`estimate/${name}`, terms)));
    const rows = answers.map(({ parameter, value, error_bound }) => row({}, parameter, ...share(value, error_bound)));
    const worst = { ...answers[0], consistent: answers.every(({ consistent }) => consistent) };
    say(
      "answer",
      element("h2", { id: "title" }, `Parameters of graph ${terms.graph}`),
      promise(worst, "Take any one parameter: its true value lies in the range shown"),
      table({ class: "bars" }, ["Parameter", "0 to 1", "Estimate", "Range"], rows),
      ...answers.map(({ parameter, queries }) => {
        const text = ` is the chance that ${PARAMETERS[parameter]}. It took ${count(queries.total)} queries.`;
        return element("p", { class: "note" }, element("dfn", {}, parameter), text);
      }),
    );
  },
};

function showClasses(subject, answer) {
  const ranked = Object.entries(answer.probabilities).sort(([, a], [, b]) => b - a);
  const rows = ranked.slice(0, MOST_CLASSES).map(([name, value]) => row({}, name, ...share(value, answer.error_bound)));
  const label = answer.labels ? answer.labels.join(", ") || "no label" : answer.label;
  const verdict = answer.label_certified
    ? "Certified: within this bound, the exact model gives the same result. The model itself may still be wrong."
    : answer.not_verified
      ? `Not certified, since the model is not verified: ${answer.not_verified}.`
      : "Not certified: the bound leaves room for another result. A smaller epsilon may settle it.";
  say(
    "answer",
    element("h2", { id: "title" }, `${subject}: ${label}`),
    promise(answer, `Every probability is within ${roundedUp(answer.error_bound)} of the exact model's`),
    element("p", { id: "verdict" }, ...withCode(verdict)),
    table({ class: "bars" }, ["Class", "0 to 1", "Probability", "Range"], rows),
    ranked.length > rows.length ? element("p", { class: "note" }, `These are the likeliest ${rows.length} of ${ranked.length} classes.`) : "",
    cost(answer),
  );
  return { subject: "the probabilities", values: Object.values(answer.probabilities) };
}

// A bar, the value, and its range. The range is rounded outwards, to two digits of the bound.
function share(value, bound) {
  const digits = bound ? Math.min(8, Math.max(2, 1 - Math.floor(Math.log10(bound)))) : 3;
  const low = Math.max(0, Math.floor((value - bound) * 10 ** digits) / 10 ** digits);
  const high = Math.min(1, Math.ceil((value + bound) * 10 ** digits) / 10 ** digits);
  const [range, mark] = [element("span", { class: "range" }), element("span", {})];
  Object.assign(range.style, { left: percent(low), width: percent(high - low) });
  mark.style.left = `calc(${percent(value)} - ${2 * value}px)`;
  const bar = element("div", { class: "bar", "aria-hidden": true }, range, mark);
  return [bar, value.toFixed(digits), bound ? `${low.toFixed(digits)} to ${high.toFixed(digits)}` : "exact"];
}
