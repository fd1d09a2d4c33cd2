// The parts that pages are made of.

import { h } from "./dom.js";
import { sentence } from "./format.js";

/** `parent` is the [name, address] of the list that the page belongs to. */
export function heading({ title, parent, about, actions }) {
  return h(
    "header.heading",
    h(
      "div",
      parent && h("a.parent", { href: parent[1] }, parent[0]),
      h("h1", { tabindex: -1 }, title),
      about && h("div.about", about),
    ),
    actions && h("div.actions", actions),
  );
}

export function card({ title, about, aside }, ...children) {
  return h(
    "section.card",
    { "aria-label": title },
    h("header", h("div", h("h2", title), about && h("p.muted", about)), aside),
    children,
  );
}

export const empty = (message, ...actions) =>
  h("div.empty", h("p", message), h("div.actions", actions));

export const badge = (status) => h(`span.badge.${status}`, sentence(status));

export const bar = (share, label) => h("progress", { max: 1, value: share, "aria-label": label });

/** `tone` is error, warning, good or info. */
export function notice(tone, ...children) {
  return h(`div.notice.${tone}`, { role: tone === "error" && "alert" }, children);
}

/** `pairs` is a list of [name, value]. */
export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

/** A column is [title, cell of an item, classes]. `.number` aligns it, and `.wide-only` may hide it. */
export function table(label, columns, items) {
  const row = (item) =>
    h(
      "tr",
      columns.map(([, cell, classes = ""]) => h(`td${classes}`, cell(item))),
    );
  const titles = columns.map(([title, , classes = ""]) =>
    h(`th${classes}`, { scope: "col" }, title),
  );
  return h(
    "div.scroll",
    h("table", { "aria-label": label }, h("thead", h("tr", titles)), h("tbody", items.map(row))),
  );
}

export function twoLines(href, first, second) {
  return h(
    "div.two-lines",
    href ? h("a", { href }, first) : h("strong", first),
    h("span.muted", second),
  );
}

/** `choices` is a list of [label, whether it is chosen, what chooses it]. */
export function tabs(choices) {
  const tab = ([label, isChosen, onclick]) =>
    h("button", { type: "button", "aria-pressed": String(isChosen), onclick }, label);
  return h("div.tabs", choices.map(tab));
}
