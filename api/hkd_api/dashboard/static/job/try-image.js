// Runs the student on an image of the user's.

import { post } from "../service/api.js";
import { h } from "../ui/dom.js";
import { dropZone } from "../ui/drop-zone.js";
import { percent } from "../ui/format.js";
import { bar, card, notice } from "../ui/page.js";
import { imageOf } from "../ui/picture.js";

export function tryImage(job, signal) {
  const answer = h("div", { "aria-live": "polite" });
  let latest;

  async function predict([[name, file]]) {
    latest = file;
    answer.replaceChildren(bar(undefined, "Running the student"));
    let content;
    try {
      const { predictions } = await post(`jobs/${job.id}/predict`, { body: file, signal });
      const line = ({ label, score }) =>
        h("li", h("span", label), h("span.muted", percent(score)), bar(score, label));
      content = h(
        "div.prediction",
        h("div.picture", imageOf(file, name)),
        h("ol", predictions.slice(0, 5).map(line)),
      );
    } catch (error) {
      content = notice("error", error.message);
    }
    if (file === latest) answer.replaceChildren(content);
  }

  const zone = dropZone(
    { title: "Drop an image here", choosers: { "Choose an image": { accept: "image/*" } } },
    predict,
  );
  return card(
    { title: "Try an image", about: "The exported student answers, as it will on your device." },
    zone,
    answer,
  );
}
