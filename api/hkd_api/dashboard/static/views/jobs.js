import { shareDone } from "../job/progress.js";
import { all } from "../service/api.js";
import { h } from "../ui/dom.js";
import {
  compact,
  duration,
  methodName,
  moment,
  percent,
  sentence,
  teacherOf,
} from "../ui/format.js";
import { listing } from "../ui/listing.js";
import { badge, bar, empty, heading, table, twoLines } from "../ui/page.js";

const STATUSES = ["running", "queued", "paused", "succeeded", "failed", "cancelled"];
const MOST_COMPARED = 8;

export async function jobsView({ query, signal }) {
  const status = query.get("status");
  const datasets = new Map((await all("datasets", signal)).map(({ id, name }) => [id, name ?? id]));
  const chosen = new Set();
  const onclick = () => (location.hash = `#/jobs/compare/${[...chosen].join(",")}`);
  const compare = h(
    "button.button",
    { disabled: true, title: `Tick 2 to ${MOST_COMPARED} jobs`, onclick },
    "Compare",
  );

  function tick({ id, spec }) {
    function onchange({ target }) {
      chosen[target.checked ? "add" : "delete"](id);
      compare.disabled = chosen.size < 2 || chosen.size > MOST_COMPARED;
    }
    const label = `Compare ${spec.student.name}, ${id}`;
    return h("input", { type: "checkbox", "aria-label": label, checked: chosen.has(id), onchange });
  }

  const columns = [
    [h("span.unseen", "Compare"), tick, ".tight"],
    ["Student", student],
    ["Dataset", ({ spec }) => datasets.get(spec.dataset) ?? "–", ".wide-only"],
    ["Status", standing, ".wide-only"],
    ["Score", ({ result }) => percent(result?.student[result.metric]), ".number"],
    ["Teacher", ({ result }) => percent(result?.teacher?.[result.metric]), ".number.wide-only"],
    ["Parameters", ({ result }) => compact(result?.student.parameters), ".number.wide-only"],
    ["Submitted", (job) => moment(job.created_at), ".number.wide-only.muted"],
  ];
  const draw = (jobs) => {
    if (jobs.length) return h("div.card.flush", table("Jobs", columns, jobs));
    return status ? empty(`No job is ${status}.`) : welcome(datasets.size > 0);
  };
  const filter = (name) => {
    const href = name ? `#/jobs?status=${name}` : "#/jobs";
    return h("a", { href, "aria-current": name === status && "true" }, sentence(name ?? "all"));
  };
  return [
    heading({
      title: "Jobs",
      actions: [compare, h("a.button.primary", { href: "#/jobs/new" }, "New job")],
    }),
    h("nav.tabs", { "aria-label": "Status" }, [null, ...STATUSES].map(filter)),
    await listing("jobs", status ? { status } : {}, draw, signal),
  ];
}

const student = (job) => [
  twoLines(`#/jobs/${job.id}`, job.spec.student.name, origin(job.spec)),
  h("div.narrow-only", standing(job)),
];

function origin(spec) {
  return teacherOf(spec)
    ? `${methodName(spec.method.name)} from ${teacherOf(spec)}`
    : "Trained alone";
}

function standing(job) {
  const left = job.progress.eta_seconds;
  if (job.status !== "running") return badge(job.status);
  return h(
    "div.two-lines",
    bar(shareDone(job), "This phase"),
    h("span.muted", left === null ? "Running" : `${duration(left)} left`),
  );
}

function welcome(hasDatasets) {
  const [href, label] = hasDatasets
    ? ["#/jobs/new", "Start the first job"]
    : ["#/datasets", "Add a dataset"];
  return empty(
    "No jobs yet. A job teaches a small student what a big teacher knows of your images, and gives you an ONNX file to ship.",
    h("a.button.primary", { href }, label),
  );
}
