// Adding an edge to the stored graph, and what that cost and changed.
import { byId } from "./dom.js";
import { chosenGraph, readEdge } from "./form.js";
import { counted, rounded, significant } from "./numbers.js";

// Returns a sentence on the write. An empty target stands for the node that is being asked about.
export async function addEdge(api) {
  byId("write-target").value ||= byId("node").value;
  const edge = await readEdge(api, "write-source", "write-target", "write-features");
  const { name, version } = chosenGraph();
  const started = performance.now();
  const reply = await api(`graphs/${encodeURIComponent(name)}/changes`, { add_edges: [edge] });
  if (reply.graph_version === version) return "The graph already has that edge.";
  const rows = "index_rows" in reply ? `, and rewrote ${counted(reply.index_rows, "row")} of the index` : "";
  return `Added an edge from ${edge.source} to ${edge.target}. The write took ${significant(performance.now() - started, 2)} ms${rows}.`;
}

// Each is what a question returned, if anything.
export function movement(before, after) {
  if (!before || before.subject !== after?.subject || before.values.length !== after.values.length) return "";
  return ` It moved ${after.subject} by ${rounded(Math.hypot(...after.values.map((value, place) => value - before.values[place])))}.`;
}
