// A pipeline's run: how each step stands, and whether its runner is alive.

import { $, element, redraw } from "./dom.js";
import { linkTo } from "./places.js";

const LOOKS = { running: "active", succeeded: "finished", failed: "failed", interrupted: "urgent" };

function runner({ alive, ending }) {
  if (alive) return element("strong", {}, "The runner is alive.");
  if (ending) return element("strong", {}, ending);
  return element("strong.lost", {}, "The runner is gone, and the run is unfinished.");
}

export function drawRun({ name, run }) {
  const step = ({ step, state, id }) => {
    const look = `tag.${LOOKS[state] ?? "plain"}`;
    const text = `${step} · ${state}`;
    if (!id) return element(`span.${look}`, {}, text);
    return element(`a.${look}`, { href: linkTo(name, id), name: step }, text);
  };
  redraw($("#run"), [name, run], () => (run ? [runner(run), ...run.steps.map(step)] : []));
}
