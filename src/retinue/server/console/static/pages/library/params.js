// A workflow's params, each a JSON Schema.

import { ask, confirm, field, input, parseJson, select } from "../../forms.js";
import { button } from "../../ui.js";
import { assign, isEditable, save } from "./data.js";
import { pair, rows, section } from "./parts.js";

const TYPES = { string: "Text", integer: "Whole number", number: "Number", boolean: "Yes or no", array: "List", object: "Object" };

export function paramsCard(item) {
  const [params, editable] = [item.definition.params ?? {}, isEditable(item)];

  function edit(existing) {
    const old = existing ? params[existing] : { type: "string" };
    const shown = "default" in old ? (old.type === "string" ? old.default : JSON.stringify(old.default)) : "";
    const types = [...(Object.hasOwn(TYPES, old.type) ? [] : [["", "As in the YAML"]]), ...Object.entries(TYPES)];
    const fields = [
      pair(field("Name", input("name", { required: true, pattern: "[A-Za-z_][\\w\\-]*", value: existing, readonly: Boolean(existing) })),
        field("Type", select("type", types, { value: Object.hasOwn(TYPES, old.type) ? old.type : "" }))),
      field("Description", input("description", { value: old.description })),
      field("Default", input("given", { value: shown }), "Without one, the param is required. JSON, unless its type is text."),
    ];
    ask(existing ? `Edit ${existing}` : "Add a param", fields, existing ? "Save" : "Add", ({ name, type, description, given }) => {
      if (!existing && Object.hasOwn(params, name)) throw new Error(`There is already a param "${name}".`);
      const schema = assign({ ...old }, { type: type || old.type, description });
      if (given) schema.default = type === "string" ? given : parseJson(given, "The default");
      else if (shown) delete schema.default;
      return save(item, (next) => (next.params = { ...params, [name]: schema }));
    });
  }
  const remove = (name) =>
    void confirm(`Remove ${name}?`, "Callers that still send it may be refused.", "Remove",
      () => save(item, (next) => delete next.params[name]));

  const row = ([name, schema]) => ({
    name, label: TYPES[schema.type] ?? "Schema",
    about: [schema.description, "default" in schema ? `Default: ${JSON.stringify(schema.default)}` : "Required"].filter(Boolean).join(" · "),
    edit: editable && (() => edit(name)), remove: editable && (() => remove(name)),
  });
  return section("Params", editable && button("Add param", () => edit(), { symbol: "plus" }),
    rows(Object.entries(params).map(row), "No params. Steps read each one as {{ params.name }}."));
}
