// Reading and storing definitions. An item is {tenant, kind, name, version, definition}; the file's have no version.

import { all, get, parse, path, post, put, session } from "../../api.js";
import { link, refresh, toast } from "../../ui.js";

export const KINDS = {
  agents: { noun: "agent", plural: "Agents", symbol: "spark", about: "An agent is instructions, a model and the tools it may call." },
  teams: { noun: "team", plural: "Teams", symbol: "user", about: "A team is agents with roles. Start from a template, or pick your own." },
  workflows: { noun: "workflow", plural: "Workflows", symbol: "graph",
    about: "A workflow is a graph of steps: agents, tools, routers and approvals." },
};

export const apiPath = ({ kind, name }) => path`v1/${kind}/${name}`;
export const yamlPath = ({ kind, name }) => path`console/yaml/${kind}/${name}`;
/** A tenant's agent may have the name of one that is for all, so the operator's address says which is meant. */
export const itemLink = ({ kind, name, tenant }, tab) =>
  link(path`library/${kind}/${name}`, { own: session.isOperator && tenant ? 1 : null, tab });
export const isEditable = (item) => item.version !== null;

export async function loadLibrary(signal) {
  const shared = session.isOperator ? Object.keys(KINDS).map((kind) => all(`v1/${kind}`, {}, signal)) : [];
  const own = session.tenant === null ? [] : all("v1/agents", { tenant: session.tenant }, signal);
  return (await Promise.all([...shared, own])).flat();
}

/** What a definition of that tenant, or of null for all, may use. `agents` is every target, and `only` those of one kind. */
export async function loadChoices(everything, tenant, signal) {
  const given = session.isOperator ? await get("console/choices", { tenant }, signal) : (await get("v1/me", {}, signal)).plan;
  const only = (kind) => everything.filter((item) => item.kind === kind && item.tenant === tenant).map((item) => item.name);
  return { servers: [], ...given, agents: [...new Set([...given.agents, ...only("agents")])], only };
}

/** Saving replaces the whole definition, so a page that is out of date must not. */
export async function checkFresh(item) {
  const { version } = await get(apiPath(item), { tenant: item.tenant });
  if (version !== item.version) throw new Error(`Somebody saved version ${version} meanwhile. Copy what you need, and reload the page.`);
}

export function announce({ action, version }) {
  toast(action === "unchanged" ? "Nothing has changed." : `Saved as version ${version}.`);
  refresh();
}

/** Stores what `change` makes of a copy of the definition. */
export async function save(item, change) {
  const definition = parse(JSON.stringify(item.definition));
  change(definition);
  announce(await put(apiPath(item), definition, { tenant: item.tenant, ifVersion: item.version }));
}

export async function create(item, definition) {
  const send = (dryRun) => post("v1/catalog", { [item.kind]: { [item.name]: definition } }, { tenant: item.tenant, dryRun });
  const taken = (await send(true)).data.find(({ kind, action }) => action === "updated" || (kind === item.kind && action !== "created"));
  if (taken) throw new Error(`The name "${taken.name}" is taken. Choose another.`);
  await send(false);
  location.hash = itemLink(item);
}

/** Sets keys, and drops those that were left empty, so that the YAML holds only what somebody chose. */
export function assign(target, values) {
  for (const [key, value] of Object.entries(values)) {
    if (value == null || value.length === 0) delete target[key];
    else target[key] = value;
  }
  return target;
}
