// The student's commonest mistakes, with the images that it got wrong.

import { h } from "../ui/dom.js";
import { plural } from "../ui/format.js";
import { card } from "../ui/page.js";
import { picture } from "../ui/picture.js";

const SHOWN = 6;
const PICTURES = 5;

/** `dataset` is null once it has been deleted. */
export function confusions(report, dataset, signal) {
  const { split } = report.result;
  // Reports of earlier versions have no confusions, or no examples of them.
  const worst = report.student?.confusions?.slice(0, SHOWN);
  if (!worst) return null;

  function confusion({ actual, predicted, images, examples = [] }) {
    const show = (position) =>
      picture(dataset.id, split, position, `${actual}, taken for ${predicted}`, signal);
    return h(
      "li",
      h(
        "p",
        h("span", h("strong", actual), h("span.muted", " taken for "), h("strong", predicted)),
        h("span.muted", plural(images, "image")),
      ),
      dataset && h("div.pictures", { "--across": PICTURES }, examples.slice(0, PICTURES).map(show)),
    );
  }

  const about = worst.length
    ? `On ${split}. ${dataset ? "Look for wrong labels here first." : "The dataset is gone, and its pictures with it."}`
    : `The student made no mistake on ${split}.`;
  return card(
    { title: "Worst confusions", about },
    worst.length > 0 && h("ul.gallery", worst.map(confusion)),
  );
}
