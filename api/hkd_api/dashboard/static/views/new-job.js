import { fieldsOf, labelled, prose } from "../form/schema-fields.js";
import {
  datasetField,
  fold,
  loadChoices,
  modelField,
  needsDataset,
  settings,
  specForm,
  teacherField,
} from "../form/spec-form.js";
import { h, update } from "../ui/dom.js";
import { methodName } from "../ui/format.js";
import { card, heading } from "../ui/page.js";

export async function newJobView({ query, signal }) {
  const choices = await loadChoices("JobSpec", signal);
  const top = heading({ parent: ["Jobs", "#/jobs"], title: "New job" });
  if (!choices.datasets.length) return [top, needsDataset()];

  const [dataset, teacher] = [datasetField(choices, query), teacherField(query)];
  const student = modelField(
    "Student",
    "student",
    query.get("student") ?? "mobilenetv2_100",
    "The small model that you will ship.",
  );
  student.control.required = true;
  const method = methodField(
    choices,
    query,
    (name) => (teacher.control.disabled = name === "none"),
  );
  const rest = settings(
    choices,
    ["dataset", "teacher", "student", "method"],
    fold("The method's options", method.options),
  );
  const read = () => ({
    dataset: dataset.read(),
    teacher: teacher.control.disabled ? undefined : rest.named("teacher", teacher.read()),
    student: rest.named("student", student.read()),
    method: method.read(),
    ...rest.read(),
  });
  const essentials = h(
    "div.fields.pairs",
    teacher.element,
    student.element,
    dataset.element,
    method.element,
  );
  return [
    top,
    specForm(
      { path: "jobs", label: "Start job", names: choices.names, read },
      card({ title: "What to distil" }, essentials),
      rest.element,
    ),
  ];
}

function methodField({ spec, methods }, query, chosen) {
  const initial = query.get("method") ?? spec.method.default.name;
  const option = ({ name }) =>
    h("option", { value: name, selected: name === initial }, methodName(name));
  const control = h("select", { name: "method", onchange }, methods.map(option));
  const [element, options] = [labelled("Method", control), h("div")];
  let fields;

  function onchange() {
    const method = methods[control.selectedIndex];
    fields = fieldsOf(method.options, method.options.$defs, ["method"], ["name"]);
    options.replaceChildren(fields.element);
    update(element.querySelector("small"), prose(method.description));
    chosen(method.name);
  }

  onchange();
  return { element, options, read: () => ({ name: control.value, ...fields.read() }) };
}
