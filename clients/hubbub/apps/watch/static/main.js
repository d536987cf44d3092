// Joins the parts of the page, and decides whether this tab lurks or has joined.

import { handleRowActions } from "./actions.js";
import { post, request } from "./api.js";
import { Composer } from "./composer.js";
import { listen, sit } from "./connection.js";
import { $ } from "./dom.js";
import { drawAlias, drawChannel, drawStatus } from "./frame.js";
import { handleKeys } from "./keyboard.js";
import { hasJoined, setJoined } from "./memory.js";
import { attempt, notify } from "./notice.js";
import { uncoverMessages } from "./panels.js";
import { handleArchiveAndClose } from "./closing.js";
import { drawRoster } from "./roster.js";
import { Search } from "./search.js";
import { Sidebar } from "./sidebar.js";
import "./theme.js";
import { Timeline } from "./timeline.js";

let channel = null;
let seat = {};
let alias = null;
let isJoining = false;

const sidebar = new Sidebar({
  onChosen() {
    uncoverMessages();
    $("#timeline").focus();
  },
});
const timeline = new Timeline({ onSeen: () => sidebar.draw() });
const composer = new Composer({ onSent: () => timeline.toEnd() });
const search = new Search({
  onChosen(id) {
    uncoverMessages();
    timeline.jumpTo(id);
  },
});

function takeSeat() {
  sit(channel, "created_at" in seat && hasJoined(seat) ? alias : null);
}

function setSeat(state) {
  seat = state;
  if (!seat.error) takeSeat(); // the server tries a failed seat again by itself
  if (seat.error) timeline.clear(`Cannot show this channel: ${seat.error}`);
  else if (seat.missing) timeline.clear(`There is no #${channel}. It will show here once opened.`);
  else if (seat.name) timeline.update(seat);
  else timeline.clear();
  composer.alias = seat.alias;
  drawChannel(channel, seat);
  drawRoster(seat, (chosen) => {
    uncoverMessages();
    composer.mention(chosen);
  });
  if (isJoining && seat.alias) {
    isJoining = false;
    composer.focus();
  }
}

function setAlias(name) {
  if (name === alias) return;
  alias = name;
  timeline.setMe(alias);
  drawAlias(alias);
  takeSeat();
}

async function saveAlias(name) {
  if (name !== alias) setAlias((await request("PUT", "alias", { alias: name })).alias);
}

async function join() {
  const [name, state] = [channel, seat];
  await saveAlias($("#lurking input").value.trim());
  setJoined(state.missing ? await post(name, "open") : state, true);
  isJoining = true;
  takeSeat();
}

function reply(message) {
  if (!seat.archived) composer.replyTo(message);
}

function navigate() {
  const name = location.hash.slice(1).toLowerCase() || "lobby";
  if (name === channel) return;
  channel = name;
  isJoining = false;
  notify("");
  for (const part of [sidebar, composer, search]) part.open(channel);
  setSeat({});
  $("#timeline").focus();
}

$("#lurking").addEventListener("submit", (event) => {
  event.preventDefault();
  attempt("Not joined", join);
});
$("#leave").addEventListener("click", () => {
  setJoined(seat, false);
  takeSeat();
});
$("#alias-form").addEventListener("submit", (event) => event.preventDefault());
$("#alias").addEventListener("change", async ({ target }) => {
  await attempt("Name not saved", () => saveAlias(target.value.trim()));
  drawAlias(alias);
});
addEventListener("hashchange", navigate);
addEventListener("storage", () => {
  takeSeat();
  sidebar.draw();
});

handleRowActions(timeline, reply);
handleKeys({ sidebar, timeline, composer, reply });
handleArchiveAndClose(() => channel);
listen({
  seat: setSeat,
  status(status) {
    drawStatus(status);
    setAlias(status.alias ?? null);
  },
  channels({ channels }) {
    sidebar.channels = channels;
    sidebar.draw();
  },
});
navigate();
