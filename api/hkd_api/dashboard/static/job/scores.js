// Teacher, student and baseline, side by side.

import { h } from "../ui/dom.js";
import {
  compact,
  figure,
  metricName,
  milliseconds,
  percent,
  points,
  sentence,
} from "../ui/format.js";
import { bar, facts, notice } from "../ui/page.js";

/** The float ONNX file, or else whichever was timed first. */
export const mainFile = (result) =>
  result?.files.find(({ name }) => name === "student.onnx") ?? result?.files[0];

export function scores({ spec, result }) {
  const names = {
    teacher: spec.teacher?.name,
    student: spec.student.name,
    baseline: "The student, trained alone",
  };
  const file = mainFile(result);
  const latency = (role) => {
    const isOnnx = role !== "teacher" && file?.name.endsWith(".onnx");
    const ms = role === "teacher" ? result.teacher_latency_ms : file?.latency_ms;
    return [ms ? `Latency, ${isOnnx ? "ONNX" : "PyTorch"}` : "Latency", milliseconds(ms)];
  };

  function score(role) {
    const { parameters, worst_class, worst_class_recall, [result.metric]: value } = result[role];
    const shrinkage =
      role === "student" && result.teacher ? result.teacher.parameters / parameters : 0;
    return h(
      `section.card.score.${role}`,
      { "aria-label": sentence(role) },
      h(
        "header",
        h("h2", sentence(role)),
        shrinkage >= 1.1 && h("span.tag", `${figure(shrinkage)}× smaller`),
        h("p.muted", names[role]),
      ),
      h(
        "p",
        h("strong.large", percent(value)),
        h("span.muted", ` ${metricName(result.metric)} on ${result.split}`),
      ),
      bar(value, metricName(result.metric)),
      facts([
        ["Parameters", compact(parameters)],
        latency(role),
        [
          "Weakest class",
          worst_class_recall < 1 ? `${worst_class} · ${percent(worst_class_recall)}` : "None",
        ],
      ]),
    );
  }

  return [
    h(
      "div.columns.scores",
      Object.keys(names)
        .filter((role) => result[role])
        .map(score),
    ),
    // Any other verdict is among the warnings.
    result.gain?.verdict === "helped" && gain(result.gain),
    result.warnings.map((warning) => notice("warning", warning)),
  ];
}

function gain({ value, low, high, confidence }) {
  const interval = `${Math.round(100 * confidence)}% interval ${points(low)} to ${points(high)}`;
  return notice(
    "good",
    h("strong", "Distillation helped."),
    ` ${points(value)} points against the baseline (${interval}).`,
  );
}
