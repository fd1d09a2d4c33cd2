import { get, post, remove } from "../service/api.js";
import { hasEnded, poll } from "../service/watch.js";
import { scatter } from "../sweep/scatter.js";
import { budgetOf, COSTS, methodOf, titleOf, winnerOf } from "../sweep/words.js";
import { action } from "../ui/actions.js";
import { h, update } from "../ui/dom.js";
import { figure, metricName, percent } from "../ui/format.js";
import { badge, card, facts, heading, notice, table, tabs, twoLines } from "../ui/page.js";

export async function sweepView({ id, signal }) {
  const [top, bottom, costs, chart] = [h("div.stack"), h("div.stack"), h("div"), scatter(signal)];
  let [sweep, cost, isPolling] = [null, COSTS[0], false];

  function draw() {
    update(top, header(sweep, follow), standing(sweep));
    update(costs, tabs(COSTS.map((it) => [it.name, it === cost, () => ((cost = it), draw())])));
    chart.draw(sweep, cost);
    update(
      bottom,
      sweep.leaderboard.length > 0 && leaderboard(sweep),
      sweep.dropped.length > 0 && dropped(sweep),
    );
  }

  async function refresh() {
    sweep = await get(`sweeps/${id}`, signal);
    draw();
    return !hasEnded(sweep);
  }

  // The polling ends with the sweep, which may then be resumed.
  async function follow() {
    if ((await refresh()) && !isPolling) {
      isPolling = true;
      poll(refresh, signal).then(() => (isPolling = false));
    }
  }

  await follow();
  const about = "Filled points are on the Pareto front of score, size and latency.";
  return [
    top,
    card({ title: "Accuracy against cost", about, aside: costs }, chart.element),
    bottom,
  ];
}

function header(sweep, changed) {
  const { id, status } = sweep;
  async function discard() {
    await remove(`sweeps/${id}`);
    location.hash = "#/sweeps";
  }
  const ask = (verb) => () => post(`sweeps/${id}/${verb}`).then(changed);
  const isIdle = ({ status }) => ["paused", "failed", "cancelled"].includes(status);
  return heading({
    parent: ["Sweeps", "#/sweeps"],
    title: titleOf(sweep),
    about: [
      h("span", { role: "status" }, badge(status)),
      h("span", budgetOf(sweep)),
      h("code", id),
    ],
    actions: [
      [sweep, ...sweep.leaderboard].some(isIdle) && action("Resume", ask("resume")),
      hasEnded(sweep)
        ? action("Delete", discard, {
            ask: "Delete this sweep with all its jobs and their files, the best one included?",
          })
        : action("Cancel sweep", ask("cancel"), {
            ask: "Cancel this sweep? Jobs that have succeeded stay.",
          }),
      sweep.best && h("a.button.primary", { href: `#/jobs/${sweep.best}` }, "Open the best job"),
    ],
  });
}

function standing(sweep) {
  const winner = winnerOf(sweep);
  return [
    sweep.error && notice("error", sweep.error.message),
    sweep.waiting_for && notice("info", sweep.waiting_for.message),
    winner &&
      h(
        "div.card.figures",
        facts([
          [hasEnded(sweep) ? "Best" : "Best so far", `${winner.student} · ${methodOf(winner)}`],
          ["Score on val", percent(winner.score)],
          ...COSTS.map(({ name, field, unit }) => [name, `${figure(winner[field])} ${unit}`]),
        ]),
      ),
  ];
}

function leaderboard({ leaderboard, best, metric, file, hardware }) {
  const mark = ({ job, pareto }) =>
    job === best ? h("span.tag.good", "Best") : pareto && h("span.tag", "Pareto");
  const state = (entry, classes) => h(`div.actions${classes}`, badge(entry.status), mark(entry));
  const name = (entry) => [
    twoLines(`#/jobs/${entry.job}`, entry.student, [
      methodOf(entry),
      entry.note && ` · ${entry.note}`,
    ]),
    state(entry, ".narrow-only"),
  ];
  const costs = COSTS.map(({ name, field, unit }, n) => [
    name,
    (entry) => `${figure(entry[field])} ${unit}`,
    n ? ".number.wide-only" : ".number",
  ]);
  const columns = [
    ["Student", name],
    ["Status", (entry) => state(entry, ""), ".wide-only"],
    ["Score", ({ score }) => percent(score), ".number"],
    ...costs,
  ];
  const about = `By ${metricName(metric ?? "score")} on val. Size and latency are of ${file}, on ${hardware}.`;
  return card({ title: "Leaderboard", about }, table("Leaderboard", columns, leaderboard));
}

function dropped({ dropped }) {
  const columns = [
    ["Student", ({ student }) => student, ".label"],
    ["Why", ({ reason }) => reason, ".muted"],
  ];
  return card({ title: "Not trained" }, table("Not trained", columns, dropped));
}
