// The compose box. Enter moves a draft to the outbox at once, so the box is free for the next.

import { aliasName, isSameAlias, startsByMentioning } from "./aliases.js";
import { $, element } from "./dom.js";
import { draft, setDraft } from "./memory.js";
import { attempt, notify, notifyFailure } from "./notice.js";
import { Outbox } from "./outbox.js";

// `source` is the message replied to, and `declined` is the id of a question that the person has
// chosen not to answer with this draft.
const EMPTY = { text: "", source: null, declined: null };

const hasOthers = ({ subscribers, workers = [], anonymous }, me) =>
  anonymous > 0 || [...subscribers, ...workers].some((alias) => !isSameAlias(alias, me));

/** The compose box and its draft for each channel. main.js owns the only one. */
export class Composer {
  #box = $("#composer textarea");
  #channel = null;
  #seat = {};
  #fitted = null; // the text for which the box has its height
  #outbox;
  #presence;

  constructor(presence, { onSent, onUnsent }) {
    this.#presence = presence;
    this.#outbox = new Outbox({
      onStored: (channel, { alias, source }, { id, recipients }) => {
        if (channel !== this.#channel) return;
        if (recipients === 0) {
          const isTrue = (seat) => seat.last_id <= id && !hasOthers(seat, alias);
          notify("Sent. Nobody else is listening now, but it is kept for them.", { isTrue });
        }
        onSent(id, source);
      },
      onRefused: (channel, messages, error) => {
        this.#takeBack(channel, messages);
        notifyFailure("Not sent", error, channel);
        onUnsent();
      },
    });
    $("#composer").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submit();
    });
    $("#replying button").addEventListener("click", () => this.#cancelReply());
    this.#box.addEventListener("input", () => this.#edit({ text: this.#box.value }));
    this.#box.addEventListener("keydown", (event) => {
      if (event.isComposing) return; // these keys belong to an input method
      if (event.key === "Enter" && !event.shiftKey) this.#submit();
      else if (event.key === "Escape" && this.#source()) this.#cancelReply();
      else return;
      event.preventDefault();
    });
    addEventListener("storage", () => this.#draw());
    new ResizeObserver(() => requestAnimationFrame(() => this.#fit())).observe($("footer"));
  }

  open(channel) {
    this.#channel = channel;
    this.#box.placeholder = `Message #${channel}`;
    this.#outbox.open(channel);
  }

  /** Takes the channel's latest state, or `{}` until that arrives. */
  update(seat) {
    this.#seat = seat;
    this.#draw();
  }

  /** Focuses the box, or the form for joining if the box is not shown. */
  focus() {
    if (!$("#composer").hidden) this.#box.focus();
    else $($("#lurking input").value ? "#lurking button" : "#lurking input").focus();
  }

  /** Someone who lurks can type at once, and joins meanwhile if they have a name. */
  replyTo({ id, from, excerpt }) {
    this.#edit({ source: { id, from, excerpt } });
    this.focus();
    if (!this.#seat.alias && this.#presence.name) {
      attempt("Not joined", () => this.#presence.join());
    }
  }

  mention(alias) {
    const { text } = this.#draft();
    this.#edit({ text: `${text}${/\S$/.test(text) ? " " : ""}@${alias} ` });
    this.focus();
  }

  #draft(channel = this.#channel) {
    return draft(channel) ?? EMPTY;
  }

  #edit(changes, channel = this.#channel) {
    const edited = { ...this.#draft(channel), ...changes };
    setDraft(channel, edited.text || edited.source ? edited : null);
    this.#draw();
  }

  #openQuestions() {
    return this.#seat.questions?.mine ?? [];
  }

  /** What the draft replies to. One that begins with `@ada` answers ada's latest open question. */
  #source() {
    const { text, source, declined } = this.#draft();
    const asked = this.#openQuestions().findLast(({ from }) => startsByMentioning(text, from));
    return source ?? (asked?.id === declined ? null : asked);
  }

  #cancelReply() {
    this.#edit({ source: null, declined: this.#source().id });
    this.#box.blur(); // which puts an empty box away if the person is lurking
    this.#draw();
    ($("#composer").hidden ? $("#timeline") : this.#box).focus();
  }

  #draw() {
    const { text } = this.#draft();
    const source = this.#source();
    const isWritable = this.#seat.missing || this.#seat.archived === false;
    const isInUse = text || source || document.activeElement === this.#box;
    const hasJoined = this.#seat.name && this.#seat.alias;
    $("#composer").hidden = !isWritable || !(hasJoined || isInUse);
    if (this.#box.value !== text) this.#box.value = text;
    // Measuring forces a layout, and in a flood this runs at every frame.
    if (text !== this.#fitted) this.#fit();
    $("#replying").hidden = !source;
    if (source) {
      const isAnswer = this.#openQuestions().some(({ id }) => id === source.id);
      const excerpt = element("bdi.excerpt", {}, source.excerpt);
      const verb = isAnswer ? "Answering" : "Replying to";
      $("#replying span").replaceChildren(verb, aliasName(source.from), excerpt);
    }
    $("#send").disabled = !text.trim();
  }

  #fit() {
    if ($("#composer").hidden) return;
    // The form keeps its height while the box is measured, or the timeline would scroll.
    const form = $("#composer");
    form.style.minHeight = `${form.offsetHeight}px`;
    this.#box.style.height = "auto";
    this.#box.style.height = `${this.#box.scrollHeight}px`;
    form.style.minHeight = "";
    this.#fitted = this.#box.value;
  }

  #submit() {
    const { text } = this.#draft();
    if (!text.trim() || !(this.#seat.alias || $("#lurking").reportValidity())) return;
    const source = this.#source();
    const alias = this.#seat.alias ?? this.#presence.offeredName;
    const joined = this.#seat.alias ? null : this.#presence.join();
    notify("");
    this.#outbox.add(this.#channel, { alias, text, source }, joined);
    this.#edit(EMPTY);
  }

  /** Puts messages back in the draft, before whatever has been typed since. */
  #takeBack(channel, messages) {
    const parts = [...messages, this.#draft(channel)];
    const text = parts
      .map((part) => part.text)
      .filter(Boolean)
      .join("\n");
    this.#edit({ text, source: parts[0].source }, channel);
  }
}
