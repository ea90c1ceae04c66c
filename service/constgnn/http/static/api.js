// Requests to the server. Every failure becomes an Error with a sentence for the user.
import { byId } from "./dom.js";

export class KeyRefused extends Error {}
// The server would say the same again.
export class Refused extends Error {}
// The user has asked something else meanwhile.
export class Abandoned extends Error {}

export async function call(path, body, signal) {
  const key = byId("key").value.trim();
  if (/[^ -~]/.test(key)) throw new KeyRefused("An access key has only ASCII characters.");
  const response = await fetch(path, {
    signal,
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
  }).catch(() => {
    throw signal.aborted ? new Abandoned() : new Error("The server cannot be reached.");
  });
  if (response.status === 401) {
    throw new KeyRefused(key ? "The server does not know this access key." : "This server needs an access key.");
  }
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  if (signal.aborted) throw new Abandoned();
  const Failure = response.status < 500 && response.status !== 429 ? Refused : Error;
  throw new Failure(problem.detail ?? `The server answered ${response.status}.`);
}

// One node's answer. Batch routes take ids in the body, where a browser leaves one such as ".." alone.
export async function askNode(api, route, terms, node) {
  const [answer] = (await api(route, { ...terms, nodes: [node] })).results;
  if (answer.error) throw new Error(answer.error.detail);
  return answer;
}
