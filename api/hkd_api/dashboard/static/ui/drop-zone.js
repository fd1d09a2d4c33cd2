// A place to drop files on, with buttons that do the same by keyboard.

import { h, svg } from "./dom.js";

const ARROW = "M12 16V4M7 9l5-5 5 5M4 15v3a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-3";

/** `choosers` maps a button's label to its file input's attributes. `take` gets [path, File] pairs. */
export function dropZone({ title, hint, choosers }, take) {
  const zone = h(
    "div.drop-zone",
    {
      ondragover: () => zone.classList.add("over"),
      ondragleave: () => zone.classList.remove("over"),
      async ondrop({ dataTransfer }) {
        zone.classList.remove("over");
        const dropped = [...dataTransfer.items].filter((item) => item.kind === "file").map(filesOf);
        const files = (await Promise.all(dropped)).flat();
        if (files.length) take(files);
      },
    },
    svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ARROW })),
    h("strong", title),
    hint && h("p.muted", hint),
    h(
      "div.actions",
      Object.entries(choosers).map(([label, attributes]) => chooser(label, attributes, take)),
    ),
  );
  return zone;
}

function chooser(label, attributes, take) {
  function onchange({ target }) {
    if (target.files.length)
      take([...target.files].map((file) => [file.webkitRelativePath || file.name, file]));
    target.value = "";
  }
  return h("label.button", label, h("input.unseen", { type: "file", onchange, ...attributes }));
}

function filesOf(item) {
  const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
  return entry?.isDirectory ? walk(entry) : [[file.name, file]];
}

async function walk(entry) {
  if (entry.isFile)
    return [[entry.fullPath.slice(1), await new Promise((...ends) => entry.file(...ends))]];
  const [reader, found] = [entry.createReader(), []];
  // A folder's entries come a hundred at a time.
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length;) {
    found.push(...(await Promise.all(some.map(walk))));
  }
  return found.flat();
}
