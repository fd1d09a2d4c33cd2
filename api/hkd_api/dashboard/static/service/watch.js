// Keeps a view current, through outages, for as long as it is shown.

import { get, Problem, request } from "./api.js";

const POLL_MS = 2000;
// Live metrics are thinned again after so many.
const MOST_METRICS = 2000;

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function visible() {
  while (document.hidden) await sleep(500);
}

/** Calls `step` until it gives false. A refusal, such as a deletion, shows the view anew. */
async function repeat(step, signal) {
  const offline = document.querySelector("#offline");
  const reached = () => (offline.hidden = true);
  signal.addEventListener("abort", reached);
  while (!signal.aborted) {
    try {
      const goesOn = await step(reached);
      reached();
      if (!goesOn) return;
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof Problem && !error.isPassing)
        return dispatchEvent(new Event("hashchange"));
      offline.hidden = error.name === "AbortError";
    }
    await sleep(POLL_MS);
    await visible();
  }
}

export async function poll(step, signal) {
  await sleep(POLL_MS);
  await repeat(step, signal);
}

export const hasEnded = ({ status }) => ["succeeded", "failed", "cancelled"].includes(status);

/** Calls `on.history`, and then `on.status`, `on.metric` and `on.log` until the job has ended. */
export function followJob(id, on, signal) {
  return repeat(async (reached) => {
    const history = await get(`jobs/${id}/history`, signal);
    const job = await get(`jobs/${id}`, signal);
    reached();
    on.history(history);
    on.status(job);
    // A browser has six connections to a host, so a tab that is not looked at gives up its own.
    const done = new AbortController();
    document.addEventListener("visibilitychange", () => done.abort(), { signal: done.signal });
    let [latest, metrics] = [job, 0];
    try {
      for await (const [type, data] of events(
        id,
        history.seq,
        AbortSignal.any([signal, done.signal]),
      )) {
        on[type]?.(data);
        if (type === "status") latest = data;
        if (type === "metric" && ++metrics > MOST_METRICS) return true;
      }
    } finally {
      done.abort();
    }
    return !hasEnded(latest);
  }, signal);
}

// EventSource cannot send the key.
async function* events(id, after, signal) {
  const response = await request(`jobs/${id}/events`, {
    headers: { "Last-Event-ID": after },
    signal,
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const field = (name) =>
        block
          .split("\n")
          .find((line) => line.startsWith(name))
          ?.slice(name.length);
      if (field("data: ")) yield [field("event: "), JSON.parse(field("data: "))];
    }
  }
}
