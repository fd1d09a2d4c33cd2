// What can be done to a job in its present status.

import { post, remove } from "../service/api.js";
import { hasEnded } from "../service/watch.js";
import { action } from "../ui/actions.js";
import { h } from "../ui/dom.js";

/** `changed` gets the job after a request. */
export function controls(job, changed) {
  const { id, status } = job;
  const ask = (verb) => async () => changed(await post(`jobs/${id}/${verb}`));
  const isMoving = ["queued", "running"].includes(status) && !job.pausing;
  const toggle = isMoving
    ? action("Pause", ask("pause"))
    : action("Resume", ask("resume"), { classes: ".primary" });
  if (!hasEnded(job)) {
    const question = "Cancel this job? What it has learnt since its last checkpoint is lost.";
    return [toggle, action("Cancel job", ask("cancel"), { ask: question })];
  }
  async function discard() {
    await remove(`jobs/${id}`);
    location.hash = "#/jobs";
  }
  return [
    status !== "succeeded" && toggle,
    h("a.button", { href: `#/jobs/new?like=${id}` }, "Start a similar job"),
    action("Delete", discard, { ask: "Delete this job and its files? This cannot be undone." }),
  ];
}
