// How an alias looks: one colour, the same in every channel and browser.

import { element } from "./dom.js";

const key = (alias) => alias.normalize("NFKC").toLowerCase();

// These scripts put no space after a name. The broker's rules, in wire/mentions.py, are the model.
const UNSPACED = "[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af\u{20000}-\u{3ffff}]";

/** Patterns for what may come `before` and `after` a mention. */
export const MENTION_BOUNDS = {
  before: String.raw`(?<![\w\u00c0-\u036f.+@/\\-])`,
  after: String.raw`(?:(?![.-]?[\p{L}\p{N}_])|(?=${UNSPACED})|(?<=${UNSPACED})(?=[a-z]))`,
};
const MENTION_END = new RegExp(String.raw`(?!:\w)${MENTION_BOUNDS.after}`, "uy");

export const isSameAlias = (one, other) => Boolean(one && other) && key(one) === key(other);

export function startsByMentioning(text, alias) {
  const [start, mention] = [key(text.trimStart()), `@${key(alias)}`];
  MENTION_END.lastIndex = mention.length;
  return start.startsWith(mention) && MENTION_END.test(start);
}

function hue(alias) {
  let hash = 2166136261; // FNV-1a
  for (const character of key(alias)) hash = Math.imul(hash ^ character.codePointAt(0), 16777619);
  // Golden-angle steps set names such as worker-1 and worker-2 far apart.
  return Math.round(((hash >>> 0) % 4093) * 137.508) % 360;
}

function tinted(node, alias) {
  node.style.setProperty("--hue", hue(alias));
  return node;
}

export const aliasName = (alias) => tinted(element("bdi.name", {}, alias), alias);

/** Round for a person and square for an agent. */
export function avatar(alias, isHuman) {
  const initial = [...alias.trim()][0]?.toUpperCase();
  const shape = isHuman ? "span.avatar.round" : "span.avatar";
  return tinted(element(shape, { "aria-hidden": true }, initial), alias);
}
