// One MCP server: its settings, and the tools that it offers now.

import { get, path, remove, session } from "../../api.js";
import { h } from "../../dom.js";
import { plural } from "../../format.js";
import { confirm, input } from "../../forms.js";
import { badge, button, card, code, empty, facts, go, header, lazy, notice, tag, toast } from "../../ui.js";
import { back, mono, tags } from "../integrations/parts.js";
import { APPROVALS, approvalOf, editServer } from "./edit.js";

export const addressOf = ({ url, command }) => url ?? [command].flat().join(" ");
export const originOf = ({ version }) => (version === null ? "The app's file (read-only)" : `The catalog, version ${version}`);

export async function detail(name, signal) {
  const address = path`v1/mcp-servers/${name}`;
  const server = await get(address, {}, signal);
  const { definition } = server;
  const stored = server.version !== null;
  async function discard() {
    if (!(await confirm(`Remove ${name}?`, "Agents lose its tools, in every tenant. Its versions stay.", "Remove", () => remove(address)))) return;
    toast(`Removed ${name}.`);
    go("mcp");
  }
  const edit = definition.url && button("Edit", () => editServer(server), { symbol: "edit" });
  const tools = lazy(async () => toolList((await get(`${address}/tools`, { tenant: session.tenant }, signal)).data));
  return [
    back("mcp", "All MCP servers"),
    header(name, definition.title, stored && [edit, button("Remove", discard, { symbol: "trash" })]),
    !stored && notice("plain", "The app's own file defines this server, so it is read-only here. Change it there."),
    stored && !edit && notice("plain", "This server is started by a command. Change it with ", h("code", "retinue mcp connect --replace"), "."),
    card("Settings", facts([
      [definition.url ? "URL" : "Command", mono(addressOf(definition))], ["Defined in", originOf(server)],
      ["Asks for approval", APPROVALS[approvalOf(definition)]], ["Given to", tags(definition.agents)],
      ["Headers", tags(Object.keys(definition.headers ?? {}))], ["Environment", tags(Object.keys(definition.env ?? {}))],
    ])),
    h("div", h("h2", "Tools"), h("p.muted", `What it offers, when asked with the ${session.tenant ?? "default"} tenant's secrets.`)),
    tools,
  ];
}

function toolList(tools) {
  if (!tools.length) return empty("tool", "It offers no tools", "The server answered, with an empty list. Check what its credentials allow.");
  const rows = tools.map(({ name, description, parameters, idempotent, needsApproval }) =>
    h("li", h("div.stack",
      h("div.row", h("strong", mono(name)), needsApproval && badge("needs approval", "warn"), idempotent && tag("safe to repeat")),
      description && h("p.muted.int-text", description),
      Object.keys(parameters.properties ?? {}).length > 0 &&
        h("details.small", h("summary", `Takes ${Object.keys(parameters.properties).join(", ")}`), code(parameters)))));
  const count = h("span.muted", { role: "status" }, plural(tools.length, "tool"));
  const list = h("ul.int-list.card", rows);
  function oninput({ target }) {
    const wanted = target.value.trim().toLowerCase();
    tools.forEach(({ name, description }, at) => (rows[at].hidden = !`${name} ${description}`.toLowerCase().includes(wanted)));
    const shown = rows.filter((row) => !row.hidden).length;
    count.textContent = shown ? plural(shown, "tool") : "No tool matches. Try fewer letters.";
    list.hidden = !shown;
  }
  const filter = input("filter", { type: "search", placeholder: "Filter tools", "aria-label": "Filter tools", oninput });
  return h("div.stack", h("div.row", filter, count), list);
}
