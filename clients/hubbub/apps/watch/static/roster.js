// Who is in the channel, people first, and the locks that are held there.

import { aliasName, avatar, isSameAlias } from "./aliases.js";
import { $, element, redraw, setText } from "./dom.js";

const has = (aliases, alias) => aliases.some((other) => isSameAlias(alias, other));

export function drawRoster(seat, onChosen) {
  const { subscribers = [], humans = [], workers = [], anonymous = 0, alias: me } = seat;
  const agents = subscribers.filter((alias) => !has(humans, alias));
  const everyone = [...humans, ...agents, ...workers.filter((alias) => !has(subscribers, alias))];
  const nameless = anonymous + (seat.worker_count ?? 0) - workers.length;
  const count = everyone.length + nameless;
  const row = (alias) => {
    const button = element(
      "button",
      { title: `Mention ${alias}`, name: alias },
      avatar(alias, has(humans, alias)),
      aliasName(alias),
      isSameAlias(alias, me) && element("span.aside", {}, "you"),
      has(humans, alias) && element("span.tag.human", {}, "human"),
      has(workers, alias) && element("span.tag.plain", {}, "worker"),
    );
    button.addEventListener("click", () => onChosen(alias));
    return element("li", {}, button);
  };
  redraw($("#people"), [everyone, humans, workers, nameless, me], () => [
    ...everyone.map(row),
    nameless > 0 && element("li.aside", {}, `${nameless} without a name`),
    !count && element("li.aside", {}, "Nobody is listening."),
  ]);
  setText($("#headcount"), count ? `${count}` : "");
  drawLocks(seat);
}

function drawLocks({ locks = [], lock_count: count = 0 }) {
  const row = ({ name, holder }) =>
    element(
      "li",
      {},
      element("code", {}, name),
      element("span.aside", {}, "held by ", aliasName(holder)),
    );
  $("#locks").hidden = !count;
  redraw($("#locks ol"), [locks, count], () => [
    ...locks.map(row),
    count > locks.length && element("li.aside", {}, `${count - locks.length} more`),
  ]);
}
