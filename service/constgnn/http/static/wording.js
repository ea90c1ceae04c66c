// What an answer promises and what it cost, in words.
import { element } from "./dom.js";
import { count, counted, percent } from "./numbers.js";

export const oneRow = (answer) => answer.indexed && answer.queries.total === 1;

// `claim` says what lies within the bound.
export function promise(answer, claim) {
  let text = `${claim}. The chance that this fails is at most ${percent(answer.delta)}.`;
  // A model with a head on edges is never sampled.
  if (oneRow(answer) || "target" in answer) text = `${claim}, for certain.`;
  if (answer.exact) text = "Exact: the whole neighbourhood was taken into account.";
  if (!answer.consistent) text = "Writes landed during the read, so no bound is promised. Ask again.";
  return element("p", { id: "promise" }, text);
}

export function cost({ queries: { total, ...oracles }, query_budget: budget }) {
  const parts = Object.entries(oracles).filter(([, spent]) => spent);
  const kinds = parts.length ? ` (${parts.map(([oracle, spent]) => `${oracle}: ${count(spent)}`).join(", ")})` : "";
  let limit = budget ? `On a graph of any size, it could take at most ${count(budget)}.` : "";
  if (budget === null) limit = "Its cost has no fixed limit.";
  return element("p", { id: "cost", class: "note" }, `It took ${counted(total, "query", "queries")}${kinds}. ${limit}`);
}
