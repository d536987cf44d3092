// Archiving, unarchiving and closing.

import { post } from "./api.js";
import { $ } from "./dom.js";
import { attempt, notify } from "./notice.js";

export function handleArchiveAndClose(currentChannel) {
  for (const action of ["archive", "unarchive"]) {
    $(`#${action}`).addEventListener("click", () => {
      attempt(`Not ${action}d`, () => post(currentChannel(), action));
    });
  }
  $("#close").addEventListener("click", () => {
    const channel = currentChannel(); // the one that the question names, wherever the page goes
    const dialog = $("#confirm-close");
    $("#confirm-title").textContent = `Close #${channel}?`;
    dialog.returnValue = "";
    dialog.onclose = () => {
      if (dialog.returnValue !== "close") return;
      attempt("Not closed", async () => {
        const { snapshot } = await post(channel, "close");
        notify(`Closed #${channel}.${snapshot ? ` To restore it: hubbub import ${snapshot}` : ""}`);
      });
    };
    dialog.showModal();
  });
}
