import { get, remove } from "../service/api.js";
import { poll } from "../service/watch.js";
import { action } from "../ui/actions.js";
import { h, update } from "../ui/dom.js";
import { count, moment, plural, sentence } from "../ui/format.js";
import { badge, bar, card, facts, heading, notice } from "../ui/page.js";
import { picture } from "../ui/picture.js";

const CLASSES_A_PAGE = 48;
const PICTURES = 5;

export async function datasetView({ id, signal }) {
  const region = h("div.stack");

  async function refresh() {
    const dataset = await get(`datasets/${id}`, signal);
    update(
      region,
      header(dataset),
      summary(dataset),
      dataset.status === "ready" && (await classes(dataset, signal)),
    );
    return dataset.status === "processing";
  }

  if (await refresh()) poll(refresh, signal);
  return region;
}

function header({ id, name, status, created_at }) {
  async function discard() {
    await remove(`datasets/${id}`);
    location.hash = "#/datasets";
  }
  return heading({
    parent: ["Datasets", "#/datasets"],
    title: name ?? id,
    about: [
      h("span", { role: "status" }, badge(status)),
      h("span", moment(created_at)),
      h("code", id),
    ],
    actions: [
      action("Delete", discard, { ask: "Delete this dataset? Finished jobs keep their files." }),
      status !== "failed" && [
        h("a.button", { href: `#/sweeps/new?dataset=${id}` }, "New sweep"),
        h("a.button.primary", { href: `#/jobs/new?dataset=${id}` }, "New job"),
      ],
    ],
  });
}

function summary({ status, error, images_read, classes, splits, warnings }) {
  if (error) return notice("error", error.message);
  if (status === "processing")
    return notice(
      "info",
      `Checking the images: ${count(images_read)} so far.`,
      bar(undefined, "Checking"),
    );
  const sizes = Object.entries(splits).map(([split, images]) => [sentence(split), count(images)]);
  return [
    h("div.card.figures", facts([["Classes", count(classes.length)], ...sizes])),
    warnings.map((warning) => notice("warning", warning)),
  ];
}

async function classes({ id }, signal) {
  const list = h("ul.gallery");
  const more = action("Show more classes", extend);
  let after = 0;

  function item({ name, images, pictures }) {
    const show = (position) => picture(id, "train", position, name, signal);
    return h(
      "li",
      h("p", h("strong", name), h("span.muted", plural(images, "image"))),
      h("div.pictures", { "--across": PICTURES }, pictures.slice(0, PICTURES).map(show)),
    );
  }

  async function extend() {
    const page = await get(`datasets/${id}/samples?limit=${CLASSES_A_PAGE}&after=${after}`, signal);
    list.append(...page.items.map(item));
    after = page.next;
    more.hidden = after === null;
  }

  await extend();
  return card(
    {
      title: "Classes",
      about: "In the order of the student's outputs, with their training images.",
    },
    list,
    more,
  );
}
