// What a row says that can change after it is drawn: who it is for, and whether it is answered.

import { isSameAlias } from "./aliases.js";
import { setText } from "./dom.js";

export function markForMe(row, me) {
  const { message } = row;
  const addressed = [...(message.to ?? []), ...(message.mentions ?? []), message.quote?.from];
  const isForMe = !isSameAlias(message.from, me) && addressed.some((one) => isSameAlias(one, me));
  row.classList.toggle("for-me", isForMe);
  for (const mention of row.querySelectorAll(".mention")) {
    mention.classList.toggle("me", isSameAlias(mention.textContent.slice(1), me));
  }
}

/** `questions` is null until the server has read the channel. */
export function markQuestion(row, questions) {
  const { id, ask } = row.message;
  if (!ask) return;
  const isOpen = Boolean(questions) && (id > questions.upto || questions.open.includes(id));
  const isAnswered = Boolean(questions) && !isOpen && id > questions.after;
  row.classList.toggle("open-question", isOpen);
  row.classList.toggle("answered", isAnswered);
  setText(
    row.querySelector(".question"),
    isOpen ? "open question" : isAnswered ? "answered" : "asks",
  );
}
