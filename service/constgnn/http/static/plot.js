// The plot of queries against degree. One unit is one pixel, so its text keeps its size on any screen.
import { byId, shape } from "./dom.js";
import { compact, count, counted } from "./numbers.js";

const plot = byId("plot");
const STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, Home: -Infinity, End: Infinity };
let shown = null;

const keyOf = ({ node, epsilon }) => JSON.stringify([node, epsilon]);

// `answers` have a `kind`, or an `error`. A point that is chosen sends the event "pick", with its node.
export function draw(answers, picked) {
  const marks = [...new Map(answers.filter(({ error }) => !error).map((answer) => [keyOf(answer), answer])).values()];
  shown = { marks: marks.sort((a, b) => a.degree - b.degree || b.epsilon - a.epsilon), picked };
  const refused = answers.filter(({ error }) => error);
  const nodes = new Set(refused.map(({ node }) => node));
  byId("omitted").textContent = nodes.size ? `Points are missing for ${counted(nodes.size, "node")}: ${refused[0].error.detail}` : "";
  for (const entry of byId("legend").children) entry.hidden = !marks.some(({ kind }) => kind === entry.className);
  byId("costs").hidden = false;
  render();
}

// A logarithmic axis over whole decades. Zero sits with one.
function axis(values, from, to) {
  const decades = Math.max(1, Math.ceil(Math.log10(Math.max(1, ...values))));
  const every = Math.ceil((40 * decades) / Math.abs(to - from));
  const ticks = Array.from({ length: decades + 1 }, (_, power) => 10 ** power).filter((_, power) => power % every === 0);
  return { ticks, at: (value) => from + ((to - from) * Math.log10(Math.max(1, value))) / decades };
}

function render() {
  const { width, height } = plot.getBoundingClientRect();
  if (!shown || !width) return;
  const { marks, picked } = shown;
  const [left, right, top, bottom] = [62, width - 20, 12, height - 46];
  const budget = marks.findLast(({ kind }) => kind === "sampled")?.query_budget ?? 0;
  const x = axis(marks.map(({ degree }) => degree), left, right);
  const y = axis([2 * budget, ...marks.map(({ queries }) => queries.total)], bottom, top);
  const level = (value, name) => shape("line", { class: name, x1: left, x2: right, y1: y.at(value), y2: y.at(value) });
  const guides = [
    shape("text", { x: (left + right) / 2, y: bottom + 40 }, "degree"),
    shape("text", { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)` }, "queries"),
    ...x.ticks.map((tick) => shape("line", { x1: x.at(tick), x2: x.at(tick), y1: top, y2: bottom })),
    ...x.ticks.map((tick) => shape("text", { x: x.at(tick), y: bottom + 22 }, compact(tick))),
    ...y.ticks.map((tick) => level(tick, "grid")),
    ...y.ticks.map((tick) => shape("text", { class: "end", x: left - 8, y: y.at(tick) + 4 }, compact(tick))),
  ];
  if (budget) {
    const label = `${width < 500 ? "limit" : "sampling limit, on a graph of any size"}: ${count(budget)}`;
    guides.push(level(budget, "budget"), shape("text", { class: "end", x: right - 6, y: y.at(budget) - 7 }, label));
  }
  const focused = plot.contains(document.activeElement) && document.activeElement.dataset.key;
  const dots = marks.map((mark) => dot(mark, x, y, width < 500 ? 3.5 : 4.5, mark.node === picked.node));
  plot.replaceChildren(shape("g", { "aria-hidden": true }, ...guides), ...dots);
  const [held, own] = [focused, keyOf(picked)].map((key) => dots.find(({ dataset }) => dataset.key === key));
  (held ?? own).tabIndex = 0;
  byId("readout").textContent = "";
  if (focused) (held ?? own).focus({ preventScroll: true });
}

function dot(mark, x, y, radius, picked) {
  const { node, degree, epsilon, queries, kind } = mark;
  const label = `node ${node}: degree ${count(degree)}, ${counted(queries.total, "query", "queries")}, ${kind} at epsilon ${epsilon}`;
  const place = { cx: x.at(degree), cy: y.at(queries.total), r: picked ? radius + 2.5 : radius };
  const role = { role: "button", tabindex: -1, "data-key": keyOf(mark), class: picked ? `${kind} picked` : kind };
  const circle = shape("circle", { ...place, ...role }, shape("title", {}, label));
  circle.addEventListener("click", () => plot.dispatchEvent(new CustomEvent("pick", { detail: node })));
  for (const event of ["focus", "pointerenter"]) circle.addEventListener(event, () => (byId("readout").textContent = label));
  return circle;
}

// The plot is one stop for Tab, and the arrow keys move among its points.
plot.addEventListener("keydown", (event) => {
  const dots = [...plot.querySelectorAll("circle")];
  if (event.key in STEPS) {
    const next = dots[Math.max(0, Math.min(dots.length - 1, dots.indexOf(event.target) + STEPS[event.key]))];
    for (const each of dots) each.tabIndex = each === next ? 0 : -1;
    next.focus();
  } else if (event.key === "Enter" || event.key === " ") {
    event.target.dispatchEvent(new Event("click"));
  } else {
    return;
  }
  event.preventDefault();
});
new ResizeObserver(render).observe(plot);
