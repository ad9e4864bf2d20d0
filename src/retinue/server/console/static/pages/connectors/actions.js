// Testing, rotating, disabling and removing a connector.

import { path, post, remove } from "../../api.js";
import { fill, h, icon } from "../../dom.js";
import { ask, confirm, dialog, field, form, parseJson, select, submitButton, textarea } from "../../forms.js";
import { button, facts, go, refresh, toast } from "../../ui.js";
import { block, filled } from "../integrations/parts.js";
import { secretInput } from "./add.js";
import { mayChange, reveal } from "./kinds.js";

const GRACES = [["", "Stops working now"], ["1h", "Works for another hour"], ["1d", "Works for another day"], ["7d", "Works for another week"]];
const LOSSES = {
  inbound: "Its address stops working at once. Its runs stay.",
  outbound: "Its secret and its deliveries go with it, also those that are not sent yet.",
  credential: "Tools can no longer send it.",
};

const send = ({ id }, verb, body) => post(path`v1/connectors/${id}/${verb}`, body);

/** The result of a test that needs no payload is put in `outcome`. */
export function actions(connector, outcome) {
  const { id, name, kind, disabled } = connector;
  const test = button("Test", async () => (kind === "inbound" ? tryPayload(connector) : fill(outcome, verdict(await send(connector, "test")))));
  if (!mayChange(kind)) return test;
  async function toggle() {
    await send(connector, disabled ? "enable" : "disable");
    toast(`${disabled ? "Enabled" : "Disabled"} ${name}.`);
    refresh();
  }
  async function discard() {
    if (!(await confirm(`Remove ${name}?`, LOSSES[kind], "Remove", () => remove(path`v1/connectors/${id}`)))) return;
    toast(`Removed ${name}.`);
    go("connectors");
  }
  return [
    test,
    button("Rotate", () => rotate(connector), { symbol: "key" }),
    button(disabled ? "Enable" : "Disable", toggle),
    button("Remove", discard, { symbol: "trash" }),
  ];
}

const verdict = ({ ok, message, run }) => [
  h("div.notice", { class: ok ? "good" : "bad" }, icon(ok ? "check" : "alert"),
    h("div", h("strong", ok ? "The test passed. " : "The test failed. "), message[0].toUpperCase() + message.slice(1))),
  run && [facts([["Target", run.target], ["Conversation", run.conversation]]), block("Input", run.input), block("Params", run.params)],
];

function tryPayload(connector) {
  const result = h("div.stack.problem", { "aria-live": "polite" });
  const sample = textarea("payload", { class: "mono", required: true, value: '{"text": "Hello"}', spellcheck: "false" });
  async function submit({ payload }) {
    fill(result);
    fill(result, verdict(await send(connector, "test", { payload: parseJson(payload, "The payload") })));
  }
  const fields = [field("Payload", sample, "See what this would start. Nothing runs."), result];
  return dialog(`Test ${connector.name}`, (close) => form(submit, fields, [button("Done", () => close()), submitButton("Try it")]));
}

async function rotate(connector) {
  const fields = connector.kind === "credential"
    ? field("New secret", secretInput(true), "It replaces the old one at once.")
    : [
      field("The old secret", select("grace", GRACES, { value: "1h" }), "Leave time to give the other side the new one."),
      connector.auth !== "token" && field("New secret", secretInput(false), "Only if the other side chose one. Otherwise one is made."),
    ];
  const rotated = await ask(`Rotate ${connector.name}`, fields, "Rotate", (values) => send(connector, "rotate", filled(values)));
  if (!rotated) return;
  await reveal(rotated);
  toast("The secret is replaced.");
  refresh();
}
