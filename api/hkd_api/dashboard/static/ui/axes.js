// What every chart has: a drawing that follows its box's width, and two axes with round ticks.

import { h, svg, update } from "./dom.js";

const MARGIN = { left: 52, right: 20, top: 20, bottom: 42 };
const PIXELS_A_TICK = { x: 90, y: 40 };

/** `render` makes the content for a width. */
export function drawing(render, signal) {
  const element = h("div.drawing");
  const redraw = () => element.clientWidth && update(element, render(element.clientWidth));
  // In the next frame, since drawing may change the size that is being observed.
  const sizes = new ResizeObserver(() => requestAnimationFrame(redraw));
  sizes.observe(element);
  signal.addEventListener("abort", () => sizes.disconnect());
  return { element, redraw };
}

export const extent = (values) => ({ low: Math.min(...values), high: Math.max(...values) });

/**
 * `across` and `up` are { low, high, format }, and `across` has a `title`. A `whole` axis counts,
 * so it has no fractions and ends with its values. Any other ends on a tick.
 */
export function axes(width, height, across, up) {
  const box = { ...MARGIN, right: width - MARGIN.right, bottom: height - MARGIN.bottom };
  const x = scale(across, box.left, box.right, PIXELS_A_TICK.x);
  const y = scale(up, box.bottom, box.top, PIXELS_A_TICK.y);
  const level = (tick) => [
    svg("path.rule", { d: `M${box.left} ${y.at(tick)}H${box.right}` }),
    svg("text.side", { x: box.left - 8, y: y.at(tick) + 4 }, up.format(tick)),
  ];
  const mark = (tick) => svg("text", { x: x.at(tick), y: box.bottom + 20 }, across.format(tick));
  const grid = svg(
    "g",
    { "aria-hidden": "true" },
    y.ticks.map(level),
    x.ticks.map(mark),
    svg("text", { x: (box.left + box.right) / 2, y: height - 4 }, across.title),
  );
  return { ...box, x: x.at, y: y.at, grid };
}

function scale({ low, high, whole }, from, to, pixelsATick) {
  // A level line needs some height, and a single step some width.
  if (high - low <= 1e-4 * Math.abs(high)) {
    if (whole) [low, high] = [low - 1, high + 1];
    else [low, high] = high ? [low - Math.abs(low) / 10, high] : [0, 1];
  }
  const rough = (high - low) / Math.max(3, Math.abs(to - from) / pixelsATick);
  const power = 10 ** Math.floor(Math.log10(rough));
  const round = [1, 2, 5, 10].map((n) => n * power).find((size) => size >= 0.8 * rough);
  const step = whole ? Math.max(1, round) : round;
  // The margin keeps 0.3 / 0.1 from rounding to another tick.
  const below = (value) => Math.floor(value / step + 1e-9);
  const above = (value) => Math.ceil(value / step - 1e-9) || 0;
  const [first, last] = whole ? [above(low), below(high)] : [below(low), above(high)];
  const [start, end] = whole ? [low, high] : [first * step, last * step];
  return {
    ticks: Array.from({ length: last - first + 1 }, (_, n) => (first + n) * step),
    at: (value) => +(from + ((to - from) * (value - start)) / (end - start)).toFixed(1),
  };
}
