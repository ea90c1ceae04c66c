// Answers that are ranked lists: the nodes most like one, and the edges that move a class most.
import { byId, element, row, say, table } from "./dom.js";
import { embedding } from "./embedding.js";
import { asksEdge, chosenGraph, readNode, suggest } from "./form.js";
import { count, counted, rounded, roundedUp, significant } from "./numbers.js";
import { classifiedEdge, classifiedNode, edgeClass, nodeClass } from "./shares.js";
import { cost, promise } from "./wording.js";

export const topTen = {
  epsilon: "0.1",
  takes: embedding.takes,
  noModel: embedding.noModel,

  async answer(api, terms) {
    const examples = await suggest(api);
    byId("node").value ||= examples.at(-1);
    const source = await readNode(api, "node");
    // With types, the candidates are of a type that the node's own has edges to.
    const target_type = chosenGraph().relations.find((each) => source.startsWith(`${each.source}:`))?.target;
    const answer = await api("score", { ...terms, source, target_type, top: 10, exclude_neighbors: true });
    const rows = answer.results.map(({ node, score, error_bound }) => row({}, node, String(significant(score, 5)), roundedUp(error_bound)));
    const verdict = answer.top_certified
      ? "Certified: the exact model has the same top ten, though perhaps in another order."
      : "Not certified: the bounds leave room for another node among the ten.";
    say(
      "answer",
      element("h2", { id: "title" }, `The ten best of ${count(answer.candidates)} candidates for node ${source}`),
      promise(answer, "Every score is within its bound of the exact model's"),
      element("p", { id: "verdict" }, verdict),
      table({ class: "ranked" }, ["Node", "Dot product", "Error bound"], rows),
      element("p", { class: "note" }, "Nodes that already share an edge with this one are left out."),
      cost(answer),
    );
  },
};

export const explanation = {
  epsilon: "0.1",
  takes: (model) => "widths" in model && (nodeClass.takes(model) || edgeClass.takes(model)),
  noModel: nodeClass.noModel,

  async answer(api, terms) {
    // A hub has thousands of edges that each matter little, so the example is a node with few.
    if (!asksEdge() && !chosenGraph().types.length) byId("node").value ||= (await suggest(api)).at(-3) ?? "";
    const asked = asksEdge() ? { edge: await classifiedEdge(api) } : { node: await classifiedNode(api, terms) };
    const answer = await api("explain", { ...terms, ...asked });
    const subject = asked.edge ? `a new edge from ${asked.edge.source} to ${asked.edge.target}` : `node ${asked.node}`;
    const rows = answer.results.map(({ source, target, id, effect, error_bound }) =>
      row({}, `${source} → ${target}${id ? ` (${id})` : ""}`, `${effect < 0 ? "-" : "+"}${rounded(Math.abs(effect))}`, roundedUp(error_bound)),
    );
    const weighed = counted(answer.weighed, "edge");
    say(
      "answer",
      element("h2", { id: "title" }, `Why ${subject} is ${answer.label}, with probability ${significant(answer.probability)}`),
      element("p", {}, "An edge's effect is that probability minus what it would be without the edge."),
      element("p", { id: "verdict" }, answer.complete ? `Every edge was weighed: ${weighed}.` : `Only ${weighed} could be weighed, so another may matter more.`),
      table({ class: "ranked" }, ["Edge", "Effect", "Error bound"], rows),
      answer.consistent ? "" : promise(answer),
      cost(answer),
    );
  },
};
