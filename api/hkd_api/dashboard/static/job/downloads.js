// A finished job's files.

import { request } from "../service/api.js";
import { action } from "../ui/actions.js";
import { h } from "../ui/dom.js";
import { bytes, milliseconds, percent } from "../ui/format.js";
import { card, table } from "../ui/page.js";

// A link cannot send the key.
async function save(job, name) {
  const response = await request(`jobs/${job.id}/artifacts/${encodeURIComponent(name)}`);
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function downloads(job, artifacts) {
  const { files, hardware } = job.result;
  const rows = artifacts.map((artifact) => ({
    ...files.find(({ name }) => name === artifact.name),
    ...artifact,
  }));
  rows.sort((a, b) => ("latency_ms" in b) - ("latency_ms" in a));
  const button = ({ name }) =>
    action("Download", () => save(job, name), { classes: ".small", name: `Download ${name}` });
  return card(
    { title: "Files", about: hardware && `Latency is for one image, on ${hardware}.` },
    table(
      "Files",
      [
        [
          "Name",
          (file) => [
            h("code", file.name),
            file.degraded && h("span.badge.paused", "Lost accuracy"),
          ],
        ],
        ["Size", (file) => bytes(file.bytes), ".number"],
        ["Latency", (file) => milliseconds(file.latency_ms), ".number.wide-only"],
        ["Top-1", (file) => percent(file.top1), ".number.wide-only"],
        [h("span.unseen", "Download"), button, ".number"],
      ],
      rows,
    ),
  );
}
