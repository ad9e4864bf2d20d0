// A form made from a workflow's `params`, which is a JSON Schema.

import { h } from "../../dom.js";
import { asText, sentence } from "../../format.js";
import { checkbox, field, input, parseJson, select, textarea } from "../../forms.js";

/** The element has `read()`, which leaves out what is empty, so that its default applies. Null if there are no params. */
export function paramsForm(schema) {
  const params = Object.entries(schema?.properties ?? {}).map(([name, each]) => [name, ...param(name, each)]);
  if (!params.length) return null;
  const element = h("div.grid.pg-params", params.map(([, view]) => view));
  element.read = () => Object.fromEntries(params.map(([name, , read]) => [name, read()]).filter(([, value]) => value !== undefined));
  return element;
}

function param(name, schema) {
  const { type, description } = schema;
  const [label, required] = [schema.title ?? sentence(name), !("default" in schema)];
  const labelled = (control, parse, hint = description) =>
    [field(label, control, hint), () => (control.value === "" ? undefined : parse(control.value))];
  if (schema.enum) {
    const chosen = schema.enum.indexOf(schema.default);
    const options = [...(chosen < 0 ? [["", "Choose…"]] : []), ...schema.enum.map((each, index) => [String(index), asText(each)])];
    return labelled(select(name, options, { required, value: chosen < 0 ? "" : String(chosen) }), (index) => schema.enum[index]);
  }
  if (type === "boolean") {
    const box = checkbox(name, label, { checked: schema.default === true, title: description });
    return [box, () => box.firstChild.checked];
  }
  if (type === "number" || type === "integer") {
    const bounds = { min: schema.minimum, max: schema.maximum, step: type === "integer" ? 1 : "any" };
    return labelled(input(name, { type: "number", required, value: schema.default, ...bounds }), Number);
  }
  if (type === "string") return labelled(input(name, { required, value: schema.default, maxlength: schema.maxLength }), String);
  const control = textarea(name, { class: "mono", rows: 1, required, value: JSON.stringify(schema.default) });
  if (!type) return labelled(control, jsonOrText, description ?? "Text, or JSON.");
  return labelled(control, (text) => parseJson(text, label), description ?? (type === "array" ? "A JSON list." : "As JSON."));
}

function jsonOrText(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
