import { fieldsOf, labelled, prose } from "../form/schema-fields.js";
import {
  datasetField,
  fill,
  fold,
  loadChoices,
  modelField,
  needsDataset,
  settings,
  specForm,
  teacherField,
} from "../form/spec-form.js";
import { get } from "../service/api.js";
import { h, update } from "../ui/dom.js";
import { methodName } from "../ui/format.js";
import { card, heading } from "../ui/page.js";

export async function newJobView({ query, signal }) {
  const [choices, earlier] = await Promise.all([
    loadChoices("JobSpec", signal),
    query.has("like") && get(`jobs/${encodeURIComponent(query.get("like"))}/request`, signal),
  ]);
  const top = heading({ parent: ["Jobs", "#/jobs"], title: "New job" });
  if (!choices.datasets.length) return [top, needsDataset()];

  const [dataset, teacher] = [datasetField(choices, query), teacherField()];
  const student = modelField(
    "Student",
    "student",
    "mobilenetv2_100",
    "The small model that you will ship.",
  );
  student.control.required = true;
  const method = methodField(choices, (name) => (teacher.control.disabled = name === "none"));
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
  const form = specForm(
    { path: "jobs", label: "Start job", names: choices.names, read },
    card({ title: "What to distil" }, essentials),
    rest.element,
  );
  if (earlier) fill(form, earlier);
  return [top, form];
}

function methodField({ spec, methods }, chosen) {
  const initial = spec.method.default.name;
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
