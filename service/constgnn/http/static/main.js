// When to ask, and what the page shows while it waits, fails or goes out of date.
import { call, KeyRefused } from "./api.js";
import { byId, say } from "./dom.js";
import { embedding } from "./embedding.js";
import { chosenGraph, chosenModel, list, questionName, readTerms, showFields, stepField } from "./form.js";
import { graphClass, nodeClass, parameters } from "./shares.js";

// A question has a first `epsilon`, and `answer(api, terms)`. One that needs a model says which it `takes`.
const QUESTIONS = { embedding, nodeClass, graphClass, parameters };
const ARROWS = { ArrowUp: 1, ArrowDown: -1 };
const WATCH_MILLISECONDS = 5000;

let question = QUESTIONS[questionName()];
let running = new AbortController();
// The versions behind the answer on show, if there is one.
let answered = null;
// Whether the server took the key that was last sent.
let admitted = false;

const versions = () => JSON.stringify([chosenGraph(), chosenModel()].map((entry) => [entry?.name, entry?.version]));

// Abandons any request, so that a slow reply never overwrites a fresh one.
function begin(busy) {
  running.abort();
  running = new AbortController();
  answered = null;
  say("problem");
  say("notice");
  byId("results").classList.remove("outdated");
  setBusy(busy);
  return running.signal;
}

function setBusy(busy) {
  document.querySelector("main").ariaBusy = String(busy);
  byId("waiting").hidden = !busy;
}

async function ask() {
  const signal = begin(true);
  const api = (path, body) => call(path, body, signal);
  try {
    admitted = false;
    await list(api, question);
    admitted = true;
    await question.answer(api, readTerms(question));
    answered = versions();
  } catch (error) {
    if (signal.aborted) return;
    forget();
    say("problem", error.message);
    if (error instanceof KeyRefused) {
      byId("access").hidden = false;
      byId("key").focus();
    }
  }
  setBusy(false);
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
  if (answered && answered !== versions() && byId("notice").hidden) {
    say("notice", "The graph or the model has changed since this answer. Press Ask for a new one.");
    byId("results").classList.add("outdated");
  }
}

function changed({ target }) {
  if (target.name === "question") {
    question.epsilon = byId("epsilon").value;
    question = QUESTIONS[questionName()];
    byId("epsilon").value = question.epsilon;
    showFields();
  }
  if (target.id === "graph") {
    for (const id of ["node", "model"]) byId(id).value = "";
    byId("size").textContent = "";
    byId("examples").replaceChildren();
  }
  if (target.type === "text") return forget("Press Enter or Ask to see the answer.");
  forget();
  ask();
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
byId("ask").addEventListener("input", changed);
byId("cancel").addEventListener("click", () => forget("Cancelled. A larger epsilon is quicker, and so is leaving out the comparison."));
byId("plot").addEventListener("pick", ({ detail }) => {
  byId("node").value = detail;
  ask();
});
addEventListener("focus", watch);
setInterval(watch, WATCH_MILLISECONDS);
showFields();
ask();
