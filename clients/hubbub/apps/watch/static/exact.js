// Text in which nothing is hidden, and nothing is moved by a character that cannot be seen.
//
// Whatever shows a message's words passes them through here.

import { element } from "./dom.js";

// These are letters and symbols, but a font draws them as nothing.
const BLANK = String.raw`\u2800\ufffc\u{13441}\u{13442}\u{16fe4}\u{1d159}`;
// Category C has the controls, and the private and unassigned codes, which a font may leave blank.
const INVISIBLE = String.raw`[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}${BLANK}]--[ \t\n]]`;
const HAS_INVISIBLE = new RegExp(INVISIBLE, "v");
// The joiners within an emoji can be seen, since they make it the picture that it is.
const EMOJI_OR_INVISIBLE = new RegExp(String.raw`\p{RGI_Emoji}|(${INVISIBLE})\1*`, "gv");
// A browser is slow to lay out more marks than this. Past it, one mark spells out a whole text.
const MOST_MARKS = 1000;
const RIGHT_TO_LEFT_WORD =
  /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]+/gu;

function nameOf(run) {
  const code = run.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  const count = [...run].length;
  return `U+${code}${count > 1 ? ` ×${count}` : ""}`;
}

/** Splits text at a pattern's matches. `wrap` gives a node for one, or nothing to leave it. */
function wrapMatches(text, pattern, wrap) {
  const parts = [];
  let start = 0;
  for (const match of text.matchAll(pattern)) {
    const node = wrap(match);
    if (!node) continue;
    parts.push(text.slice(start, match.index), node);
    start = match.index + match[0].length;
  }
  return [...parts, text.slice(start)];
}

/** Replaces each text node under a root by the parts that `split` makes of it. */
function splitTexts(root, split) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  for (const node of nodes) {
    const parts = document.createDocumentFragment();
    for (const part of split(node.data)) if (part) parts.append(part);
    node.replaceWith(parts);
  }
}

/** Names the invisible characters under a node, and returns it. Each stays there to be copied. */
export function reveal(node) {
  if (!HAS_INVISIBLE.test(node.textContent)) return node;
  const mark = (text, name) => element("span.invisible", { "data-name": name }, text);
  const markRun = ([run, invisible]) => invisible && mark(run, nameOf(run));
  let marks = 0;
  splitTexts(node, (text) => {
    const runs = [...text.matchAll(EMOJI_OR_INVISIBLE)].filter(([, invisible]) => invisible).length;
    if (runs && (marks += runs) > MOST_MARKS) return [mark(text, spellOut(text))];
    return wrapMatches(text, EMOJI_OR_INVISIBLE, markRun);
  });
  return node;
}

/** As `reveal`, for where only a string can go. */
export const spellOut = (text) =>
  text.replace(EMOJI_OR_INVISIBLE, (run, invisible) => (invisible ? `<${nameOf(run)}>` : run));

/**
 * The parts of a text whose words must not change places, as those of a right-to-left script would.
 *
 * A line with a Latin letter may begin a command, and any later line may continue it. So from there
 * on, the words stand in order from the left. The lines before it keep their own direction.
 */
function inOrder(text) {
  const latin = text.search(/[a-z]/i);
  if (latin < 0 || text.search(RIGHT_TO_LEFT_WORD) < 0) return [text];
  const start = text.lastIndexOf("\n", latin) + 1;
  const isolate = ([word]) => element("bdi", {}, word);
  const rest = element("span.in-order");
  for (const part of wrapMatches(text.slice(start), RIGHT_TO_LEFT_WORD, isolate)) rest.append(part);
  return [text.slice(0, start), rest];
}

/** An element that shows a text with nothing hidden or moved. */
export const exactly = (tag, text) => reveal(element(tag, {}, ...inOrder(text)));

export const exactText = (text) => exactly("pre.exact", text);

/** The start of a text, on one line. */
export const excerptOf = (text) =>
  exactly("bdi.excerpt", text.slice(0, 300).replaceAll("\n", " ↵ "));

// A browser's own copy would change some spaces and line ends.
document.addEventListener("copy", (event) => {
  const selection = getSelection();
  if (selection.isCollapsed || event.target.matches?.("input, textarea")) return;
  const range = selection.getRangeAt(0);
  const block = [...document.querySelectorAll(".exact")].find((each) => range.intersectsNode(each));
  if (!block) return;
  // A selection that is made by dragging often runs on a little into what surrounds the block.
  const within = document.createRange();
  within.selectNodeContents(block);
  if (block.contains(range.startContainer)) within.setStart(range.startContainer, range.startOffset);
  if (block.contains(range.endContainer)) within.setEnd(range.endContainer, range.endOffset);
  if (within.toString().trim() !== range.toString().trim()) return;
  event.clipboardData.setData("text/plain", within.toString());
  event.preventDefault();
});
