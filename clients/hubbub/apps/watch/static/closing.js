// Archiving, unarchiving and closing, and the way back from closing.

import { post } from "./api.js";
import { $, arrange, copyWith, element, icon, setText } from "./dom.js";
import { closings, setClosings } from "./memory.js";
import { attempt } from "./notice.js";
import { linkTo } from "./places.js";

const KEPT_MILLISECONDS = 7 * 24 * 60 * 60 * 1000; // as long as the trash keeps a log

const forget = (name) => setClosings(closings().filter((closing) => closing.name !== name));
const hasOldMessages = (seat, closing) => seat.message_count > seat.last_id - closing.lastId;

/** The buttons that end a channel, and the commands that restore one. main.js owns the only one. */
export class Closing {
  #channel = null;
  #seat = {};
  #links = new Map();

  constructor() {
    for (const action of ["archive", "unarchive"]) {
      $(`#${action}`).addEventListener("click", () => {
        attempt(`Not ${action}d`, () => post(this.#channel, action));
      });
    }
    $("#close").addEventListener("click", () => this.#confirm());
    $("#restore .copy").addEventListener("click", ({ currentTarget: button }) => {
      attempt("Not copied", () => copyWith(button, $("#restore code").textContent));
    });
    $("#restore .icon").addEventListener("click", () => {
      forget(this.#channel);
      this.#draw();
      $("#timeline").focus();
    });
    setClosings(closings().filter(({ at }) => Date.now() - at < KEPT_MILLISECONDS));
  }

  /** Takes the channel's latest state, or `{}` until that arrives. */
  update(channel, seat) {
    [this.#channel, this.#seat] = [channel, seat];
    this.#draw();
  }

  #confirm() {
    const { name, created_at: createdAt } = this.#seat; // wherever the page goes meanwhile
    let lastId = this.#seat.last_id;
    const dialog = $("#confirm-close");
    $("#confirm-title").textContent = `Close #${name}?`;
    dialog.returnValue = "";
    dialog.onclose = () => {
      if (dialog.returnValue !== "close") return;
      if (this.#seat.name === name) lastId = this.#seat.last_id;
      attempt("Not closed", async () => {
        const { restore: command } = await post(name, "close");
        if (!command) return; // it was empty
        forget(name);
        setClosings([...closings(), { name, createdAt, lastId, command, at: Date.now() }]);
        this.#draw();
      });
    };
    dialog.showModal();
  }

  #draw() {
    const [name, seat] = [this.#channel, this.#seat];
    const find = () => closings().find((closing) => closing.name === name);
    const isReopened = seat.name && seat.created_at !== find()?.createdAt;
    if (isReopened && find() && hasOldMessages(seat, find())) forget(name);
    $("#restore").hidden = !find();
    if (find()) {
      // Old messages cannot go in before new ones, so they then need a channel of their own.
      const into = isReopened && seat.message_count ? ` --into ${name.slice(0, 55)}-restored` : "";
      setText($("#restore code"), find().command + into);
    }
    arrange(
      $("#closed"),
      closings().map((closing) => this.#link(closing.name)),
    );
  }

  #link(name) {
    if (!this.#links.has(name)) {
      const label = element("span.excerpt", {}, `Restore #${name}`);
      this.#links.set(name, element("a", { href: linkTo(name) }, icon("trash"), label));
    }
    return this.#links.get(name);
  }
}
