// A window of a few hundred rows onto a channel's log, which slides as the reader scrolls.
//
// The rows account for every id after `since` up to `upto`. One page is fetched at a time, and it
// either meets an end of the window or replaces it. So there is never a hole or a repeat.

import { get } from "./api.js";
import { $, setText } from "./dom.js";
import { lastSeen, markSeen } from "./memory.js";
import { foldLong, gapRow, markForMe, messageRow, relate, setFolded } from "./rows.js";
import { Viewport } from "./viewport.js";

const MOST_ROWS = 300;
// A reader who is following, and further behind than this, is taken straight to the end.
const MOST_BEHIND = 50;
const RETRY_MILLISECONDS = 1000;

const removedCount = (channel) => channel.last_id - channel.message_count;

/** The rows of the channel that is shown, and their loading. main.js owns the only one. */
export class Timeline {
  viewport;
  #me = null;
  #list = $("#rows");
  #channel = null;
  #window = null; // {since, upto}, once the first page is in
  #target = null; // an id to load and show
  #newAfter = null; // where the line above unread messages goes
  #loading = null; // aborts the page on its way
  #onSeen;

  constructor({ onSeen }) {
    this.#onSeen = onSeen;
    this.viewport = new Viewport($("#timeline"), this.#list, {
      isCaughtUp: () => this.#behind() <= 0,
      onMove: () => this.#fill(),
    });
    $("#latest").addEventListener("click", () => this.toEnd());
    document.addEventListener("visibilitychange", () => {
      if (!document.hidden && this.#window && this.#behind() > 0) this.#markNew(this.#window.upto);
      this.#fill();
    });
  }

  /** Shows a note in place of any channel. */
  clear(note = "") {
    this.#channel = this.#window = this.#target = null;
    this.#abort();
    this.#list.replaceChildren();
    this.viewport.follow();
    setText($("#edge"), note);
    $("#latest").hidden = true;
  }

  /** Takes the channel's latest state. */
  update(channel) {
    const before = this.#channel;
    if (before?.name !== channel.name || before.created_at !== channel.created_at) {
      this.clear();
      const seen = lastSeen(channel);
      this.#newAfter = seen > 0 && seen < channel.last_id ? seen : null;
    } else if (removedCount(channel) > removedCount(before)) {
      this.#dropUpto(removedCount(channel));
    }
    this.#channel = channel;
    this.#fill();
  }

  /** Takes the person's alias, to mark what is addressed to them. */
  setMe(alias) {
    this.#me = alias;
    for (const row of this.#list.querySelectorAll(".message")) markForMe(row, alias);
  }

  toEnd() {
    this.#abort();
    this.#target = null;
    this.viewport.follow();
    this.#fill();
  }

  jumpTo(id) {
    this.#abort();
    this.#target = this.#point(id) ? null : id;
    this.#fill();
  }

  /** Swaps a clipped message for the whole of it. */
  async loadWhole(row) {
    const whole = messageRow(await get(this.#channel.name, `messages/${row.first}`), this.#me);
    if (!row.isConnected) return;
    row.replaceWith(whole);
    relate(whole, whole.previousElementSibling);
    foldLong([whole]); // for the button that folds it again
    setFolded(whole, false);
    whole.focus({ preventScroll: true });
    this.viewport.settle();
  }

  #behind() {
    return this.#window ? this.#channel.last_id - this.#window.upto : 0;
  }

  #abort() {
    this.#loading?.abort();
    this.#loading = null;
  }

  /** Which page is needed now, if any, and where it goes. */
  #nextPage() {
    const { following, isNearTop, isNearBottom } = this.viewport;
    const behind = this.#behind();
    if (this.#target !== null) return [{ since: this.#target - 1 }, "instead"];
    if (!this.#window || (following && behind > MOST_BEHIND)) return [{}, "instead"];
    if (behind > 0 && (following || isNearBottom)) return [{ since: this.#window.upto }, "below"];
    const hasRoom = !following || this.#list.childElementCount < MOST_ROWS;
    if (this.#window.since > 0 && isNearTop && hasRoom) {
      return [{ before: this.#window.since + 1 }, "above"];
    }
    return null;
  }

  async #fill() {
    if (!this.#channel || document.hidden) return;
    this.#showProgress();
    const next = !this.#loading && this.#nextPage();
    if (!next) return;
    const [query, where] = next;
    const { signal } = (this.#loading = new AbortController());
    try {
      const page = await get(this.#channel.name, "messages", query, signal);
      if (signal.aborted) return;
      this.viewport.change(() => this.#insert(page, where));
      if (this.#target !== null) this.#point(this.#target);
      this.#target = null;
      await new Promise(requestAnimationFrame); // never fetch faster than the browser can draw
    } catch (error) {
      if (signal.aborted) return;
      if (!this.#window) setText($("#edge"), `Cannot load messages: ${error.message}`);
      await new Promise((resume) => setTimeout(resume, RETRY_MILLISECONDS));
    }
    if (signal.aborted) return;
    this.#loading = null;
    this.#fill();
  }

  #insert(page, where) {
    const list = this.#list;
    // The reader may have scrolled up while the page that skips to the end was on its way.
    if (where === "instead" && this.#window && this.#target === null && !this.viewport.following) {
      return;
    }
    const rows = page.messages.map((message) => messageRow(message, this.#me));
    rows.push(...page.gaps.map(gapRow));
    rows.sort((a, b) => a.first - b.first);
    if (where === "instead") {
      list.replaceChildren(...rows);
      this.#window = { since: page.since, upto: page.upto };
    } else if (where === "above") {
      list.prepend(...rows);
      this.#window.since = page.since;
    } else {
      list.append(...rows);
      this.#window.upto = page.upto;
    }
    this.#trim(where === "above");
    for (const row of [...rows, rows.at(-1)?.nextElementSibling]) {
      if (row) relate(row, row.previousElementSibling);
    }
    for (const row of rows) row.classList.toggle("first-new", row.first - 1 === this.#newAfter);
    foldLong(rows);
    setText($("#edge"), this.#edgeNote());
  }

  #trim(fromBelow) {
    const list = this.#list;
    while (list.childElementCount > MOST_ROWS) {
      const row = fromBelow ? list.lastElementChild : list.firstElementChild;
      if (fromBelow) this.#window.upto = row.first - 1;
      else this.#window.since = row.last;
      row.remove();
    }
  }

  /** Takes out the rows that a reset or retention has removed. The others stay where they are. */
  #dropUpto(id) {
    if (!this.#window || id >= this.#window.upto) return this.clear();
    if (id <= this.#window.since) return;
    this.#abort(); // a page on its way may no longer meet the window
    this.viewport.change(() => {
      while (this.#list.firstElementChild?.first <= id) {
        this.#window.since = this.#list.firstElementChild.last;
        this.#list.firstElementChild.remove();
      }
      setText($("#edge"), this.#edgeNote());
    });
  }

  #edgeNote() {
    if (this.#window.since > 0) return "Loading earlier messages…";
    if (this.#window.upto > 0) return `This is the start of #${this.#channel.name}.`;
    return "No messages yet. They will appear here as they are sent.";
  }

  #markNew(after) {
    this.#newAfter = after;
    this.#list.querySelector(".first-new")?.classList.remove("first-new");
  }

  /** Scrolls to the row with an id, and returns whether there is one. */
  #point(id) {
    const row = [...this.#list.children].find(({ first, last }) => first <= id && id <= last);
    if (!row) return false;
    this.#list.querySelector(".pointed")?.classList.remove("pointed");
    row.classList.add("pointed");
    row.focus({ preventScroll: true });
    this.viewport.reveal(row, "center");
    return true;
  }

  #showProgress() {
    if (!this.#window) return;
    const { following } = this.viewport;
    if (following && this.#window.upto > lastSeen(this.#channel)) {
      markSeen(this.#channel, this.#window.upto);
      this.#onSeen();
    }
    const unread = this.#channel.last_id - lastSeen(this.#channel);
    const count = `${unread.toLocaleString()} new message${unread === 1 ? "" : "s"}`;
    $("#latest").hidden = following;
    setText($("#latest span"), unread > 0 ? count : "Jump to the latest");
  }
}
