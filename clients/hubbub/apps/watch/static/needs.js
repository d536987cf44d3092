// "Needs you": the open questions, unread mentions and stopped channels, from every channel.

import { alertOf } from "./alerts.js";
import { aliasName } from "./aliases.js";
import { $, arrange, element, icon, show } from "./dom.js";
import { isSettled, settle } from "./memory.js";
import { linkTo } from "./places.js";

const MOST_SHOWN = 100;
// In the order of the list: what blocks an agent comes first.
const VERBS = { question: "asks", stopped: "Turn limit", mention: "mentions you" };
const rank = ({ kind }) => Object.keys(VERBS).indexOf(kind);

/** The list at the top of the sidebar. main.js owns the only one. */
export class Needs {
  count = 0;
  #rows = new Map();
  #onSettled;

  constructor({ onSettled }) {
    this.#onSettled = onSettled;
  }

  draw(channels, me) {
    const needs = channels.flatMap((channel) =>
      channel.needs
        .filter((need) => !isSettled(channel, need))
        .map((need) => ({ ...need, channel })),
    );
    needs.sort((a, b) => rank(a) - rank(b) || b.ts - a.ts);
    const rows = new Map();
    for (const need of needs.slice(0, MOST_SHOWN)) {
      const { channel, kind, id } = need;
      const key = `${channel.name} ${channel.created_at} ${kind} ${id}`;
      if (!this.#rows.has(key)) alertOf(key, need, `${need.from ?? ""} ${VERBS[kind]}`.trim());
      rows.set(key, this.#rows.get(key) ?? this.#row(need));
    }
    this.#rows = rows;
    this.count = needs.length;
    arrange($("#needs ol"), [...rows.values()]);
    show($("#needs .count"), this.count && `${this.count}`);
    show($("#needs p"), this.#note(me));
  }

  #note(me) {
    if (this.count > MOST_SHOWN) return `${(this.count - MOST_SHOWN).toLocaleString()} more.`;
    if (this.count) return "";
    return me ? "Nothing now." : "Set your name to see what is asked of you.";
  }

  #row(need) {
    const { channel, kind, id, from, excerpt } = need;
    const link = element(
      "a",
      { href: linkTo(channel.name, id), title: excerpt },
      element("span.excerpt", {}, from && aliasName(from), ` ${VERBS[kind]}`),
      element("bdi.excerpt.said", {}, excerpt),
      element("span.excerpt.aside", {}, `#${channel.name}`),
    );
    const dismiss = element(
      "button.icon",
      { "aria-label": "Dismiss", title: "Dismiss" },
      icon("x"),
    );
    dismiss.addEventListener("click", () => {
      const neighbour = row.nextElementSibling ?? row.previousElementSibling;
      (neighbour?.querySelector("button") ?? $("#alerts")).focus();
      settle(channel, need);
      this.#onSettled();
    });
    const row = element(`li.${kind}-need`, {}, link, dismiss);
    return row;
  }
}
