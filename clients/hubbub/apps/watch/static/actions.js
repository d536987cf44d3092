// What the buttons inside a message do.

import { $ } from "./dom.js";
import { attempt } from "./notice.js";
import { setFolded } from "./rows.js";

const COPIED_MILLISECONDS = 1500;

export function handleRowActions(timeline, reply) {
  const actions = {
    reply: (row) => reply(row.message),
    quote: (row) => timeline.jumpTo(row.message.in_reply_to),
    whole: (row) => attempt("Not loaded", () => timeline.loadWhole(row)),
    fold(row) {
      const isFolded = !row.classList.contains("folded");
      setFolded(row, isFolded);
      if (isFolded) timeline.viewport.reveal(row, "nearest");
      else timeline.viewport.settle();
    },
    copy: (_, button) =>
      attempt("Not copied", async () => {
        await navigator.clipboard.writeText(button.previousElementSibling.textContent);
        button.textContent = "Copied";
        setTimeout(() => (button.textContent = "Copy"), COPIED_MILLISECONDS);
      }),
  };
  $("#rows").addEventListener("click", ({ target }) => {
    const button = target.closest("[data-action]");
    if (button) actions[button.dataset.action](button.closest(".message"), button);
  });
  // Opening `data` makes its row grow. Stop following, so that it does not scroll out of view.
  $("#rows").addEventListener("toggle", () => timeline.viewport.settle(), { capture: true });
}
