import { fieldsOf, labelled, ticks } from "../form/schema-fields.js";
import {
  datasetField,
  loadChoices,
  needsDataset,
  settings,
  specForm,
  teacherField,
} from "../form/spec-form.js";
import { h } from "../ui/dom.js";
import { methodName } from "../ui/format.js";
import { card, heading } from "../ui/page.js";

export async function newSweepView({ query, signal }) {
  const choices = await loadChoices("SweepSpec", signal);
  const top = heading({ parent: ["Sweeps", "#/sweeps"], title: "New sweep" });
  if (!choices.datasets.length) return [top, needsDataset()];

  const { spec, definitions } = choices;
  const [dataset, teacher] = [datasetField(choices, query), teacherField()];
  const students = h("input", {
    name: "student",
    value: "auto",
    required: true,
    spellcheck: "false",
  });
  const names = (methods) => methods.map(({ name }) => name);
  const methods = ticks(
    "Methods",
    "method",
    names(choices.methods),
    names(spec.method.default),
    "Each student gets a job for each method.",
    methodName,
  );
  const budget = fieldsOf(spec.budget, definitions, ["budget"]);
  for (const input of budget.element.querySelectorAll("input")) input.placeholder = "No limit";
  const rest = settings(choices, ["dataset", "teacher", "student", "method", "budget"]);
  const read = () => ({
    dataset: dataset.read(),
    teacher: rest.named("teacher", teacher.read()),
    student: students.value
      .split(/[\s,]+/)
      .map((name) => rest.named("student", name))
      .filter(Boolean),
    method: methods.read(),
    budget: budget.read(),
    ...rest.read(),
  });
  const essentials = h(
    "div.fields.pairs",
    teacher.element,
    labelled("Students", students, `Names, with commas between them. ${spec.student.description}`),
    dataset.element,
    methods.element,
  );
  return [
    top,
    specForm(
      { path: "sweeps", label: "Start sweep", names: choices.names, read },
      card({ title: "What to try" }, essentials),
      card(
        {
          title: "Your device's budget",
          about: "Students that cannot meet it are dropped before training.",
        },
        budget.element,
      ),
      rest.element,
    ),
  ];
}
