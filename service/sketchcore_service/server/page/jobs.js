// Jobs and their progress, kept current for as long as they are on the page.

import { get, send } from "./api.js";
import { button } from "./controls.js";
import { card, fill, h, muted, notice, show, stack } from "./dom.js";
import { count, minute, words } from "./format.js";

const SHOWN_FINISHED = 5;
const [BUSY_PAUSE, IDLE_PAUSE] = [1000, 5000];

/** Show the jobs of the collection `name`, or else all. `refresh` is called when one is done. */
export function jobsCard({ name, role, refresh }) {
  const [list, status] = [stack(), stack()];
  const element = card("Jobs", list, status);
  element.hidden = true;
  const [bars, counted] = [new Map(), new Set()];
  let [drawn, running] = ["", []];

  const cancel = (job) =>
    show(status, "Cancelling…", async () => void (await send("DELETE", ["jobs", job.id])));

  function outcome(job) {
    if (job.state === "done")
      return [`${words(job.outcome)}: ${count(job.count, "row")}.`, ...job.warnings].join(" ");
    if (job.state !== "running") return job.error;
    bars.set(job.id, h("progress", { "aria-label": `Progress of ${job.source}` }));
    return h(
      "div.row",
      {},
      bars.get(job.id),
      role === "admin" && button("Cancel", () => cancel(job)),
    );
  }

  // The list is rebuilt only when a job's state changes, so that focus stays on its buttons.
  function draw(jobs) {
    const states = jobs.map((job) => job.id + job.state).join();
    if (states !== drawn) {
      const place = (job) => (name ? job.site : `${job.collection} / ${job.site}`);
      fill(
        list,
        jobs.map((job) =>
          h(
            "div.job",
            {},
            h(
              "div",
              {},
              h(
                "p",
                {},
                h("strong", {}, job.source),
                " ",
                h(`span.state.${job.state}`, {}, job.state),
              ),
              muted(`${place(job)} · ${minute(job.submitted)} UTC`),
            ),
            h("div", {}, outcome(job)),
          ),
        ),
      );
    }
    for (const job of running.filter(({ total }) => total)) {
      Object.assign(bars.get(job.id), {
        max: job.total,
        value: job.done,
        title: `${job.done} of ${job.total} partitions`,
      });
    }
    [drawn, element.hidden] = [states, !jobs.length];
  }

  async function update() {
    const jobs = await get(name ? ["collections", name, "jobs"] : ["jobs"]);
    // A short job can start and finish between two polls, so any new finished one counts.
    const landed = jobs.filter(({ id, state }) => state === "done" && !counted.has(id));
    running = jobs.filter((job) => job.state === "running");
    draw([...running, ...jobs.filter((job) => job.state !== "running").slice(0, SHOWN_FINISHED)]);
    if (landed.length) await refresh();
    for (const { id } of landed) counted.add(id);
  }

  async function poll() {
    await update().catch((error) => {
      drawn = "";
      fill(list, notice("error", error.message));
    });
    setTimeout(() => element.isConnected && poll(), running.length ? BUSY_PAUSE : IDLE_PAUSE);
  }

  poll();
  return element;
}
