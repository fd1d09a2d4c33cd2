// PAT's region-aware attention: what each part of the student draws on to match the teacher.

import { h } from "../ui/dom.js";
import { percent, plural } from "../ui/format.js";
import { card, table } from "../ui/page.js";

export function attention({ stages, side, regions, by_stage, images }) {
  const names = by_stage.map((_, n) => `Stage ${n + 1}`);
  const most = Math.max(...by_stage.flat());
  const share = (weight) =>
    h("div.heat", { "--heat": `${(45 * weight) / most}%` }, percent(weight));
  const columns = names.map((name, n) => [name, ([, row]) => share(row[n]), ".number"]);
  const rows = names.map((name, n) => [name, by_stage[n]]);
  const about = `Each row shows what a part of the student draws on, over ${plural(images, "image")} of val.`;
  return card(
    { title: "PAT's attention", about },
    h(
      "div.attention",
      h(
        "figure",
        h("div.matrix", { "--stages": stages }, matrix(regions)),
        h("figcaption.muted", `Region by region, with ${side}×${side} regions a stage.`),
      ),
      table("Attention between stages", [["From", ([name]) => name, ".muted"], ...columns], rows),
    ),
  );
}

// One pixel a pair of regions. The style sheet scales it.
function matrix(weights) {
  const size = weights.length;
  const canvas = h("canvas", {
    width: size,
    height: size,
    role: "img",
    "aria-label": "Attention between regions",
  });
  const [pen, most] = [canvas.getContext("2d"), Math.max(...weights.flat())];
  pen.fillStyle = getComputedStyle(document.body).getPropertyValue("--student");
  weights.forEach((row, y) =>
    row.forEach((weight, x) => {
      pen.globalAlpha = weight / most;
      pen.fillRect(x, y, 1, 1);
    }),
  );
  return canvas;
}
