// A sweep's jobs as score against cost, with the Pareto front and the budget.

import { axes, drawing, extent } from "../ui/axes.js";
import { h, svg } from "../ui/dom.js";
import { figure, percent, roundPercent } from "../ui/format.js";
import { methodOf } from "./words.js";

const HEIGHT = 320;
const LABEL = { height: 13, letter: 6.8, away: 16 };

const isApart = (a, b) =>
  Math.abs(a.cy - b.cy) > LABEL.height || a.left > b.right || a.right < b.left;

/** `draw` takes the sweep and one of `COSTS`. */
export function scatter(signal) {
  let shown;
  const { element, redraw } = drawing((width) => shown && plot(...shown, width), signal);
  return { element, draw: (...given) => ((shown = given), redraw()) };
}

function plot({ leaderboard, best, spec }, { field, limit, title }, width) {
  const entries = leaderboard.filter(({ score }) => score !== null);
  if (!entries.length) return h("p.muted", "Each job appears here after its first epoch.");
  const [budget, scores] = [spec.budget[limit], extent(entries.map(({ score }) => score))];
  const dearest = Math.max(...entries.map((entry) => entry[field]));
  // A budget far above every job would squeeze them into a corner.
  const showsBudget = budget !== null && budget < 3 * dearest;
  const { x, y, grid, ...box } = axes(
    width,
    HEIGHT,
    { low: 0, high: 1.05 * Math.max(dearest, showsBudget ? budget : 0), format: figure, title },
    {
      low: Math.max(0, scores.low - 0.01),
      high: Math.min(1, scores.high + 0.01),
      format: roundPercent,
    },
  );
  const place = (entry) => [x(entry[field]), y(entry.score)];

  // The front has three measures. The line joins those on it that lead in the two that are drawn.
  const front = entries.filter(({ pareto }) => pareto).sort((a, b) => a[field] - b[field]);
  const leaders = front.filter((entry, n) =>
    front.slice(0, n).every(({ score }) => score < entry.score),
  );
  // Boxes that a label must keep clear of: the points, and the labels of better jobs.
  const taken = entries.map(place).map(([cx, cy]) => ({ left: cx - 6, right: cx + 6, cy }));

  function label(name, cx, cy) {
    const length = name.length * LABEL.letter;
    if (box.left + length > width) return;
    const left = Math.max(box.left, Math.min(cx - length / 2, width - length));
    const free = [cy - LABEL.away, cy + LABEL.away]
      .map((at) => ({ left, right: left + length, cy: at }))
      .find((it) => it.cy < box.bottom && taken.every((other) => isApart(it, other)));
    if (free) taken.push(free);
    return free && svg("text", { x: left + length / 2, y: free.cy + 4 }, name);
  }

  function point(entry) {
    const [cx, cy] = place(entry);
    const name = `${entry.student} · ${methodOf(entry)}`;
    const kind = entry.job === best ? ".best" : entry.pareto ? ".front" : "";
    const words = `${name}: ${percent(entry.score)}, ${title} ${figure(entry[field])}`;
    return svg(
      `a.point${kind}`,
      { href: `#/jobs/${entry.job}`, "aria-label": words },
      svg("title", words),
      svg("circle", { cx, cy, r: 6 }),
      label(name, cx, cy) ?? label(entry.student.split(".")[0], cx, cy),
    );
  }

  return svg(
    "svg",
    { width, height: HEIGHT, role: "group", "aria-label": `Score against ${title}` },
    grid,
    showsBudget && [
      svg("path.budget", { d: `M${x(budget)} ${box.top}V${box.bottom}` }),
      svg("text.side", { x: x(budget) - 6, y: box.bottom - 8 }, "Budget"),
    ],
    svg("polyline.frontier", { points: leaders.map(place).join(" ") }),
    entries.map(point),
  );
}
