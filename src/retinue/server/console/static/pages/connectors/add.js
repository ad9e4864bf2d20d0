// The forms for a new connector.

import { path, post, session } from "../../api.js";
import { ask, checkbox, field, group, input, select, textarea } from "../../forms.js";
import { go, toast } from "../../ui.js";
import { filled, jsonInput, more, nameField, pair, targetFields } from "../integrations/parts.js";
import { KINDS, reveal } from "./kinds.js";

const USUAL_EVENTS = ["approval.requested", "run.halted", "run.completed", "run.failed", "run.cancelled"];
const OTHER_EVENTS = ["approval.decided", "run.waiting"];

export const secretInput = (required) => input("secret", { type: "password", autocomplete: "new-password", required });
const template = (name, placeholder) => input(name, { class: "int-mono", placeholder, spellcheck: "false" });

function ownerField(hint) {
  const tenants = session.tenant === null ? session.tenants : [session.tenant];
  return session.isOperator && field("Owner", select("tenant", [...tenants, ["", "The operator"]]), hint);
}

const FIELDS = {
  async inbound() {
    const signing = field("Signing secret", secretInput(false), "Only if the sender chose one. Otherwise one is made.");
    function onchange({ target }) {
      signing.hidden = signing.querySelector("input").disabled = target.value !== "signature";
    }
    const auth = select("auth", [["token", "A bearer token"], ["signature", "A Standard Webhooks signature"]], { onchange });
    onchange({ target: auth });
    return [
      pair(nameField("help-desk"), await targetFields({ onlyPublic: true })),
      field("Input", textarea("input", { class: "mono", rows: 2, placeholder: "{{ payload.text }}" }), "A template. Blank for the whole payload."),
      field("The sender proves itself with", auth),
      signing,
      more("More options",
        field("Only when", template("when", 'payload.action == "opened"'), "Any other payload starts no run."),
        field("Conversation", template("conversation", "ticket-{{ payload.id }}")),
        field("Params", jsonInput("params", '{"topic": "{{ payload.title }}"}'), "Templates, as JSON."),
        field("Context", jsonInput("context"), "As JSON, the same for every run."),
        pair(!session.me.user && field("User", input("user")), field("Expires after", input("expires", { placeholder: "Never" }), "Such as 30d."))),
    ];
  },
  outbound: () => [
    pair(nameField("ops-alerts"), ownerField("The operator's gets every tenant's events.")),
    field("URL", input("url", { type: "url", required: true, placeholder: "https://hooks.example/retinue" }), "It must lead to a public address."),
    group("Events", [...USUAL_EVENTS, ...OTHER_EVENTS].map((value) => checkbox("events", value, { value, checked: USUAL_EVENTS.includes(value) }))),
  ],
  credential: () => [
    pair(nameField("shop"), ownerField()),
    field("Origin", input("origin", { type: "url", required: true, placeholder: "https://shop.example" }), "It is sent nowhere else."),
    field("Secret", secretInput(true), "It is stored encrypted, and never shown. A tool asks for it by the name above."),
  ],
};

export async function addConnector(kind) {
  function submit(values, data) {
    const tenant = (values.tenant ?? session.tenant) || null;
    const events = kind === "outbound" ? data.getAll("events") : null;
    return post("v1/connectors", { ...filled(values, { params: "Params", context: "Context" }), kind, tenant, events });
  }
  const added = await ask(KINDS[kind].adding, await FIELDS[kind](), "Add", submit);
  if (!added) return;
  await reveal(added); // First, since going to another page closes dialogs.
  toast(`Added ${added.connector.name}.`);
  go(path`connectors/${added.connector.id}`);
}
