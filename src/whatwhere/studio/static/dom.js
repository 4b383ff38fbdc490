// Making elements. Text only ever goes in as text nodes, so no label or caption can become markup.

export const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const signatures = new WeakMap();

/** Give `parent` new children only if `signature` has changed, and keep the focus in its place. */
export function refill(parent, signature, make) {
  const text = JSON.stringify(signature);
  if (signatures.get(parent) === text) return;
  signatures.set(parent, text);
  const focused = [...parent.children].indexOf(document.activeElement);
  parent.replaceChildren(...make());
  (parent.children[focused] ?? (focused >= 0 ? parent.lastElementChild : null))?.focus({ preventScroll: true });
}

export function hash(text) {
  let sum = 2166136261;
  for (const character of text) sum = Math.imul(sum ^ character.codePointAt(0), 16777619) >>> 0;
  return sum;
}

/** Neighbours in a model's list of labels get hues that lie far apart. */
export const hue = (model, label) => Math.round(model.labels.indexOf(label) * 137.5 + 200) % 360;
