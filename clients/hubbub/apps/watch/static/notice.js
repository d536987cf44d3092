// The line above the compose box that says how the person's last action went.

import { $, show } from "./dom.js";

export function notify(text, { isFailure = false } = {}) {
  $("#notice").classList.toggle("failure", isFailure);
  show($("#notice"), text);
}

/** Runs an action, and if it fails says so after `what`. Resolves to whether it worked. */
export async function attempt(what, action) {
  notify("");
  try {
    await action();
    return true;
  } catch (error) {
    notify(`${what}: ${error.message}`, { isFailure: true });
    return false;
  }
}
