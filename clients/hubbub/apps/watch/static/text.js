// The text of a message: the server's HTML, its source, and what is marked in them.

import { MENTION_BOUNDS } from "./aliases.js";
import { element, highlight } from "./dom.js";

// Each of these would reverse or reorder the letters after it, unseen.
const OVERRIDES = ["\u202d", "\u202e"];

function wrapPhrases(parents, phrases, wrap, bounds) {
  for (const parent of parents) {
    for (const node of [...parent.childNodes]) {
      if (node.nodeType !== Node.TEXT_NODE) continue;
      const parts = highlight(node.data, phrases, wrap, bounds);
      if (parts.length > 1) node.replaceWith(...parts);
    }
  }
}

function exposeOverrides(node, { text }) {
  if (!OVERRIDES.some((override) => text.includes(override))) return node;
  const expose = (found) => element("span.override", {}, found);
  wrapPhrases(node.querySelectorAll("*"), OVERRIDES, expose);
  return node;
}

export function renderedText(message) {
  const node = element("div.text");
  node.innerHTML = message.html; // made by the server's Markdown renderer, with raw HTML off
  message.excerpt = node.textContent.slice(0, 200); // for the compose box, when replying
  for (const block of node.querySelectorAll("p:not(li *), li, th, td, h1, h2, h3, h4, h5, h6")) {
    block.dir = "auto";
  }
  for (const link of node.querySelectorAll("a")) {
    Object.assign(link, { target: "_blank", rel: "noreferrer", title: link.href });
  }
  for (const block of node.querySelectorAll(".code")) {
    block.prepend(element("button.copy", { "data-action": "copyCode" }, "Copy"));
  }
  if (message.mentions?.length) {
    const phrases = message.mentions
      .flatMap((alias) => [`@${alias}`, `\uff20${alias}`])
      .sort((a, b) => b.length - a.length);
    const prose = node.querySelectorAll(":not(pre, code, a, :is(code, a) *)");
    wrapPhrases(prose, phrases, (found) => element("span.mention", {}, found), MENTION_BOUNDS);
  }
  return exposeOverrides(node, message);
}

const sourceText = (message) =>
  exposeOverrides(element("div.text", {}, element("pre", {}, message.text)), message);

export const showsSource = (row) => row.classList.contains("as-source");

/** Shows a message exactly as it was sent, or rendered again. */
export function setSource(row, isSource) {
  row.querySelector(".text").replaceWith((isSource ? sourceText : renderedText)(row.message));
  row.classList.toggle("as-source", isSource);
  row.querySelector("[data-action=source]").ariaPressed = isSource;
}

/** Marks a phrase wherever a row has it, opens what hides it, and returns the first mark. */
export function markPhrase(row, phrase) {
  const mark = () => {
    const parents = row.querySelectorAll(".summary, .text :not(button, mark), .data pre");
    wrapPhrases(parents, [phrase], (found) => element("mark", {}, found));
    return row.querySelector("mark");
  };
  // The phrase may run across Markdown's marks, or across the colours of code.
  if (!mark() && row.message.text.toLowerCase().includes(phrase.toLowerCase())) {
    setSource(row, true);
  }
  const first = mark();
  for (const details of row.querySelectorAll("details:has(mark)")) details.open = true;
  return first;
}

export function unmarkPhrases(list) {
  for (const mark of list.querySelectorAll("mark")) {
    const parent = mark.parentNode;
    mark.replaceWith(mark.textContent);
    parent.normalize();
  }
}
