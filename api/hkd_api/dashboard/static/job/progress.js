// Where a job that has not succeeded stands.

import { h } from "../ui/dom.js";
import { count, duration, figure, teacherOf } from "../ui/format.js";
import { bar, card, facts, notice } from "../ui/page.js";

const PHASES = {
  preparing: "Prepare",
  teacher: "Adapt the teacher",
  distilling: "Train the student",
  baseline: "Train the baseline",
  exporting: "Export",
};

export const shareDone = ({ progress }) =>
  progress.steps ? progress.step / progress.steps : undefined;

export function progressOf(job, metrics) {
  if (job.error) return notice("error", job.error.message);
  if (job.status === "queued")
    return notice("info", job.waiting_for?.message ?? "It is about to start.");
  if (!job.phase || !["running", "paused"].includes(job.status)) return null;
  const { epoch, epochs, step, steps, eta_seconds } = job.progress;
  const isRunning = job.status === "running";
  const speed = metrics.at(-1)?.values.images_per_second;
  return card(
    { title: "Progress", about: job.pausing && "Pausing, once a checkpoint is saved." },
    phases(job),
    bar(shareDone(job) ?? (isRunning ? undefined : 0), "This phase"),
    facts([
      ["Time left", duration(isRunning ? eta_seconds : null)],
      ["Epoch", epochs ? `${epoch} of ${epochs}` : "–"],
      ["Step", steps ? `${count(step)} of ${count(steps)}` : "–"],
      ["Images a second", figure(isRunning ? speed : null)],
    ]),
  );
}

function phases({ spec, phase }) {
  const skipped = { teacher: !teacherOf(spec), baseline: !spec.baseline };
  const names = Object.keys(PHASES).filter((name) => !skipped[name]);
  const item = (name, n) =>
    h(
      n < names.indexOf(phase) ? "li.done" : "li",
      { "aria-current": name === phase && "step" },
      PHASES[name],
    );
  return h("ol.phases", names.map(item));
}
