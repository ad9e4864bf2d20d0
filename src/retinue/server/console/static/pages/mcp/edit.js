// The form that adds an MCP server, or changes a stored one.

import { path, put } from "../../api.js";
import { h } from "../../dom.js";
import { ask, field, input, select, textarea } from "../../forms.js";
import { go, refresh, toast } from "../../ui.js";
import { nameField, pair } from "../integrations/parts.js";

export const APPROVALS = { unset: "Unless the tool is read-only", true: "For every tool", false: "Never", rule: "By its own rule" };
export const approvalOf = ({ approval }) => (approval == null ? "unset" : typeof approval === "boolean" ? String(approval) : "rule");

/** The server hides a header's value unless it is a template. */
const isHidden = (value) => !value.includes("{{");

function parseHeaders(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return Object.fromEntries(lines.map((line) => {
    const [, name, value] = line.match(/^\s*([\w-]+)\s*:\s*(.*?)\s*$/) ?? [];
    if (!name) throw new Error("Write each header on a line of its own, as Name: value.");
    if (!value) throw new Error(`Give the value of the header ${name}, or take its line out.`);
    return [name, value];
  }));
}

export async function editServer(current) {
  const old = current?.definition ?? {};
  const headers = Object.entries(old.headers ?? {});
  const lines = headers.map(([name, value]) => `${name}: ${isHidden(value) ? "" : value}`).join("\n");
  const hint = headers.some(([, value]) => isHidden(value))
    ? "A value that was written out is hidden. Give it again."
    : "One to a line. Name a secret, since a key that is written out stays in the history.";
  const approvals = Object.entries(APPROVALS).filter(([value]) => value !== "rule" || approvalOf(old) === "rule");
  const fields = [
    pair(!current && nameField("tracker"), field("Title", input("title", { value: old.title, placeholder: "Optional" }))),
    field("URL", input("url", { type: "url", required: true, value: old.url, placeholder: "https://tracker.example/mcp" }), [
      "A Streamable HTTP endpoint. A server that is started by a command goes under ", h("code", "mcp:"), " in the app's file, or is added with ",
      h("code", "retinue mcp connect"), ".",
    ]),
    field("Headers", textarea("headers", { class: "mono", rows: 2, value: lines, placeholder: "Authorization: Bearer {{ secrets.tracker }}" }), hint),
    field("Agents", input("agents", { value: [old.agents ?? []].flat().join(", ") }), "Those that get all its tools, separated by commas."),
    field("Ask for approval", select("approval", approvals, { value: approvalOf(old) }), "Read-only is the server's own claim."),
  ];
  async function submit({ name = current.name, title, url, ...values }) {
    const address = path`v1/mcp-servers/${name}`;
    const approval = { true: true, false: false, rule: old.approval }[values.approval];
    const agents = values.agents.split(/[\s,]+/).filter(Boolean);
    const body = { ...old, title, url, agents, approval, headers: parseHeaders(values.headers) }; // What has no field is kept.
    return put(address, body, { ifVersion: current?.version ?? 0 });
  }
  const change = await ask(current ? `Edit ${current.name}` : "Add an MCP server", fields, current ? "Save" : "Add", submit);
  if (!change) return;
  toast(`Saved ${change.name}.`);
  if (current) refresh();
  else go(path`mcp/${change.name}`);
}
