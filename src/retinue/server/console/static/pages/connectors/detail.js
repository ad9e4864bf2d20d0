// One connector: its settings and, for an outbound one, its deliveries.

import { get, path, post, session } from "../../api.js";
import { h } from "../../dom.js";
import { dateTime, number, sentence, when } from "../../format.js";
import { select } from "../../forms.js";
import { badge, button, card, copyButton, empty, facts, header, lazy, notice, pagedTable, runLink, toast } from "../../ui.js";
import { back, block, mono, named, tags } from "../integrations/parts.js";
import { actions } from "./actions.js";
import { KINDS, addressOf, curlExample, state } from "./kinds.js";

const STATUSES = [["", "Any status"], ...["pending", "sending", "delivered", "failed"].map((each) => [each, sentence(each)])];

export async function detail(id, signal) {
  const connector = await get(path`v1/connectors/${id}`, {}, signal);
  const { name, kind, auth, disabled, expires, graceUntil } = connector;
  const outcome = h("div.stack.problem", { "aria-live": "polite" });
  const settings = facts([
    ["State", state(connector)], ["Owner", session.isOperator && (connector.tenant ?? "The operator")],
    ["Target", connector.target], ["Proof", auth && sentence(auth)], ["User", connector.user],
    ["URL", mono(connector.url)], ["Origin", mono(connector.origin)], ["Added", when(connector.created)],
    ["Expires", expires && when(expires)], ["The old secret works until", new Date(graceUntil) > Date.now() && dateTime(graceUntil)],
    ["Events", tags(connector.events)], ["Private addresses allowed", tags(connector.allowAddresses)],
  ]);
  const templates = ["when", "input", "conversation", "params", "context"].map((key) => block(sentence(key), connector[key]));
  const calling = () => card("Calling it", h("div.stack",
    block("Address", addressOf(connector)), curlExample(connector),
    h("div.row", copyButton(addressOf(connector), "Copy the address"), h("small.muted", "If the secret is lost, rotate it."))));
  return [
    back("connectors", "All connectors"),
    header(name, `${KINDS[kind].label}. ${KINDS[kind].about}`, actions(connector, outcome)),
    disabled && notice("warn", `${disabled} It does nothing until it is enabled.`),
    outcome,
    h("div.int-columns", card("Settings", h("div.stack", settings, templates)), kind === "inbound" && calling()),
    kind === "outbound" && deliveries(connector, signal),
  ];
}

function deliveries({ id, disabled }, signal) {
  const address = path`v1/connectors/${id}/deliveries`;
  const again = (delivery) => async () => {
    await post(address + path`/${delivery.id}/redeliver`);
    toast("It will be sent again.");
    await list.reload();
  };
  const resend = (delivery) => button(delivery.status === "pending" ? "Send now" : "Redeliver", again(delivery), { kind: "quiet" });
  const columns = [
    ["Event", (each) => named(each.type, when(each.updated))],
    ["Run", (each) => runLink(each.runId)],
    ["Status", (each) => badge(each.status)],
    ["Last answer", (each) => each.error ?? (each.response && `HTTP ${each.response}`)],
    ["Attempts", (each) => number(each.attempts), "number"],
    ["Next attempt", (each) => when(each.status === "pending" ? each.due : null)],
    ["Actions", (each) => !disabled && each.status !== "sending" && resend(each), "actions"],
  ];
  const status = select("status", STATUSES, { "aria-label": "Status", onchange: () => list.reload() });
  const nothing = () => status.value
    ? empty("search", `No delivery is ${status.value}`, "Choose another status to see the rest.")
    : empty("out", "Nothing has been sent yet", "Deliveries appear when a run has one of the chosen events. Press Test to try the URL now.");
  const list = lazy(() => pagedTable(columns, (cursor) => get(address, { status: status.value, cursor }, signal), nothing()));
  const reload = button("Refresh", list.reload, { kind: "quiet", symbol: "history" });
  return [h("div.row.spread", h("h2", "Deliveries"), h("div.row", reload, status)), list];
}
