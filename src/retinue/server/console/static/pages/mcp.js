import { get, path } from "../api.js";
import { h, styles } from "../dom.js";
import { button, empty, header, link, pagedTable } from "../ui.js";
import { mono, named, tags } from "./integrations/parts.js";
import { addressOf, detail, originOf } from "./mcp/detail.js";
import { editServer } from "./mcp/edit.js";

await styles("integrations");

const COLUMNS = [
  ["Server", ({ name, definition }) => named(h("a", { href: link(path`mcp/${name}`) }, name), definition.title)],
  ["Reached at", ({ definition }) => mono(addressOf(definition))],
  ["Given to", ({ definition }) => tags(definition.agents)],
  ["Defined in", originOf],
];

export default async function mcp({ params: [name], signal }) {
  if (name) return detail(name, signal);
  const nothing = empty("server", "No MCP servers yet", "Add one by its URL, and your agents can use its tools.");
  const add = button("Add a server", () => editServer(), { kind: "primary", symbol: "plus" });
  return [
    header("MCP servers", "Servers whose tools agents can use. They are shared by all tenants.", add),
    await pagedTable(COLUMNS, (cursor) => get("v1/mcp-servers", { cursor }, signal), nothing),
  ];
}
