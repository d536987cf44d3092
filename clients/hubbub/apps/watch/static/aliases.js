// How an alias looks: one colour, the same in every channel and browser.

import { element } from "./dom.js";

const key = (alias) => alias.normalize("NFKC").toLowerCase();

export const isSameAlias = (one, other) => Boolean(one && other) && key(one) === key(other);

export function startsByMentioning(text, alias) {
  const [start, mention] = [key(text.trimStart()), `@${key(alias)}`];
  return start.startsWith(mention) && !/^[.:]?[\p{L}\p{N}_-]/u.test(start.slice(mention.length));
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
