// The compose box. A draft is forgotten only once the broker has stored it.

import { aliasName } from "./aliases.js";
import { post } from "./api.js";
import { $, element } from "./dom.js";
import { draft, setDraft } from "./memory.js";
import { attempt, notify } from "./notice.js";

/** The compose box and its draft for each channel. main.js owns the only one. */
export class Composer {
  /** Who is writing. */
  alias = null;
  #box = $("#composer textarea");
  #channel = null;
  #sending = Promise.resolve();
  #onSent;

  constructor({ onSent }) {
    this.#onSent = onSent;
    $("#composer").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submit();
    });
    $("#replying button").addEventListener("click", () => this.replyTo(null));
    this.#box.addEventListener("input", () => this.#edit({ text: this.#box.value }));
    this.#box.addEventListener("keydown", (event) => {
      if (event.isComposing) return; // these keys belong to an input method
      if (event.key === "Enter" && !event.shiftKey) this.#submit();
      else if (event.key === "Escape" && this.#draft().source) this.replyTo(null);
      else return;
      event.preventDefault();
    });
    new ResizeObserver(() => requestAnimationFrame(() => this.#fit())).observe($("footer"));
  }

  open(channel) {
    this.#channel = channel;
    this.#box.placeholder = `Message #${channel}`;
    this.#draw();
  }

  /** Focuses the box, or the form for joining if the person is lurking. */
  focus() {
    if (!$("#composer").hidden) this.#box.focus();
    else $($("#lurking input").value ? "#lurking button" : "#lurking input").focus();
  }

  replyTo(message) {
    const source = message && { id: message.id, from: message.from, excerpt: message.excerpt };
    this.#edit({ source });
    this.focus();
  }

  mention(alias) {
    const { text } = this.#draft();
    this.#edit({ text: `${text}${/\S$/.test(text) ? " " : ""}@${alias} ` });
    this.focus();
  }

  #draft(channel = this.#channel) {
    return draft(channel) ?? { text: "", source: null };
  }

  // Each edit makes a new send key. So the broker stores a retry once, and an edited draft anew.
  #edit(changes, channel = this.#channel) {
    setDraft(channel, { ...this.#draft(channel), ...changes, key: crypto.randomUUID() });
    this.#draw();
  }

  #draw() {
    const { text, source } = this.#draft();
    if (this.#box.value !== text) this.#box.value = text;
    $("#replying").hidden = !source;
    if (source) {
      const excerpt = element("bdi.excerpt", {}, source.excerpt);
      $("#replying span").replaceChildren(aliasName(source.from), excerpt);
    }
    $("#send").disabled = !text.trim();
    this.#fit();
  }

  #fit() {
    // The form keeps its height while the box is measured, or the timeline would scroll.
    const form = $("#composer");
    form.style.minHeight = `${form.offsetHeight}px`;
    this.#box.style.height = "auto";
    this.#box.style.height = `${this.#box.scrollHeight}px`;
    form.style.minHeight = "";
  }

  /** Sends one at a time, so that a second Enter sends only what was typed since the first. */
  #submit() {
    const channel = this.#channel;
    this.#sending = this.#sending.then(() => attempt("Not sent", () => this.#send(channel)));
  }

  async #send(channel) {
    const { text, source, key } = this.#draft(channel);
    if (!text.trim()) return;
    const body = { alias: this.alias, text, key, in_reply_to: source?.id };
    $("#composer").ariaBusy = "true";
    const { recipients } = await post(channel, "messages", body).finally(() => {
      $("#composer").ariaBusy = "false";
    });
    // The person may have typed on meanwhile.
    const now = this.#draft(channel);
    const rest = now.text.startsWith(text) ? now.text.slice(text.length) : now.text;
    this.#edit({ text: rest, source: now.source?.id === source?.id ? null : now.source }, channel);
    if (channel !== this.#channel) return;
    if (recipients === 0) notify("Sent. Nobody else is listening now, but it is kept for them.");
    this.#onSent();
  }
}
