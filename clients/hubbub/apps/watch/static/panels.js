// Which side panel is open. In a wide window the sidebar and the roster show regardless.

import { $ } from "./dom.js";

const FOCUS = {
  sidebar: "#finder input",
  roster: "#people button, #alias",
  search: "#search input",
};

export function showPanel(name) {
  document.body.dataset.panel = name;
  const target = $(FOCUS[name]);
  target.focus();
  target.select?.();
}

export function hidePanel() {
  delete document.body.dataset.panel;
}

/** Puts a panel away if it lies over the messages. */
export function uncoverMessages() {
  if (getComputedStyle($("#scrim")).display !== "none") hidePanel();
}

for (const name of Object.keys(FOCUS)) {
  $(`#show-${name}`).addEventListener("click", () => {
    if (document.body.dataset.panel === name) hidePanel();
    else showPanel(name);
  });
}
$("#scrim").addEventListener("click", hidePanel);
$("#hide-search").addEventListener("click", hidePanel);
