// The dialogs that make a new agent, team or workflow.

import { session } from "../../api.js";
import { h } from "../../dom.js";
import { ask, field, input, select, textarea } from "../../forms.js";
import { sentence } from "../../format.js";
import { KINDS, assign, create, loadChoices } from "./data.js";
import { nameField, pair } from "./parts.js";

function templatePicker(templates) {
  const option = (value, title, about, more, checked) =>
    h("label.lib-option", h("input", { type: "radio", name: "template", value, checked }),
      h("span", h("strong", title), h("small.muted", about), more && h("small.muted", more)));
  const offered = Object.entries(templates).map(([name, { description, members }], index) =>
    option(name, sentence(name.replaceAll("-", " ")), description, `Agents: ${Object.keys(members).join(", ")}`, index === 0));
  return h("fieldset", h("legend", "Start from"), h("div.lib-options", offered, option("", "Empty team", "Add your own agents next.")));
}

export async function newItem(kind, everything) {
  const mayChooseOwner = kind === "agents" && session.isOperator && session.tenant !== null;
  const fields = [
    pair(nameField(), field("Title", input("title"), "Optional. What people see.")),
    kind === "teams" ? templatePicker((await loadChoices(everything, null)).templates) : field("Description", input("description")),
    kind === "agents" && field("Instructions", textarea("instructions", { required: true, rows: 5 }), "What it should do, and how."),
    mayChooseOwner && field("Belongs to", select("owner", [["", "The app, for all tenants"], [session.tenant, `Only ${session.tenant}`]])),
  ];
  // Not awaited: the button that opened the dialog is not busy meanwhile.
  ask(`New ${KINDS[kind].noun}`, fields, "Create", ({ name, owner, ...values }) => {
    const tenant = session.isOperator ? owner || null : session.tenant;
    // A tenant could not try its own agent unless it is public.
    return create({ kind, name, tenant }, assign({}, { ...values, public: tenant ? true : null }));
  });
}
