// A node's embedding, and its cost beside that of the other ways to answer.
import { Abandoned, askNode, KeyRefused, Refused } from "./api.js";
import { byId, element, row, say, table, withCode } from "./dom.js";
import { chosenGraph, chosenModel, command, readNode, suggest } from "./form.js";
import { count, counted, megabytes, rounded, roundedUp, significant } from "./numbers.js";
import { draw } from "./plot.js";
import { cost, oneRow, promise } from "./wording.js";

const ROUNDING =
  "The true error is the distance from the exact answer. It includes float32 rounding, which the bound leaves out, " +
  "so it may pass even a bound of 0 by about a millionth of the embedding's length.";
// The example nodes' answers by epsilon. They are kept for as long as nothing else changes.
let kept = { terms: null, series: new Map() };

export const embedding = {
  epsilon: "0.1",
  takes: (model) => "widths" in model,
  noModel: () => `There is no node model yet. Run ${command("import-module model.py:Net model.pt")} or ${command("train sage")}.`,

  async answer(api, terms) {
    const [examples, plan] = await Promise.all([suggest(api), api("plan", terms)]);
    // A typed model may have no output for some types.
    byId("node").value ||= (await series(api, terms, examples)).find(({ error }) => !error)?.node ?? examples[0];
    const answer = marked(await askNode(api, "embed", terms, await readNode(api, "node")), plan);
    const ways = new Map([[terms.epsilon, answer]]);
    describe(answer, ways, plan);
    const own = await series(api, terms, examples);
    const plotted = [...own];
    const show = () => {
      describe(answer, ways, plan);
      draw(plotted.concat([...ways.values()]), answer);
      byId("advice").replaceChildren(...withCode(advise(terms, plan, own)));
    };
    show();
    for (const epsilon of byId("compare").checked ? otherEpsilons(terms.epsilon, plan.tolerance) : []) {
      const other = { ...terms, epsilon };
      ways.set(epsilon, (await measure(api, other, [answer.node]))[0]);
      plotted.push(...(await series(api, other, examples)));
      show();
    }
    return { subject: `node ${answer.node}'s embedding`, values: answer.embedding };
  },
};

// An index answers at its tolerance or above, something finer is computed below it, and 0 is exact.
function otherEpsilons(asked, tolerance) {
  const indexed = tolerance && asked < tolerance ? [tolerance] : [];
  const finer = tolerance && (!asked || asked >= tolerance) ? [significant(tolerance / 4)] : [];
  return [...indexed, ...finer, ...(asked ? [0] : [])];
}

async function series(api, terms, examples) {
  const others = JSON.stringify([{ ...terms, epsilon: null }, chosenGraph().version, chosenModel().version]);
  if (kept.terms !== others) kept = { terms: others, series: new Map() };
  const { series } = kept;
  const answers = series.get(terms.epsilon) ?? (await measure(api, terms, examples));
  if (!answers.some(({ error }) => error?.passing)) series.set(terms.epsilon, answers);
  return answers;
}

// A failure of one way, such as an epsilon that is too fine or a timeout, leaves the others standing.
async function measure(api, terms, nodes) {
  try {
    const [{ results }, plan] = await Promise.all([api("embed", { ...terms, nodes }), api("plan", terms)]);
    return results.map((answer) => marked(answer, plan));
  } catch (error) {
    if ([Abandoned, KeyRefused, DOMException].some((kind) => error instanceof kind)) throw error;
    return nodes.map((node) => ({ node, error: { detail: error.message, passing: !(error instanceof Refused) } }));
  }
}

// Adds the way that an answer was really found, as the legend names it.
function marked(answer, plan) {
  if (answer.error) return answer;
  if (oneRow(answer)) return { ...answer, kind: "indexed" };
  if (!answer.exact && plan.samples.some(Boolean)) return { ...answer, kind: "sampled" };
  return { ...answer, kind: answer.indexed ? "refined" : "exact" };
}

function describe(answer, ways, plan) {
  const rows = [...ways].sort(([a], [b]) => b - a).map(([epsilon, way]) => wayRow(epsilon, way, ways.get(0), way === answer));
  if (plan.tolerance === null && ways.size > 1) rows.unshift(missingRow("indexed", "", "this model has no index on this graph"));
  say(
    "answer",
    element("h2", { id: "title" }, `Node ${answer.node}, with ${counted(answer.degree, "neighbour")}`),
    promise(answer, `Within ${roundedUp(answer.error_bound)} of the exact embedding`),
    table({ id: "ways" }, ["Answer", "Epsilon", "Queries", "Error bound", "True error"], rows),
    ways.has(0) ? element("p", { id: "rounding", class: "note" }, ROUNDING) : "",
    element("details", {}, element("summary", {}, "Your embedding, and its queries"), cost(answer), element("pre", {}, `[${answer.embedding.join(", ")}]`)),
  );
}

function wayRow(epsilon, way, exact, asked) {
  if (way.error) return missingRow(epsilon ? "refused" : "exact", String(epsilon), way.error.detail);
  const name = [element("span", { class: way.kind }, way.kind), asked ? " (yours)" : ""];
  const cells = [String(epsilon), count(way.queries.total), roundedUp(way.error_bound), trueError(way, exact)];
  return row({ class: asked ? "asked" : "" }, element("span", {}, ...name), ...cells);
}

function missingRow(name, epsilon, cause) {
  const made = row({}, name, epsilon, cause);
  made.lastChild.colSpan = 3;
  return made;
}

// It is known only beside an exact answer of the same graph and model.
function trueError(answer, exact) {
  const same = ["graph_version", "model_version"].every((field) => answer[field] === exact?.[field]);
  if (!same || !answer.consistent || !exact.consistent) return "unknown";
  return rounded(Math.hypot(...answer.embedding.map((value, index) => value - exact.embedding[index])));
}

function advise(terms, { tolerance, index_bytes, not_approximable }, answers) {
  if (tolerance !== null) return `The model is indexed, with a tolerance of ${tolerance}. Ask for less than that, and one row may not be enough.`;
  if (!index_bytes) return "";
  const exact = answers.filter((answer) => answer.exact).length;
  const options = ["graph", "model"].filter((name) => terms[name] !== "default").map((name) => ` --${name} ${terms[name]}`);
  return (
    `With no index, ${exact} of ${answers.length} example nodes were answered exactly, at a cost that grows with the neighbourhood. ` +
    `${command(`index${options.join("")}`)} would answer ${not_approximable ? "most nodes" : "any node"} from one row, and take ${megabytes(index_bytes)}.`
  );
}
