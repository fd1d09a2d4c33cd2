// Form fields from JSON Schema. Each is { element, read }, and reads as undefined until it is changed,
// so that the service fills in its own defaults.

import { h } from "../ui/dom.js";
import { sentence } from "../ui/format.js";

const LABELS = {
  lr: "Learning rate",
  final_lr: "Final learning rate",
  cutmix: "CutMix",
  randaugment: "RandAugment",
  max_gmacs: "Max GMACs",
  max_latency_ms: "Max latency (ms)",
};
const INITIALS = /\b(afp|ema|gtr|kd|lcr|raa)\b/gi;

/** A schema without its reference, and without the null that stands for "left out". */
export function resolve(schema, definitions) {
  const forms = (schema.anyOf ?? schema.oneOf)?.filter((form) => form.type !== "null");
  const { anyOf, oneOf, $ref, ...own } = schema;
  if (forms?.length === 1) return { ...resolve(forms[0], definitions), ...own };
  return $ref ? { ...definitions[$ref.split("/").at(-1)], description: undefined, ...own } : schema;
}

/** The fields of an object, but for those in `except`. */
export function fieldsOf(schema, definitions, path, except = []) {
  const fields = Object.entries(resolve(schema, definitions).properties)
    .filter(([name]) => !except.includes(name))
    .map(([name, property]) => [name, fieldOf(property, definitions, [...path, name])]);
  // A field after a group would seem to belong to it.
  const elements = fields.map(([, field]) => field.element);
  elements.sort((a, b) => a.matches(".group") - b.matches(".group"));
  return {
    element: h("div.fields", elements),
    read: () => Object.fromEntries(fields.map(([name, field]) => [name, field.read()])),
  };
}

export function fieldOf(property, definitions, path) {
  const schema = resolve(property, definitions);
  const title =
    LABELS[path.at(-1)] ?? sentence(path.at(-1)).replace(INITIALS, (word) => word.toUpperCase());
  if (schema.properties) {
    const { element, read } = fieldsOf(schema, definitions, path);
    return { element: group(title, element), read };
  }
  const name = path.join(".");
  if (schema.items?.enum)
    return ticks(title, name, schema.items.enum, schema.default, schema.description);
  const isChoice = schema.enum || schema.type === "boolean";
  const { control, read } = (isChoice ? choice : entry)(name, schema);
  return { element: labelled(title, control, schema.description), read };
}

export const group = (title, fields) => h("fieldset.group.whole", h("legend", title), fields);

export function labelled(title, control, description) {
  const id = `field-${control.name}`;
  control.id = id;
  control.setAttribute("aria-describedby", `${id}-hint`);
  return h(
    "div.field",
    h("label", { for: id }, title),
    control,
    h("small", { id: `${id}-hint` }, prose(description)),
  );
}

/** Descriptions mark code with backticks. */
export const prose = (text = "") =>
  text.split("`").map((part, n) => (n % 2 ? h("code", part) : part));

export function ticks(title, name, values, initial = [], description = "", words = String) {
  const boxes = values.map((value) =>
    h("input", { type: "checkbox", name, value, checked: initial.includes(value) }),
  );
  const labels = boxes.map((box) => h("label.chip", box, words(box.value)));
  return {
    element: h(
      "fieldset.field.whole",
      h("legend", title),
      h("div.chips", labels),
      h("small", prose(description)),
    ),
    read() {
      const ticked = boxes.filter((box) => box.checked).map((box) => box.value);
      return String(ticked.toSorted()) === String(initial.toSorted()) ? undefined : ticked;
    },
  };
}

function choice(name, schema) {
  const values = schema.enum ?? [true, false];
  const words = (value) => ({ true: "yes", false: "no" })[value] ?? String(value);
  const unset =
    (schema.default ?? null) === null ? "Automatic" : `Default (${words(schema.default)})`;
  const control = h(
    "select",
    { name },
    h("option", unset),
    values.map((value) => h("option", { value: String(value) }, words(value))),
  );
  return { control, read: () => values[control.selectedIndex - 1] };
}

function entry(name, schema) {
  const isNumber = ["integer", "number"].includes(schema.type);
  const limits = {
    type: "number",
    min: schema.minimum ?? schema.exclusiveMinimum,
    max: schema.maximum ?? schema.exclusiveMaximum,
    step: schema.multipleOf ?? (schema.type === "integer" ? 1 : "any"),
  };
  const control = h("input", {
    name,
    placeholder: schema.default ?? "Automatic",
    ...(isNumber && limits),
  });
  function read() {
    const text = control.value.trim();
    if (!text || schema.type === "string") return text || undefined;
    // A number or a pair. The service explains what is neither.
    const numbers = text
      .split(/[\s,x×[\]]+/)
      .filter(Boolean)
      .map(Number);
    if (!numbers.every(Number.isFinite)) return text;
    return numbers.length === 1 ? numbers[0] : numbers;
  }
  return { control, read };
}
