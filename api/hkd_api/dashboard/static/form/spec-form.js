// What the forms of a job and of a sweep share.

import { settingsOf } from "../job/settings.js";
import { all, get, post } from "../service/api.js";
import { h, update } from "../ui/dom.js";
import { compact } from "../ui/format.js";
import { card, empty, notice } from "../ui/page.js";
import { fieldOf, fieldsOf, group, labelled, resolve } from "./schema-fields.js";

const FIRST = ["epochs", "image_size", "max_minutes"];

/** All that there is to choose from. `specName` is a schema of the API's description. */
export async function loadChoices(specName, signal) {
  const [api, datasets, models, methods, architectures] = await Promise.all([
    get("openapi.json", signal),
    ...["datasets", "models", "methods", "architectures"].map((path) => all(path, signal)),
  ]);
  const usable = ({ status }) => status !== "failed";
  const names = [
    ...models
      .filter(usable)
      .map(({ id, name, architecture }) => [id, `${name ?? "Your weights"} · ${architecture}`]),
    ...architectures.map(({ name, parameters }) => [name, `${compact(parameters)} parameters`]),
  ];
  const definitions = api.components.schemas;
  return {
    definitions,
    spec: definitions[specName].properties,
    datasets: datasets.filter(usable),
    methods,
    names,
  };
}

export const needsDataset = () =>
  empty(
    "There is no dataset to learn from yet.",
    h("a.button.primary", { href: "#/datasets" }, "Add a dataset"),
  );

export function datasetField({ datasets }, query) {
  const option = ({ id, name }) =>
    h("option", { value: id, selected: id === query.get("dataset") }, name ?? id);
  const control = h("select", { name: "dataset", required: true }, datasets.map(option));
  return { element: labelled("Dataset", control), read: () => control.value };
}

export function modelField(title, name, value, description) {
  const control = h("input", {
    name,
    value,
    list: "models",
    autocomplete: "off",
    spellcheck: "false",
  });
  return {
    control,
    element: labelled(title, control, description),
    read: () => control.value.trim(),
  };
}

export function teacherField() {
  const description = "The big model: a timm name, or the id of your weights or of a finished job.";
  return modelField("Teacher", "teacher", "convnext_tiny.fb_in1k", description);
}

export const fold = (title, ...children) => h("details.fold", h("summary", title), children);

/** The fields that a form does not place by itself. `placed` names those that it does. */
export function settings({ spec, definitions }, placed, ...folds) {
  const training = resolve(spec.training, definitions).properties;
  const student = spec.student.items ?? spec.student;
  const parts = {
    first: fieldsOf(
      spec.training,
      definitions,
      ["training"],
      Object.keys(training).filter((name) => !FIRST.includes(name)),
    ),
    baseline: fieldOf(spec.baseline, definitions, ["baseline"]),
    training: fieldsOf(spec.training, definitions, ["training"], FIRST),
    teacher: fieldsOf(spec.teacher, definitions, ["teacher"], ["name"]),
    student: fieldsOf(student, definitions, ["student"], ["name"]),
    export: fieldsOf(spec.export, definitions, ["export"]),
    rest: fieldsOf(
      { properties: spec },
      definitions,
      [],
      [...placed, "baseline", "training", "export"],
    ),
  };
  parts.first.element.append(parts.baseline.element);
  const element = card(
    { title: "Settings", about: "What you leave alone is chosen from your data and your models." },
    parts.first.element,
    parts.export.element,
    h(
      "div",
      folds,
      fold(
        "Teacher and student",
        group("Teacher", parts.teacher.element),
        group("Student", parts.student.element),
      ),
      fold("Training and augmentation", parts.training.element),
      fold("Scheduling", parts.rest.element),
    ),
  );
  return {
    element,
    named: (role, name) => (name ? { name, ...parts[role].read() } : undefined),
    read: () => ({
      training: { ...parts.first.read(), ...parts.training.read() },
      baseline: parts.baseline.read(),
      export: parts.export.read(),
      ...parts.rest.read(),
    }),
  };
}

/** Posts `read()` to `path`, and opens what that makes. */
export function specForm({ path, label, names, read }, ...children) {
  const state = h("div.stack");
  let sent = {};

  async function onsubmit(event) {
    event.preventDefault();
    const body = JSON.stringify(read());
    // A second click, or a retry after a lost answer, must not start the work twice.
    if (body !== sent.body)
      sent = { body, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    for (const control of form.elements) control.ariaInvalid = null;
    try {
      const made = await post(path, { body, headers: { "Idempotency-Key": sent.key } });
      location.hash = `#/${path}/${made.id}`;
    } catch (error) {
      update(state, notice("error", error.message));
      pointAt(error.message.split(":")[0]);
    }
  }

  // An error's detail begins with its field, or with a part of it.
  function pointAt(field) {
    const named = [...form.elements].filter(
      ({ name }) => name && `${field}.`.startsWith(`${name}.`),
    );
    const [control] = named.sort((a, b) => b.name.length - a.name.length);
    if (!control) return;
    control.ariaInvalid = "true";
    unfold(control);
    control.focus();
  }

  const form = h(
    "form.stack.spec",
    { onsubmit },
    children,
    h(
      "datalist",
      { id: "models" },
      names.map(([value, about]) => h("option", { value }, about)),
    ),
    h("footer", state, h("button.button.primary", label)),
  );
  form.addEventListener("invalid", ({ target }) => unfold(target), { capture: true });
  return form;
}

/** Enters a spec, and opens the folds that it touches. */
export function fill(form, spec) {
  for (const [path, text] of settingsOf(spec)) {
    const name = path.replace(/\.name$/, "");
    for (const control of [...form.elements].filter((control) => control.name === name)) {
      if (control.type === "checkbox") control.checked = text.split(", ").includes(control.value);
      else control.value = text;
      // A method's name comes before its options, whose fields this makes.
      control.dispatchEvent(new Event("change"));
      unfold(control);
    }
  }
}

function unfold(control) {
  control.closest("details")?.setAttribute("open", "");
}
