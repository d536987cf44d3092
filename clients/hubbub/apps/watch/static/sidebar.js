// The list of channels, and the box that narrows it.

import { $, arrange, element, icon, setText, show } from "./dom.js";
import { unreadCount } from "./memory.js";

const MOST_SHOWN = 300;

function link(name, isArchived) {
  const node = element("a.channel", { href: `#${name}`, title: name });
  const mark = icon(isArchived ? "lock" : "hash");
  if (isArchived) Object.assign(mark, { role: "img", ariaLabel: "archived" });
  node.append(mark, element("span.label"), element("span.unread"));
  return node;
}

const isPartOf = (parent, { name, archived }) =>
  parent?.archived === archived && name.startsWith(`${parent.name}.`);

/** The channel list with its unread counts. main.js owns the only one. */
export class Sidebar {
  channels = [];
  #current = null;
  #links = new Map();
  #filter = $("#finder input");
  #archivedHeading = element("h2", {}, "Archived");
  #note = element("p");

  constructor({ onChosen }) {
    this.#filter.addEventListener("input", () => this.draw());
    const choose = (name) => {
      if (name) location.hash = name;
      this.#filter.value = "";
      this.draw();
      onChosen();
    };
    $("#finder").addEventListener("submit", (event) => {
      event.preventDefault();
      const [wanted, matches] = [this.#wanted(), this.#matches()];
      const best = matches.find(({ name }) => name === wanted) ?? matches[0];
      if (wanted) choose(best?.name ?? wanted);
    });
    $("#channels").addEventListener("click", (event) => {
      if (event.target.closest("a")) setTimeout(choose); // after the link has been followed
    });
  }

  open(name) {
    this.#current = name;
    this.draw();
    $("#channels [aria-current=page]")?.scrollIntoView({ block: "nearest" });
  }

  /** Goes to the channel that many places further down. */
  step(places) {
    const names = this.#matches().map(({ name }) => name);
    const index = names.indexOf(this.#current) + places;
    if (names.length) location.hash = names.at(index % names.length);
  }

  draw() {
    const matches = this.#matches();
    const shown = matches.filter(({ name }, index) => index < MOST_SHOWN || name === this.#current);
    const links = new Map();
    const nodes = [];
    let total = 0;
    let parent = null;
    for (const channel of shown) {
      const key = `${channel.name} ${channel.archived}`;
      const node = this.#links.get(key) ?? link(channel.name, channel.archived);
      // The names of a run's threads differ only at the end, so show just that, under the run.
      const isNested = isPartOf(parent, channel);
      if (!isNested) parent = channel;
      node.classList.toggle("nested", isNested);
      setText(node.querySelector(".label"), channel.name.slice(isNested ? parent.name.length : 0));
      const unread = channel.archived ? 0 : unreadCount(channel);
      total += unread;
      show(node.lastChild, unread && (unread > 999 ? "999+" : `${unread}`));
      node.ariaCurrent = channel.name === this.#current ? "page" : null;
      if (channel.archived && !nodes.includes(this.#archivedHeading)) {
        nodes.push(this.#archivedHeading);
      }
      nodes.push(node);
      links.set(key, node);
    }
    this.#links = links;
    setText(this.#note, this.#noteOn(matches.length, shown.length));
    arrange($("#channels"), [...nodes, this.#note]);
    const count = total > 999 ? "(999+) " : total ? `(${total}) ` : "";
    document.title = `${count}#${this.#current} · Hubbub`;
  }

  #noteOn(matching, shown) {
    if (matching > shown) return `${(matching - shown).toLocaleString()} more. Type to find them.`;
    if (matching) return "";
    return this.#wanted() ? `No match. Enter goes to #${this.#wanted()}.` : "No channels yet.";
  }

  #wanted() {
    return this.#filter.value.trim().replace(/^#/, "").toLowerCase();
  }

  #matches() {
    const wanted = this.#wanted();
    const matches = this.channels.filter(({ name }) => name.includes(wanted));
    return matches.sort((a, b) => a.archived - b.archived);
  }
}
