// Building elements. Whatever comes from the server or the user enters the page as a text node, never as markup.
export const byId = (id) => document.getElementById(id);
export const element = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
export const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("plot").namespaceURI, tag), attributes, children);

function filled(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export function table(attributes, headings, rows) {
  const head = element("tr", {}, ...headings.map((heading) => element("th", { scope: "col" }, heading)));
  return element("table", attributes, element("thead", {}, head), element("tbody", {}, ...rows));
}

export function row(attributes, name, ...cells) {
  return element("tr", attributes, element("th", { scope: "row" }, name), ...cells.map((cell) => element("td", {}, cell)));
}

// Fills an element, and hides it if there is nothing to say.
export function say(id, ...content) {
  byId(id).replaceChildren(...content);
  byId(id).hidden = !content.length;
}

// A sentence whose `constgnn ...` commands and `--options` are shown as code.
export const withCode = (text) =>
  text.split(/`((?:constgnn |--)[^`]*)`/).map((part, place) => (place % 2 ? element("code", {}, part) : part));
