// The playground: choose a target, talk to it, and watch it work.

import { get, path, session } from "../api.js";
import { h, styles } from "../dom.js";
import { field, form, input, select, submitButton } from "../forms.js";
import { button, empty, go, header, link, notice } from "../ui.js";
import { Chat } from "./playground/chat.js";
import { workspace } from "./playground/workspace.js";

await styles("playground");

const ABOUT = "Run an agent, a team or a workflow, and watch it work.";
const KINDS = { agent: "Agents", team: "Teams", workflow: "Workflows" };
const MOST_TENANT_BUTTONS = 12;

export default async function playground({ query, signal }) {
  if (session.tenant === null) return [header("Playground", ABOUT), chooseTenant()];
  const { data: targets } = await get("v1/targets", { tenant: session.tenant }, signal);
  if (!targets.length) return [header("Playground", ABOUT), nothingToRun()];

  const named = (name) => targets.find((each) => each.name === name);
  const target = named(query.target ?? sessionStorage.playgroundTarget) ?? (query.target ? null : targets[0]);
  if (!target) {
    const advice = `This tenant cannot run “${query.target}”. Choose another target above, or another tenant.`;
    return [header("Playground", ABOUT, picker(targets, "")), empty("search", "There is no such target", advice)];
  }
  sessionStorage.playgroundTarget = target.name;

  const chat = new Chat(target, signal);
  const drawing = get(path`console/graphs/${target.name}`, { tenant: session.tenant }, signal).catch(() => null); // A run can do without.
  const { missing, more } = await chat.restore(query);
  const fresh = h("a.button", { href: link("playground", { target: target.name }) }, target.kind === "workflow" ? "Clear" : "New chat");
  return [
    header("Playground", ABOUT, picker(targets, target.name), fresh),
    missing && notice("warn", "What this address names is gone, or belongs to another tenant. You can start afresh below."),
    more && notice("plain", "Only the latest turns of this conversation are shown. The earlier ones are under Runs."),
    workspace(chat, await drawing),
  ];
}

function picker(targets, value) {
  const onchange = ({ target }) => go("playground", { target: target.value });
  const element = select("target", value ? [] : [["", "Choose…"]], { "aria-label": "Target", class: "pg-picker", onchange });
  for (const [kind, label] of Object.entries(KINDS)) {
    const options = targets.filter((each) => each.kind === kind).map((each) => h("option", { value: each.name }, each.title));
    if (options.length) element.append(h("optgroup", { label }, options));
  }
  element.value = value;
  return element;
}

function chooseTenant() {
  const choose = (name) => {
    sessionStorage.tenant = name;
    dispatchEvent(new Event("tenants"));
  };
  const { tenants } = session;
  const buttons = tenants.slice(0, MOST_TENANT_BUTTONS).map((name) => button(name, () => choose(name), { symbol: "building" }));
  const typed = () => form(({ name }) => choose(name), field("Tenant name", input("name", { required: true })), submitButton("Continue"));
  const advice = "A run belongs to a tenant: it gets that tenant's agents and memory, and counts against its quota.";
  const element = empty("building", "Who is this run for?", advice, buttons);
  if (!tenants.length || tenants.length > MOST_TENANT_BUTTONS) element.append(typed());
  return element;
}

function nothingToRun() {
  if (!session.can("manage")) return empty("spark", "There is nothing to run yet", "Ask whoever gave you this key to make an agent public.");
  const create = h("a.button.primary", { href: link("library") }, "Create an agent");
  return empty("spark", "There is nothing to run yet", "Create an agent, or add one to this tenant's plan.", create);
}
