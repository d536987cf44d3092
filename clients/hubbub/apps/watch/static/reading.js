// How far the person has read in the channel that is shown.

import { $, setText } from "./dom.js";
import { isSettled, lastSeen, markSeen, settle, unreadCount } from "./memory.js";
import { keepPlace } from "./places.js";

// Someone who has never opened a channel with more than this wants its present, not its history.
const MOST_UNREAD_AT_FIRST = 1000;
const CONTEXT_PIXELS = 60;

/** The place of the first unread message, or null for the end. */
export function firstUnread(channel) {
  const [seen, unread] = [lastSeen(channel), unreadCount(channel)];
  if (!unread || (!seen && unread > MOST_UNREAD_AT_FIRST)) return null;
  return { id: seen + 1, offset: CONTEXT_PIXELS };
}

/** Notes what the viewport shows as read. The timeline owns it. */
export class Reading {
  /** Whether a jump has passed over unread messages, which then stay unread. */
  hasSkipped = false;
  #viewport;
  #onRead;

  constructor(viewport, onRead) {
    this.#viewport = viewport;
    this.#onRead = onRead;
  }

  note(channel) {
    const { following, visibleRows: rows } = this.#viewport;
    if (!rows.length) return;
    keepPlace(following ? null : { id: rows[0].first, offset: this.#viewport.offsetOf(rows[0]) });
    if (following || rows[0].first <= lastSeen(channel) + 1) this.hasSkipped = false;
    const hasReadOn = !this.hasSkipped && rows.at(-1).last > lastSeen(channel);
    if (hasReadOn) markSeen(channel, rows.at(-1).last);
    // A mention is read only by being looked at, not by scrolling past in a window at the side.
    const mentions = rows
      .filter((row) => row.classList.contains("for-me") && document.hasFocus())
      .map((row) => ({ kind: "mention", id: row.first }))
      .filter((mention) => !isSettled(channel, mention));
    for (const mention of mentions) settle(channel, mention);
    if (hasReadOn || mentions.length) this.#onRead();
    this.#drawCount(following, unreadCount(channel));
  }

  #drawCount(following, unread) {
    $("#latest").hidden = following;
    if (following) return; // formatting is slow, and in a flood this runs at every frame
    const count = `${unread.toLocaleString()} new message${unread === 1 ? "" : "s"}`;
    setText($("#latest span"), unread > 0 ? count : "Jump to the latest");
  }
}
