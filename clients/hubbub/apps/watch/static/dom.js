// Building elements. A string given as a child becomes a text node, and so can never be markup.

export const $ = (selector) => document.querySelector(selector);

/** `element("a.quote", {href}, ...children)`. Children that are false, empty or missing are left out. */
export function element(tagAndClasses, attributes = {}, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

export function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.appendChild(document.createElementNS(namespace, "use")).setAttribute("href", `#i-${name}`);
  return svg;
}

/** Leaves unchanged text alone, so that it stays selected and is not read aloud again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Shows text in an element, or hides the element if there is none. */
export function show(node, text) {
  setText(node, text || "");
  node.hidden = !text;
}

/** Puts exactly these children in a parent. Those that stay are not moved, so they keep focus. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index]);
  });
}

/** Splits text at each of the phrases, in any case, and passes those through `wrap`. */
export function highlight(text, phrases, wrap, { before = "", after = "" } = {}) {
  const literals = phrases.map((phrase) => phrase.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  const parts = text.split(new RegExp(`${before}(${literals.join("|")})${after}`, "iu"));
  return parts.map((part, index) => (index % 2 ? wrap(part) : part));
}
