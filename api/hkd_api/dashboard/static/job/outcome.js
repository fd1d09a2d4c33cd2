// What there is to see once a job has succeeded, below its curves.

import { get } from "../service/api.js";
import { h } from "../ui/dom.js";
import { notice } from "../ui/page.js";
import { attention } from "./attention.js";
import { confusions } from "./confusions.js";
import { files } from "./files.js";
import { tryImage } from "./try-image.js";

export async function outcome(job, dataset, signal) {
  const failed = (error) => notice("error", error.message);
  const findings = (report) => [
    confusions(report, dataset, signal),
    report.attention && attention(report.attention),
  ];
  const [shipped, [mistakes, map]] = await Promise.all([
    files(job, signal).catch(failed),
    get(`jobs/${job.id}/artifacts/report.json`, signal).then(findings, (error) => [failed(error)]),
  ]);
  return [mistakes, h("div.columns", shipped, tryImage(job, signal)), map];
}
