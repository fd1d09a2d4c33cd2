// Line charts. The legend has the latest values, or those at the pointer or the arrow keys.

import { axes, drawing, extent } from "./axes.js";
import { h, svg, update } from "./dom.js";
import { compact, count } from "./format.js";

const HEIGHT = 240;
const COLOURS = 10;
const MOST_DOTS = 30;

export const colour = (n) => `--series-${n % COLOURS}`;

/** `draw` takes lines of { label, colour, x, y, faint }, with x rising. */
export function lineChart({ label, xLabel, format, tick = format, waiting }, signal) {
  const [plot, legend, hidden] = [drawing(render, signal), h("div.legend"), new Set()];
  const cursor = svg("path.cursor");
  let [lines, stops, frame, chosen] = [[], [], null, null];

  function render(width) {
    if (!lines.length) return h("p.muted", waiting);
    const shown = lines.filter((line) => !hidden.has(line.colour));
    const values = (shown.length ? shown : lines).flatMap((line) => line.y);
    const across = { ...extent(stops), whole: true, format: compact, title: xLabel };
    frame = axes(width, HEIGHT, across, { ...extent(values), format: tick });
    return svg("svg", { width, height: HEIGHT }, frame.grid, shown.toReversed().map(curve));
  }

  function curve({ x, y, colour, faint }) {
    const points = x.map((at, n) => [frame.x(at), frame.y(y[n])]);
    return svg(
      faint ? "g.curve.faint" : "g.curve",
      { "--colour": `var(${colour})` },
      svg("polyline", { points: points.join(" ") }),
      !faint && x.length <= MOST_DOTS && points.map(([cx, cy]) => svg("circle", { cx, cy, r: 3 })),
    );
  }

  function point(at) {
    chosen = at;
    cursor.setAttribute("d", at === null ? "" : `M${frame.x(at)} ${frame.top}V${frame.bottom}`);
    const position = h("span.muted", `${xLabel} ${count(at ?? stops.at(-1))}`);
    update(legend, lines.length > 0 && [position, lines.map(key)]);
  }

  function key({ label, colour, x, y }) {
    const onclick = () => (hidden.delete(colour) || hidden.add(colour), draw(lines));
    const state = { "aria-pressed": String(!hidden.has(colour)), "--colour": `var(${colour})` };
    const hasEnded = chosen > x.at(-1);
    const value = chosen === null ? y.at(-1) : hasEnded ? null : y[nearest(x, chosen)];
    return h("span", h("button.keyed", { ...state, onclick }, label), " ", format(value));
  }

  function onpointermove({ clientX }) {
    const pixel = clientX - area.getBoundingClientRect().left;
    if (frame && lines.length) point(stops[nearest(stops.map(frame.x), pixel)]);
  }

  function onkeydown(event) {
    const n = chosen === null ? stops.length - 1 : nearest(stops, chosen);
    const next = { ArrowLeft: n - 1, ArrowRight: n + 1, Home: 0, End: stops.length - 1 }[event.key];
    if (!frame || !(next in stops)) return;
    event.preventDefault();
    point(stops[next]);
  }

  function draw(given) {
    lines = given.filter((line) => line.x.length);
    stops = [...new Set(lines.flatMap((line) => line.x))].sort((a, b) => a - b);
    plot.redraw();
    point(lines.length ? chosen : null);
  }

  const leave = () => point(null);
  const area = h(
    "div.plot",
    { role: "img", tabindex: 0, "aria-label": `${label}. The arrow keys read its values.` },
    plot.element,
    svg("svg.overlay", cursor),
  );
  Object.assign(area, { onpointermove, onkeydown, onpointerleave: leave, onblur: leave });
  return { element: h("div", area, legend), draw };
}

function nearest(values, wanted) {
  const distances = values.map((value) => Math.abs(value - wanted));
  return distances.indexOf(Math.min(...distances));
}
