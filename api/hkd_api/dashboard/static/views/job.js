import { controls } from "../job/controls.js";
import { curves } from "../job/curves.js";
import { outcome } from "../job/outcome.js";
import { progressOf } from "../job/progress.js";
import { scores } from "../job/scores.js";
import { settingsOf } from "../job/settings.js";
import { get } from "../service/api.js";
import { followJob, hasEnded } from "../service/watch.js";
import { h, update } from "../ui/dom.js";
import { duration, methodName, runningTime, teacherOf } from "../ui/format.js";
import { badge, facts, heading } from "../ui/page.js";

const LOG_LINES = 200;

export async function jobView({ id, signal }) {
  let job = await get(`jobs/${id}`, signal);
  // A finished job outlives its dataset.
  const dataset = await get(`datasets/${job.spec.dataset}`, signal).catch(() => null);
  const [top, standing, results] = [h("div"), h("div.stack"), h("div.stack")];
  const [log, settings, charts] = [
    h("pre.log", { tabindex: 0 }),
    h("div.settings"),
    curves(signal),
  ];
  let [metrics, lines, frame, hasOutcome] = [[], [], null, false];

  function draw() {
    frame = null;
    if (signal.aborted) return;
    update(top, header(job, dataset, controls(job, changed)));
    update(standing, job.result ? scores(job) : progressOf(job, metrics));
    const isAtEnd = log.scrollHeight - log.scrollTop <= log.clientHeight + 1;
    update(log, lines.slice(-LOG_LINES).join("\n") || "Nothing yet.");
    if (isAtEnd) log.scrollTop = log.scrollHeight;
    update(settings, facts(settingsOf(job.spec)));
    charts.draw(job, metrics);
    if (job.result && !hasOutcome) {
      hasOutcome = true;
      outcome(job, dataset, signal).then((content) => update(results, content));
    }
  }

  // Events come in bursts, and each burst is drawn once.
  const drawing = (change) => (data) => (change(data), (frame ??= requestAnimationFrame(draw)));
  const on = {
    history: drawing((past) => ({ metrics, log: lines } = past)),
    status: drawing((latest) => (job = latest)),
    metric: drawing((metric) => metrics.push(metric)),
    log: drawing(({ message }) => lines.push(message)),
  };

  // The stream tells of a change, unless it ended with the job.
  function changed(latest) {
    if (!hasEnded(job)) return;
    on.status(latest);
    followJob(id, on, signal);
  }

  draw();
  followJob(id, on, signal);
  return [
    top,
    standing,
    charts.element,
    results,
    h("details.card", { open: !job.result }, h("summary", "Log"), log),
    h("details.card", h("summary", "Settings"), settings),
  ];
}

function header(job, dataset, actions) {
  const { spec } = job;
  return heading({
    parent: ["Jobs", "#/jobs"],
    title: [teacherOf(spec) && [teacherOf(spec), h("span.muted", " → ")], spec.student.name],
    about: [
      h("span", { role: "status" }, badge(job.pausing ? "pausing" : job.status)),
      h("span", methodName(spec.method.name)),
      dataset && h("a", { href: `#/datasets/${dataset.id}` }, dataset.name ?? dataset.id),
      job.sweep && h("a", { href: `#/sweeps/${job.sweep}` }, "Part of a sweep"),
      runningTime(job) && h("span", `Took ${duration(runningTime(job))}`),
      h("code", job.id),
    ],
    actions,
  });
}
