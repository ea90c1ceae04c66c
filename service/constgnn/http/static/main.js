// When to ask, and what the page shows while it waits, fails or goes out of date.
import { call, KeyRefused } from "./api.js";
import { byId, say, withCode } from "./dom.js";
import { embedding } from "./embedding.js";
import { chosenGraph, chosenModel, clearGraphFields, list, Missing, questionName, readTerms, showFields, stepField } from "./form.js";
import { explanation, topTen } from "./rankings.js";
import { edgeClass, graphClass, nodeClass, parameters } from "./shares.js";
import { addEdge, movement } from "./write.js";

// A question has a first `epsilon`, and `answer(api, terms)`. One that needs a model says which it `takes`.
const QUESTIONS = { embedding, nodeClass, topTen, explanation, edgeClass, graphClass, parameters };
const ARROWS = { ArrowUp: 1, ArrowDown: -1 };
const WATCH_MILLISECONDS = 5000;

// The address holds the question. A browser would restore the form only after this script has read it.
if (Object.hasOwn(QUESTIONS, location.hash.slice(1))) byId("ask").elements.question.value = location.hash.slice(1);
let question = QUESTIONS[questionName()];
byId("epsilon").value = question.epsilon;
let running = new AbortController();
// The versions behind the answer on show, if there is one.
let answered = null;
// Its numbers, to compare with those after a write.
let shown = null;
// The versions at which there was nothing to answer with.
let missing = null;
// Whether the server took the key that was last sent.
let admitted = false;

const versions = () => JSON.stringify([chosenGraph(), chosenModel()].map((entry) => [entry?.name, entry?.version]));

// Abandons any request, so that a slow reply never overwrites a fresh one.
function begin(busy) {
  running.abort();
  running = new AbortController();
  answered = shown = missing = null;
  for (const id of ["problem", "key-problem", "write-problem", "notice"]) say(id);
  byId("results").classList.remove("outdated");
  setBusy(busy);
  return running.signal;
}

function setBusy(busy) {
  document.querySelector("main").ariaBusy = String(busy);
  byId("waiting").hidden = !busy;
}

async function ask(move = false) {
  const signal = begin(true);
  const api = (path, body) => call(path, body, signal);
  try {
    admitted = false;
    await list(api, question, move);
    admitted = true;
    shown = await question.answer(api, readTerms(question));
    answered = versions();
  } catch (error) {
    if (signal.aborted) return;
    forget();
    if (error instanceof Missing) missing = versions();
    complain("problem", error);
  }
  setBusy(false);
}

// A message about the key stands beside its field, which a narrow screen shows far above the results.
function complain(id, error) {
  say(error instanceof KeyRefused ? "key-problem" : id, ...withCode(error.message));
  if (error instanceof KeyRefused) {
    byId("access").hidden = false;
    byId("key").focus();
  }
}

// A write is never abandoned, since it might land all the same.
async function write() {
  const before = shown;
  byId("add").disabled = true;
  try {
    const done = await addEdge((path, body) => call(path, body, new AbortController().signal));
    await ask();
    say("notice", done + movement(before, shown));
    if (byId("results").offsetTop > byId("add").offsetTop) byId("notice").scrollIntoView();
  } catch (error) {
    complain("write-problem", error);
  }
  byId("add").disabled = false;
}

// No answer stays beside a form that asks something else.
function forget(notice) {
  begin(false);
  say("answer");
  byId("costs").hidden = true;
  if (notice) say("notice", notice);
}

// The graph is live, and a model can get a new version.
async function watch() {
  if (!admitted || !byId("waiting").hidden || document.hidden) return;
  const { signal } = running;
  try {
    await list((path) => call(path, undefined, signal), question);
  } catch (error) {
    if (error instanceof KeyRefused) admitted = false;
    return; // the next question will say what is wrong
  }
  if (missing && missing !== versions()) return ask();
  if (answered && answered !== versions() && !byId("results").classList.contains("outdated")) {
    say("notice", "The graph or the model has changed since this answer. Press Ask for a new one.");
    byId("results").classList.add("outdated");
  }
}

function changed({ target }) {
  if (target.name === "question") {
    question.epsilon = byId("epsilon").value;
    question = QUESTIONS[questionName()];
    byId("epsilon").value = question.epsilon;
    history.replaceState(null, "", `#${questionName()}`);
    showFields();
  }
  if (target.id === "graph") clearGraphFields();
  if (target.type === "text") return forget("Press Enter or Ask to see the answer.");
  forget();
  ask(target.name === "question");
}

for (const id of ["access", "ask"]) {
  byId(id).addEventListener("submit", async (event) => {
    event.preventDefault();
    await ask();
    // On a narrow screen the answer is below the form.
    if (id === "ask" && byId("results").offsetTop > byId("send").offsetTop) byId("send").scrollIntoView();
  });
}
for (const id of ["epsilon", "delta"]) {
  let stepped = false;
  byId(id).addEventListener("keydown", (event) => {
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    if (!stepField(id, ARROWS[event.key])) return;
    stepped = true;
    forget();
  });
  // A key that is held down asks once.
  byId(id).addEventListener("keyup", () => {
    if (stepped) ask();
    stepped = false;
  });
}
byId("write").addEventListener("submit", (event) => {
  event.preventDefault();
  write();
});
byId("ask").addEventListener("input", changed);
byId("cancel").addEventListener("click", () => forget("Cancelled. A larger epsilon is quicker, and so is leaving out the comparison."));
byId("plot").addEventListener("pick", ({ detail }) => {
  byId("node").value = detail;
  ask();
});
addEventListener("focus", watch);
setInterval(watch, WATCH_MILLISECONDS);
showFields();
ask(true);
