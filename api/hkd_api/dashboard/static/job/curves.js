// A job's loss and accuracy, as they come.

import { hasEnded } from "../service/watch.js";
import { colour, lineChart } from "../ui/chart.js";
import { h, update } from "../ui/dom.js";
import { figure, metricName, percent, roundPercent, sentence } from "../ui/format.js";
import { card, tabs } from "../ui/page.js";

const ROLES = { teacher: "Teacher", distilling: "Student", baseline: "Baseline" };
const ROLE_COLOURS = { teacher: "--teacher", distilling: "--student", baseline: "--baseline" };
const NOT_TERMS = new Set(["loss", "lr", "images_per_second"]);

function series(metrics, x, name) {
  // A job that is resumed under a time limit may go back a few steps.
  const pairs = new Map(
    metrics.filter((it) => Number.isFinite(it.values[name])).map((it) => [it[x], it.values[name]]),
  );
  const xs = [...pairs.keys()].sort((a, b) => a - b);
  return { x: xs, y: xs.map((at) => pairs.get(at)) };
}

const within = (metrics, phase, kind) =>
  metrics.filter((it) => it.phase === phase && it.kind === kind);

export const lossOf = (metrics, phase, term = "loss") =>
  series(within(metrics, phase, "step"), "step", term);

// Such as `val_top1`. The papers' recipe watches the test split.
function scoreName(epochs, metric) {
  return Object.keys(epochs[0]?.values ?? {}).find((key) => key.endsWith(`_${metric}`));
}

export function scoreOf(metrics, phase, metric) {
  const epochs = within(metrics, phase, "epoch");
  return series(epochs, "epoch", scoreName(epochs, metric));
}

export function lossChart(signal) {
  return lineChart(
    { label: "Loss by step", xLabel: "Step", format: figure, waiting: "No step yet." },
    signal,
  );
}

export function scoreChart(signal) {
  const waiting = "The first score comes after an epoch.";
  return lineChart(
    { label: "Score by epoch", xLabel: "Epoch", format: percent, tick: roundPercent, waiting },
    signal,
  );
}

export function curves(signal) {
  const [loss, score, choice] = [lossChart(signal), scoreChart(signal), h("div")];
  const measure = h("span.muted.note");
  let chosen, redraw;

  function draw(job, metrics) {
    const phases = Object.keys(ROLES).filter((phase) => metrics.some((it) => it.phase === phase));
    const shown =
      chosen ?? (job.result && phases.includes("distilling") ? "distilling" : phases.at(-1));
    const tab = (phase) => [ROLES[phase], phase === shown, () => ((chosen = phase), redraw())];
    redraw = () => draw(job, metrics);
    element.hidden = hasEnded(job) && !phases.length;
    update(choice, phases.length > 1 && tabs(phases.map(tab)));

    const values = within(metrics, shown, "step").at(-1)?.values ?? {};
    const terms = Object.keys(values).filter((name) => !NOT_TERMS.has(name));
    loss.draw([
      { label: "Total", colour: ROLE_COLOURS[shown], ...lossOf(metrics, shown) },
      ...(terms.length > 1 ? terms : []).map((term, n) => ({
        label: term,
        colour: colour(n + 2),
        faint: true,
        ...lossOf(metrics, shown, term),
      })),
    ]);
    const { metric } = job.spec.training;
    const latest = metrics.filter(({ kind }) => kind === "epoch").slice(-1);
    const split = scoreName(latest, metric)?.split("_")[0];
    update(measure, split && `${sentence(metricName(metric))} on ${split}`);
    score.draw(
      phases.map((phase) => ({
        label: ROLES[phase],
        colour: ROLE_COLOURS[phase],
        ...scoreOf(metrics, phase, metric),
      })),
    );
  }

  const element = h(
    "div.columns",
    card({ title: "Loss", aside: choice }, loss.element),
    card({ title: "Accuracy by epoch", aside: measure }, score.element),
  );
  return { element, draw };
}
