import { lossChart, lossOf, scoreChart, scoreOf } from "../job/curves.js";
import { mainFile } from "../job/scores.js";
import { settingsOf } from "../job/settings.js";
import { get } from "../service/api.js";
import { hasEnded, poll } from "../service/watch.js";
import { colour } from "../ui/chart.js";
import { h, update } from "../ui/dom.js";
import {
  bytes,
  compact,
  duration,
  methodName,
  milliseconds,
  percent,
  runningTime,
} from "../ui/format.js";
import { badge, card, heading, notice, table } from "../ui/page.js";

const ROWS = [
  ["Status", (job) => badge(job.status)],
  ["Student", ({ result }) => h("strong", percent(result?.student[result.metric]))],
  ["Teacher", ({ result }) => percent(result?.teacher?.[result.metric])],
  ["Baseline", ({ result }) => percent(result?.baseline?.[result.metric])],
  ["Parameters", ({ result }) => compact(result?.student.parameters)],
  ["Size", ({ result }) => bytes(mainFile(result)?.bytes)],
  ["Latency", ({ result }) => milliseconds(mainFile(result)?.latency_ms)],
  ["Took", (job) => duration(runningTime(job))],
];

export async function compareView({ id, signal }) {
  const [summary, differences] = [h("div.stack"), h("div")];
  const [loss, score] = [lossChart(signal), scoreChart(signal)];

  async function load(id, n) {
    const job = await get(`jobs/${id}`, signal);
    const { metrics } = await get(`jobs/${id}/history`, signal);
    const label = `${job.spec.student.name} · ${methodName(job.spec.method.name)}`;
    return { job, metrics, label, colour: colour(n), settings: new Map(settingsOf(job.spec)) };
  }

  async function refresh() {
    const runs = await Promise.all(id.split(",").map(load));
    // Jobs that differ only in their settings would have the same name.
    if (new Set(runs.map((run) => run.label)).size < runs.length)
      runs.forEach((run, n) => (run.label = `${n + 1}. ${run.label}`));
    const differs = (name) => new Set(runs.map((run) => run.settings.get(name))).size > 1;
    // Each method has options of its own, which would be most of the rows.
    const isShared = (name) =>
      runs.every((run) => run.settings.has(name)) || !name.startsWith("method.");
    const names = [...new Set(runs.flatMap((run) => [...run.settings.keys()]))]
      .filter(isShared)
      .filter(differs);
    const unlike = differs("dataset") || differs("training.metric");
    update(
      summary,
      unlike &&
        notice(
          "warning",
          "These jobs differ in dataset or metric, so their scores do not compare.",
        ),
      h(
        "div.card.flush",
        sideBySide(
          "Results",
          runs,
          ROWS.map(([name, cell]) => [name, (run) => cell(run.job)]),
        ),
      ),
    );
    const rows = names.map((name) => [h("code", name), (run) => run.settings.get(name) ?? "–"]);
    update(differences, rows.length ? sideBySide("Settings", runs, rows) : h("p.muted", "None."));
    loss.draw(runs.map((run) => ({ ...run, ...lossOf(run.metrics, "distilling") })));
    score.draw(
      runs.map((run) => ({
        ...run,
        ...scoreOf(run.metrics, "distilling", run.job.spec.training.metric),
      })),
    );
    return !runs.every((run) => hasEnded(run.job));
  }

  if (await refresh()) poll(refresh, signal);
  return [
    heading({ parent: ["Jobs", "#/jobs"], title: "Compare jobs" }),
    summary,
    h(
      "div.columns",
      card({ title: "Accuracy by epoch", about: "Of each student." }, score.element),
      card({ title: "Loss", about: "Each method has its own scale." }, loss.element),
    ),
    card({ title: "Settings that differ" }, differences),
  ];
}

function sideBySide(label, runs, rows) {
  const title = (run) =>
    h("a.keyed", { href: `#/jobs/${run.job.id}`, "--colour": `var(${run.colour})` }, run.label);
  const columns = runs.map((run) => [title(run), ([, cell]) => cell(run)]);
  return table(
    label,
    [[h("span.unseen", label), ([name]) => name, ".muted.label"], ...columns],
    rows,
  );
}
