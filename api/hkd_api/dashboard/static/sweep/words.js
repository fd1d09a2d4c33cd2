// What a student costs, and a sweep in a line.

import { figure, methodName, plural } from "../ui/format.js";

export const COSTS = [
  {
    name: "Latency",
    field: "latency_ms",
    limit: "max_latency_ms",
    unit: "ms",
    title: "Latency (ms)",
  },
  { name: "Size", field: "megabytes", limit: "max_megabytes", unit: "MB", title: "Size (MB)" },
  { name: "Compute", field: "gmacs", limit: "max_gmacs", unit: "GMACs", title: "Compute (GMACs)" },
];

export function budgetOf({ spec: { budget } }) {
  const limits = COSTS.filter(({ limit }) => budget[limit] !== null).map(
    ({ limit, unit }) => `${figure(budget[limit])} ${unit}`,
  );
  return limits.length ? `Within ${limits.join(" and ")}` : "No budget";
}

export function titleOf({ spec }) {
  const students = spec.student.some(({ name }) => name === "auto")
    ? "proven students"
    : plural(spec.student.length, "student");
  return spec.teacher ? `${spec.teacher.name} → ${students}` : `Sweep of ${students}`;
}

/** With the options that set the entry apart from others of its student and method. */
export function methodOf({ method, options }) {
  const apart = Object.entries(options).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
  return [methodName(method), ...apart].join(" ");
}

export const winnerOf = ({ leaderboard, best }) => leaderboard.find(({ job }) => job === best);
