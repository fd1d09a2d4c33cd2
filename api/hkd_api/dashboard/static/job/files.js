// A finished job's files: those that it has, and formats that can be added.

import { all, get, post, request } from "../service/api.js";
import { hasEnded, poll } from "../service/watch.js";
import { action } from "../ui/actions.js";
import { h, update } from "../ui/dom.js";
import { bytes, milliseconds, percent, UNKNOWN } from "../ui/format.js";
import { bar, card, notice, table } from "../ui/page.js";

const FORMATS = [
  { format: "onnx", title: "ONNX", file: "student.onnx" },
  { format: "int8", title: "INT8", file: "student.int8.onnx" },
  { format: "torchscript", title: "TorchScript", file: "student.torchscript.pt" },
  { format: "pt2", title: "pt2", file: "student.pt2" },
];
const FIGURES = [
  ["Size", (file) => bytes(file.bytes)],
  ["Latency", (file) => milliseconds(file.latency_ms)],
  ["Top-1", (file) => percent(file.top1)],
];

export async function files({ id, result: { hardware } }, signal) {
  const region = h("div.stack");

  async function refresh() {
    // First, so that an export that has ended is in the two answers below.
    const [latest] = (await get(`exports?job=${id}&limit=1`, signal)).items;
    const [{ result }, artifacts] = await Promise.all([
      get(`jobs/${id}`, signal),
      all(`jobs/${id}/artifacts`, signal),
    ]);
    const isAdding = Boolean(latest) && !hasEnded(latest);
    const missing = FORMATS.filter(({ file }) => !artifacts.some(({ name }) => name === file));
    const metrics = action("Metrics as CSV", () => save(`jobs/${id}/metrics.csv`, "metrics.csv"), {
      classes: ".small",
    });
    update(
      region,
      list(id, result, artifacts),
      h("div.actions", !isAdding && missing.map(adder), metrics),
      isAdding &&
        notice("info", `Adding ${latest.formats.join(" and ")}`, bar(undefined, "Export")),
      latest?.status === "failed" && notice("error", latest.error.message),
    );
    return isAdding;
  }

  async function follow() {
    if (await refresh()) poll(refresh, signal);
  }

  function adder({ format, title }) {
    const body = JSON.stringify({ formats: [format] });
    const add = () => post(`jobs/${id}/exports`, { body }).then(follow);
    return action(`Add ${title}`, add, { classes: ".small" });
  }

  await follow();
  const about = hardware && `Latency is for one image, on ${hardware}.`;
  return card({ title: "Files", about }, region);
}

function list(id, result, artifacts) {
  const rows = artifacts
    .map((artifact) => ({
      ...result.files.find(({ name }) => name === artifact.name),
      ...artifact,
    }))
    .sort((a, b) => b.name.startsWith("student.") - a.name.startsWith("student."));
  const figures = (file) => FIGURES.map(([, cell]) => cell(file)).filter((it) => it !== UNKNOWN);
  const name = (file) => [
    h("code", file.name),
    file.degraded && h("span.badge.warning", "Lost accuracy"),
    h("p.muted.note.narrow-only", figures(file).join(" · ")),
    file.hardware && h("p.muted.note", `Timed on ${file.hardware}`),
  ];
  const button = ({ name }) =>
    action("Download", () => save(`jobs/${id}/artifacts/${encodeURIComponent(name)}`, name), {
      classes: ".small",
      name: `Download ${name}`,
    });
  const columns = [
    ["Name", name],
    ...FIGURES.map(([title, cell]) => [title, cell, ".number.wide-only"]),
    [h("span.unseen", "Download"), button, ".number"],
  ];
  return table("Files", columns, rows);
}

// A link cannot send the key.
async function save(path, name) {
  const href = URL.createObjectURL(await (await request(path)).blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
