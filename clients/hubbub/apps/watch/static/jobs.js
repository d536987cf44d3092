// A queue: the counts of each group, and under each job where it stands.

import { aliasName } from "./aliases.js";
import { get, post } from "./api.js";
import { $, element, redraw } from "./dom.js";
import { attempt, notify } from "./notice.js";
import { clock } from "./times.js";

// A job may change hands while every count stays the same, so the rows ask for themselves.
const POLL_MILLISECONDS = 500;
const LOOKS = {
  waiting: "plain",
  delayed: "plain",
  held: "active",
  done: "finished",
  dead: "failed",
  cancelled: "plain",
};
const OPEN = ["waiting", "delayed", "held"];
const REASONS = {
  nacked: "given back",
  lapsed: "its lease ran out",
  expired: "expired",
  damage: "damaged",
};

function detail({ state, worker, due, reason, attempt: tries }) {
  if (state === "held")
    return [worker && " by ", worker && aliasName(worker), tries > 1 && `, attempt ${tries}`];
  if (state === "delayed") return [` until ${clock(due)}`];
  if (state === "dead" && reason) return [`: ${REASONS[reason] ?? reason}`];
  return [];
}

/** Draws the shown channel's queue, and retries and cancels. main.js owns the only one. */
export class Jobs {
  #seat = {};
  #isLoading = false;
  #timeline;

  constructor(timeline) {
    this.#timeline = timeline;
    setInterval(() => this.#refresh(), POLL_MILLISECONDS);
  }

  /** Takes the channel's latest state, or `{}` until that arrives. */
  update(seat) {
    this.#seat = seat;
    const { groups = [], group_count: count = 0 } = seat;
    const more = count > groups.length && `${count - groups.length} more groups`;
    if ($("#rows").classList.contains("queue") !== count > 0) {
      this.#timeline.viewport.change(() => $("#rows").classList.toggle("queue"));
    }
    redraw($("#groups"), [seat.name, groups, count], () => [
      ...groups.map((group) => this.#group(group)),
      more && element("li.aside", {}, more),
    ]);
  }

  #group(group) {
    const counts = Object.keys(LOOKS)
      .filter((state) => group[state])
      .map((state) => {
        const text = `${group[state].toLocaleString()} ${state}`;
        if (state === "done") return element("span.tag.finished", {}, text);
        const button = element(
          `button.tag.${LOOKS[state]}`,
          { title: "Go to one", name: `${group.name} ${state}` },
          text,
        );
        button.addEventListener("click", () =>
          attempt("Not found", async () => {
            this.#timeline.jumpTo(await get(this.#seat.name, `groups/${group.name}/${state}`));
          }),
        );
        return button;
      });
    const none = !counts.length && element("span.aside", {}, "no jobs");
    return element("li", {}, element("strong", {}, group.name), ...counts, none);
  }

  async #refresh() {
    const rows = [...document.querySelectorAll("#rows.queue .message:has(.jobs)")];
    if (!rows.length || this.#isLoading || document.hidden) return;
    this.#isLoading = true;
    const ids = rows.map((row) => row.first);
    // The banner tells of a broker that is away, and the next poll tries again.
    const states = await post(this.#seat.name, "jobs", { ids }).catch(() => null);
    this.#isLoading = false;
    if (!states) return;
    this.#timeline.viewport.change(() => {
      for (const row of rows) {
        const jobs = states[row.first].map(({ lease_ends: _, ...job }) => job);
        redraw(row.querySelector(".jobs"), jobs, () => this.#line(row, jobs));
      }
    });
  }

  #line(row, jobs) {
    const { channel, id } = row.message;
    const button = (label, failure, act) => {
      const node = element("button", { name: label }, label);
      node.addEventListener("click", async () => {
        row.focus({ preventScroll: true }); // the button is about to go
        await attempt(failure, act);
        this.#refresh();
      });
      return node;
    };
    const parts = jobs.flatMap((job) => {
      const { group, state } = job;
      const label = element("span", {}, jobs.length > 1 && `${group}: `, state, ...detail(job));
      const retry = () => post(channel, `jobs/${id}/retry`, { group });
      return [
        element(`span.tag.${LOOKS[state] ?? "plain"}`, { title: `Group ${group}` }, label),
        state === "dead" && button("Retry", "Not retried", retry),
      ];
    });
    const cancel = async () => {
      const { cancelled } = await post(channel, `jobs/${id}/cancel`);
      if (!cancelled) notify(`Job #${id} had already finished.`, { channel });
    };
    const isOpen = jobs.some(({ state }) => OPEN.includes(state));
    return [...parts, isOpen && button("Cancel", "Not cancelled", cancel)];
  }
}
