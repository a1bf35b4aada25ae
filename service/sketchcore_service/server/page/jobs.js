// Jobs and their progress, kept current for as long as they are on the page.

import { inPlainWords } from "./advice.js";
import { get, send } from "./api.js";
import { button } from "./controls.js";
import { badge, card, failure, fill, h, keepDoing, muted, row, show, stack } from "./dom.js";
import { minute } from "./time.js";
import { outcomeText } from "./upload.js";

const SHOWN_FINISHED = 3;
const [BUSY_PAUSE, IDLE_PAUSE] = [1000, 3000];
const TONES = { done: "good", failed: "bad" };

/** Show the jobs of the collection at `route`, or else all. `refresh` is called when one ends. */
export function jobsCard({ route = [], role, refresh }) {
  const [list, status] = [stack(), stack()];
  const element = card("Jobs", list, status);
  element.hidden = true;
  const bars = new Map();
  let [drawn, running] = ["", []];

  const cancel = (job) =>
    show(status, "Cancelling…", async () => void (await send("DELETE", ["jobs", job.id])));

  function outcome(job) {
    if (job.state === "done")
      return [outcomeText(job), ...job.warnings].map(inPlainWords).join(" ");
    if (job.state !== "running") return job.error && inPlainWords(job.error);
    bars.set(job.id, h("progress", { "aria-label": `Progress of ${job.source}` }));
    return row(bars.get(job.id), role === "admin" && button("Cancel", () => cancel(job)));
  }

  function line(job) {
    const place = route.length ? job.site : `${job.collection} / ${job.site}`;
    const state = job.dry_run && job.state === "done" ? "preview" : job.state;
    const title = h("p", {}, h("strong", {}, job.source), " ", badge(state, TONES[state]));
    const when = muted(`${place} · ${minute(job.submitted, "UTC")} UTC`);
    return h("div.job", {}, h("div", {}, title, when), h("div", {}, outcome(job)));
  }

  async function update() {
    const all = await get([...route, "jobs"]);
    running = all.filter((job) => job.state === "running");
    const jobs = [
      ...running,
      ...all.filter((job) => !running.includes(job)).slice(0, SHOWN_FINISHED),
    ];
    // The list is rebuilt only when a job's state changes, so that focus stays on its buttons.
    const states = jobs.map((job) => job.id + job.state).join();
    const hasChanged = states !== drawn;
    if (hasChanged) fill(list, jobs.map(line));
    for (const { id, done, total } of running.filter((job) => job.total))
      Object.assign(bars.get(id), {
        max: total,
        value: done,
        title: `${done} of ${total} partitions`,
      });
    [drawn, element.hidden] = [states, !jobs.length];
    if (hasChanged) await refresh?.();
  }

  const poll = () =>
    update().catch((error) => {
      drawn = "";
      fill(list, failure(error));
    });
  poll();
  keepDoing(element, poll, () => (running.length ? BUSY_PAUSE : IDLE_PAUSE));
  return element;
}
