// The form for a definition's main keys. The rest are edited as YAML, and saving here leaves them alone.

import { h, newId } from "../../dom.js";
import { checkbox, field, form, input, keepDraft, select, submitButton, textarea } from "../../forms.js";
import { asText } from "../../format.js";
import { code, facts, tag } from "../../ui.js";
import { assign, isEditable, save } from "./data.js";
import { pair, section, ticks } from "./parts.js";

const PUBLIC = [["", "Default"], ["true", "Yes"], ["false", "No"]];
const LISTS = ["tools", "delegates", "transfers"];

function modelField({ tenant, definition: { model } }, models) {
  if (tenant) return field("Model", select("model", [["", "Default"], ...new Set([...models, model].filter(Boolean))],
    { value: model ?? "" }));
  const known = h("datalist", { id: newId() }, models.map((value) => h("option", { value })));
  return [field("Model", input("model", { list: known.id, value: model, placeholder: "Default" }), "As provider:model."), known];
}

function agentFields(item, choices) {
  const { instructions, tools, delegates, transfers, memory } = item.definition;
  const others = (names) => names.filter((name) => name !== item.name);
  const none = (what) => (item.tenant ? `The plan grants no ${what}.` : `The app has no ${what}.`);
  const mayRemember = !item.tenant || memory || choices.tools.includes("remember");
  return [
    field("Instructions", textarea("instructions", { rows: 8, value: instructions })),
    modelField(item, choices.models),
    ticks("Tools", "tools", [...choices.tools, ...choices.servers], tools, none("tools")),
    ticks("Delegates to", "delegates", others(choices.agents), delegates, none("other agents")),
    ticks("Transfers to", "transfers", others(item.tenant ? choices.agents : choices.only("agents")), transfers, none("other agents")),
    mayRemember && checkbox("memory", "Remembers between conversations", { checked: Boolean(memory) }),
  ];
}

function readOnly({ definition: { instructions, model, tools, delegates, transfers, output, public: open }, kind }) {
  const tags = (names) => (names?.length ? names.map(tag) : null);
  return [
    facts([
      ["Model", kind === "agents" && (model ?? "Default")],
      ["Tenants may run it", open == null ? "Default" : open ? "Yes" : "No"],
      ["Tools", tags(tools)], ["Delegates to", tags(delegates)], ["Transfers to", tags(transfers)],
    ]),
    instructions && [h("h3", "Instructions"), code(instructions)],
    output && [h("h3", "Output"), code(output)],
  ].filter(Boolean);
}

export function settingsCard(item, choices) {
  if (!isEditable(item)) return section("Settings", null, readOnly(item));
  const { kind, definition } = item;
  const outputIsText = typeof (definition.output ?? "") === "string";
  const fields = [
    pair(field("Title", input("title", { value: definition.title })),
      field(item.tenant ? "Can be run directly" : "Tenants may run it",
        select("public", PUBLIC, { value: String(definition.public ?? "") }))),
    field("Description", textarea("description", { rows: 2, value: definition.description }), "What other agents are told that it is for."),
    kind === "agents" && agentFields(item, choices),
    kind === "teams" && field("Revisions", input("revisions",
      { type: "number", min: 1, max: 10, placeholder: 2, value: definition.revisions }),
      "How often a critic may return the work."),
    kind === "workflows" && field("Output", input("output",
      { class: "mono", value: asText(definition.output ?? ""), disabled: !outputIsText }),
      outputIsText ? "A template. By default, the output of the last step." : "It is structured, so edit it as YAML."),
  ];
  const submit = ({ memory, revisions, public: open, ...texts }, data) =>
    save(item, (next) => {
      assign(next, { ...texts, public: open ? open === "true" : null, revisions: revisions ? Number(revisions) : null });
      if (kind !== "agents") return;
      assign(next, { ...Object.fromEntries(LISTS.map((key) => [key, data.getAll(key)])), memory: memory ? (next.memory ?? true) : null });
    });
  return section("Settings", null, keepDraft(`${item.tenant}/${kind}/${item.name}`, form(submit, fields, submitButton("Save"))));
}
