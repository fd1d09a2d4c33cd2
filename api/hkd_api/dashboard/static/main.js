// Shows the view that the address names. A view gets a signal that ends its requests when it is left.

import { forgetKey, storedKey } from "./service/key.js";
import { h } from "./ui/dom.js";
import { empty, heading } from "./ui/page.js";
import { compareView } from "./views/compare.js";
import { datasetView } from "./views/dataset.js";
import { datasetsView } from "./views/datasets.js";
import { jobView } from "./views/job.js";
import { jobsView } from "./views/jobs.js";
import { newJobView } from "./views/new-job.js";
import { newSweepView } from "./views/new-sweep.js";
import { linkView, signInView } from "./views/sign-in.js";
import { sweepView } from "./views/sweep.js";
import { sweepsView } from "./views/sweeps.js";

const ROUTES = [
  [/^\/(?:jobs)?$/, jobsView],
  [/^\/jobs\/new$/, newJobView],
  [/^\/jobs\/compare\/([\w,]+)$/, compareView],
  [/^\/jobs\/(\w+)$/, jobView],
  [/^\/sweeps$/, sweepsView],
  [/^\/sweeps\/new$/, newSweepView],
  [/^\/sweeps\/(\w+)$/, sweepView],
  [/^\/datasets$/, datasetsView],
  [/^\/datasets\/(\w+)$/, datasetView],
];
const LINK = /^\/sign-in\/([\w-]+)$/;

const main = document.querySelector("main");
let visit = new AbortController();

function route(path) {
  if (LINK.test(path)) return [LINK, linkView];
  if (!storedKey()) return [/^/, signInView];
  return (
    ROUTES.find(([pattern]) => pattern.test(path)) ?? [
      /^/,
      () => failure({ message: "There is no such page." }),
    ]
  );
}

function failure({ message, isPassing }) {
  const way = isPassing
    ? h("button.button", { type: "button", onclick: show }, "Try again")
    : h("a.button", { href: "#/jobs" }, "Go to the jobs");
  return [heading({ title: "Nothing to show" }), empty(message, way)];
}

function markSection(path) {
  document.querySelector(".bar").hidden = !storedKey();
  for (const link of document.querySelectorAll(".bar nav a")) {
    link.ariaCurrent = `#${path === "/" ? "/jobs" : path}`.startsWith(link.hash) ? "page" : null;
  }
}

async function show() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [path, query] = (location.hash.slice(1) || "/").split("?");
  const [pattern, view] = route(path);
  markSection(path);
  main.ariaBusy = "true";
  let content;
  try {
    content = await view({ id: path.match(pattern)[1], query: new URLSearchParams(query), signal });
  } catch (error) {
    content = failure(error);
  }
  if (signal.aborted) return;
  main.replaceChildren(h("div.page", content));
  main.ariaBusy = null;
  const title = main.querySelector("h1");
  document.title = `${title.textContent} · hkd`;
  (main.querySelector("[autofocus]") ?? title).focus({ preventScroll: true });
  scrollTo(0, 0);
}

document.querySelector("#sign-out").addEventListener("click", forgetKey);
addEventListener("hashchange", show);
addEventListener("keychange", show);
// A file that misses its drop zone would replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
show();
