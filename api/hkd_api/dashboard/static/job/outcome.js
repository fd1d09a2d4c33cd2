// What there is to see once a job has succeeded, below its curves.

import { all, get } from "../service/api.js";
import { h } from "../ui/dom.js";
import { notice } from "../ui/page.js";
import { attention } from "./attention.js";
import { confusions } from "./confusions.js";
import { downloads } from "./downloads.js";
import { tryImage } from "./try-image.js";

export async function outcome(job, dataset, signal) {
  try {
    const artifacts = await all(`jobs/${job.id}/artifacts`, signal);
    const has = (ending) => artifacts.some(({ name }) => name.endsWith(ending));
    const report =
      has("report.json") && (await get(`jobs/${job.id}/artifacts/report.json`, signal));
    return [
      report && confusions(report, dataset, signal),
      h("div.columns", downloads(job, artifacts), has(".onnx") && tryImage(job, signal)),
      report?.attention && attention(report.attention),
    ];
  } catch (error) {
    return notice("error", error.message);
  }
}
