import { post, upload } from "../service/api.js";
import { tar } from "../service/tar.js";
import { tell } from "../ui/actions.js";
import { h, update } from "../ui/dom.js";
import { dropZone } from "../ui/drop-zone.js";
import { bytes, count, moment } from "../ui/format.js";
import { listing } from "../ui/listing.js";
import { badge, bar, heading, notice, table, twoLines } from "../ui/page.js";

const NAME_LENGTH = 200;
const images = ({ splits, images_read }) =>
  Object.values(splits).reduce((a, b) => a + b, 0) || images_read;
const COLUMNS = [
  ["Name", ({ id, name }) => twoLines(`#/datasets/${id}`, name ?? id, id)],
  ["Status", ({ status }) => badge(status)],
  ["Images", (dataset) => count(images(dataset)), ".number"],
  ["Classes", ({ classes }) => count(classes.length || null), ".number.wide-only"],
  ["Warnings", ({ warnings }) => count(warnings.length || null), ".number.wide-only"],
  ["Added", (dataset) => moment(dataset.created_at), ".number.wide-only.muted"],
];

export async function datasetsView({ signal }) {
  const state = h("div.stack");

  // An upload goes on when the user turns to another page.
  async function add(name, send) {
    const stay = (event) => event.preventDefault();
    addEventListener("beforeunload", stay);
    try {
      const dataset = await send(
        `datasets?${new URLSearchParams({ name: name.slice(0, NAME_LENGTH) })}`,
      );
      if (!signal.aborted) location.hash = `#/datasets/${dataset.id}`;
    } catch (error) {
      if (signal.aborted) tell(`${name} was not added. ${error.message}`);
      else update(state, notice("error", error.message));
    } finally {
      removeEventListener("beforeunload", stay);
    }
  }

  function take(files) {
    const [[path, first]] = files;
    const isArchive = files.length === 1 && !path.includes("/");
    const name = isArchive ? path.replace(/(?<=.)(\.tar)?\.\w+$/, "") : path.split("/")[0];
    const body = isArchive ? first : tar(files);
    const show = (share) =>
      update(state, notice("info", `Uploading ${name}, ${bytes(body.size)}`, bar(share, "Upload")));
    show(0);
    add(name, (route) => upload(route, body, show));
  }

  function onsubmit(event) {
    event.preventDefault();
    const source = event.target.elements.source.value.trim();
    add(source, (route) => post(route, { body: JSON.stringify({ source }) }));
  }

  const zone = {
    title: "Drop a folder or an archive here",
    hint: "One folder a class, in a zip or a tar if you like. Labels files and Parquet work too.",
    choosers: { "Choose a file": {}, "Choose a folder": { webkitdirectory: true } },
  };
  const source = h("input", {
    name: "source",
    required: true,
    "aria-label": "Source",
    placeholder:
      "Or import cifar10, a Hugging Face dataset, or a folder or bucket that the service may read",
  });
  const draw = (datasets) =>
    datasets.length > 0 && h("div.card.flush", table("Datasets", COLUMNS, datasets));
  return [
    heading({ title: "Datasets" }),
    h(
      "div.card",
      dropZone(zone, take),
      h("form.inline", { onsubmit }, source, h("button.button", "Import")),
      state,
    ),
    await listing("datasets", {}, draw, signal),
  ];
}
