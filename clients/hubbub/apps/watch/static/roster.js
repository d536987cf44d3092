// Who is in the channel. People come first.

import { aliasName, avatar, isSameAlias } from "./aliases.js";
import { $, element, setText } from "./dom.js";

let drawn = "";

export function drawRoster({ subscribers = [], humans = [], anonymous = 0, alias: me }, onChosen) {
  const facts = JSON.stringify([subscribers, humans, anonymous, me]);
  if (facts === drawn) return;
  drawn = facts;
  const agents = subscribers.filter((alias) => !humans.some((human) => isSameAlias(alias, human)));
  const rows = [...humans, ...agents].map((alias, index) => {
    const isHuman = index < humans.length;
    const button = element(
      "button",
      { title: `Mention ${alias}` },
      avatar(alias, isHuman),
      aliasName(alias),
      isSameAlias(alias, me) && element("span.aside", {}, "you"),
      isHuman && element("span.tag.human", {}, "human"),
    );
    button.addEventListener("click", () => onChosen(alias));
    return element("li", {}, button);
  });
  const count = rows.length + anonymous;
  if (anonymous) rows.push(element("li.aside", {}, `${anonymous} without a name`));
  if (!count) rows.push(element("li.aside", {}, "Nobody is listening."));
  $("#people").replaceChildren(...rows);
  setText($("#headcount"), count ? `${count}` : "");
}
