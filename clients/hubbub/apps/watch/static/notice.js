// The line above the compose box that says how the person's last action in this channel went.

import { $, show } from "./dom.js";

const notices = new Map(); // by channel, since an answer may come after the person has moved on
let current = null;

function draw() {
  const { text, isFailure = false } = notices.get(current) ?? {};
  $("#notice").classList.toggle("failure", isFailure);
  show($("#notice"), text);
}

/** `isTrue`, given the channel's latest state, says whether the notice still holds. */
export function notify(text, { channel = current, ...options } = {}) {
  notices.set(channel, { text, ...options });
  draw();
}

export function notifyFailure(what, error, channel = current) {
  const onceBack = error.isOutage ? `${what}. The broker is back, so try again.` : null;
  notify(`${what}: ${error.message}`, { channel, isFailure: true, onceBack });
}

/** Runs an action, and if it fails says so after `what`. */
export async function attempt(what, action) {
  const channel = current;
  notify("");
  try {
    await action();
  } catch (error) {
    notifyFailure(what, error, channel);
  }
}

export function openNotices(channel) {
  notices.delete(current);
  current = channel;
  draw();
}

export function reviewNotice(seat) {
  if (seat.name && notices.get(current)?.isTrue?.(seat) === false) notify("");
}

export function noteBrokerIsBack() {
  for (const notice of notices.values()) notice.text = notice.onceBack ?? notice.text;
  draw();
}
