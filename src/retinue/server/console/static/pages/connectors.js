import { get, path, session } from "../api.js";
import { h, icon, styles } from "../dom.js";
import { when } from "../format.js";
import { dialog } from "../forms.js";
import { button, header, link, pagedTable, tabs } from "../ui.js";
import { addConnector } from "./connectors/add.js";
import { detail } from "./connectors/detail.js";
import { KINDS, mayChange, state } from "./connectors/kinds.js";
import { mono, named } from "./integrations/parts.js";

await styles("integrations");

export default async function connectors({ params: [id], query, signal }) {
  if (id) return detail(id, signal);
  const kind = Object.hasOwn(KINDS, query.kind) ? query.kind : null;
  // An app with one tenant may have no "All tenants" to choose, and the operator's own connectors must still be seen.
  const tenant = session.isOperator && session.tenants.length === 1 ? null : session.tenant;
  const columns = [
    ["Connector", (each) => named(h("a", { href: link(path`connectors/${each.id}`) }, each.name), KINDS[each.kind].label)],
    tenant === null && ["Owner", (each) => each.tenant ?? "The operator"],
    ["Connects to", (each) => (each.target ? `Runs ${each.target}` : mono(each.url ?? each.origin))],
    ["State", state],
    ["Added", (each) => when(each.created)],
  ].filter(Boolean);
  async function add() {
    const chosen = kind ?? (await dialog("Add a connector", (close) => h("div.stack", Object.keys(KINDS).map((each) => offer(each, close)))));
    if (chosen) await addConnector(chosen);
  }
  const nothing = h("div.stack",
    h("p.muted", kind ? "There is none of this kind yet." : "No connectors yet. Start with one of these."),
    h("div.int-columns", (kind ? [kind] : Object.keys(KINDS)).map((each) => offer(each, addConnector))));
  const tab = (value, label) => [label, link("connectors", { kind: value }), value === kind];
  const adding = mayChange(kind) && button("Add a connector", add, { kind: "primary", symbol: "plus" });
  return [
    header("Connectors", "Webhooks in and out, and the credentials that HTTP tools send.", adding),
    tabs("Kinds", [tab(null, "All"), ...Object.entries(KINDS).map(([value, { tab: label }]) => tab(value, label))]),
    await pagedTable(columns, (cursor) => get("v1/connectors", { tenant, kind, cursor }, signal), nothing),
  ];
}

function offer(kind, choose) {
  const { label, about, symbol, adding } = KINDS[kind];
  const action = mayChange(kind) ? button(adding, () => choose(kind)) : h("small.muted", "This needs a key with the scope run.");
  return h("section.card.int-kind", icon(symbol), h("h2", label), h("p.muted", about), action);
}
