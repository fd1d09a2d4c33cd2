import { budgetOf, titleOf, winnerOf } from "../sweep/words.js";
import { h } from "../ui/dom.js";
import { count, moment, percent } from "../ui/format.js";
import { listing } from "../ui/listing.js";
import { badge, empty, heading, table, twoLines } from "../ui/page.js";

const COLUMNS = [
  ["Sweep", (sweep) => twoLines(`#/sweeps/${sweep.id}`, titleOf(sweep), budgetOf(sweep))],
  ["Status", ({ status }) => badge(status)],
  ["Best", (sweep) => winnerOf(sweep)?.student ?? "–", ".wide-only"],
  ["Score", (sweep) => percent(winnerOf(sweep)?.score), ".number"],
  ["Jobs", ({ jobs }) => count(jobs.length), ".number.wide-only"],
  ["Submitted", (sweep) => moment(sweep.created_at), ".number.wide-only.muted"],
];

export async function sweepsView({ signal }) {
  const start = (label) => h("a.button.primary", { href: "#/sweeps/new" }, label);
  const draw = (sweeps) =>
    sweeps.length
      ? h("div.card.flush", table("Sweeps", COLUMNS, sweeps))
      : empty(
          "No sweeps yet. A sweep finds the most accurate student that fits your device.",
          start("Start the first sweep"),
        );
  return [
    heading({ title: "Sweeps", actions: start("New sweep") }),
    await listing("sweeps", {}, draw, signal),
  ];
}
