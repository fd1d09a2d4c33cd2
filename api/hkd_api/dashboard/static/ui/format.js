// Numbers and names as people read them. What is not known is a dash.

export const UNKNOWN = "–";
const known = (format) => (value) =>
  value === null || value === undefined ? UNKNOWN : format(value);
const numbers = (options) => known(new Intl.NumberFormat("en", options).format);

export const count = numbers();
export const figure = numbers({ maximumSignificantDigits: 3 });
export const compact = numbers({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = known((share) => `${(100 * share).toFixed(1)}%`);
export const roundPercent = numbers({ style: "percent", maximumFractionDigits: 3 });
export const points = (share) => `${share < 0 ? "−" : "+"}${Math.abs(100 * share).toFixed(1)}`;
export const milliseconds = known((ms) => `${figure(ms)} ms`);
export const bytes = known((size) => {
  const power = Math.min(3, Math.floor(Math.log10(size || 1) / 3));
  return `${figure(size / 1000 ** power)} ${["B", "kB", "MB", "GB"][power]}`;
});
export const plural = (number, one, many = `${one}s`) =>
  `${count(number)} ${number === 1 ? one : many}`;

export const duration = known((seconds) => {
  const minutes = Math.round(seconds / 60);
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
});

const dates = new Intl.DateTimeFormat("en", {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
});
export const moment = known((time) => dates.format(new Date(time)));

export const sentence = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

const METRICS = { top1: "top-1 accuracy", macro_f1: "macro F1" };
export const metricName = (metric) => METRICS[metric] ?? metric.replaceAll("_", " ");

export const teacherOf = (spec) => (spec.method.name === "none" ? undefined : spec.teacher?.name);
const METHODS = { none: "No teacher", fitnet: "FitNet", reviewkd: "ReviewKD" };
export const methodName = (name) => METHODS[name] ?? name.toUpperCase();
export const runningTime = (job) =>
  job.finished_at &&
  job.started_at &&
  (new Date(job.finished_at) - new Date(job.started_at)) / 1000;
