import { all, get, path, post, remove, session } from "../api.js";
import { h, styles } from "../dom.js";
import { ask, confirm, field, input, select, textarea } from "../forms.js";
import { plural } from "../format.js";
import { button, empty, header, notice, pagedTable, toast } from "../ui.js";
import { boundFields, quotaText, readBounds } from "./manage/bounds.js";
import { named, nameField, rowButton, source, store, viewButton } from "./manage/stored.js";

await styles("manage");

const changed = (message) => (toast(message), dispatchEvent(new Event("tenants")));

export default async function tenants({ signal }) {
  const [plans, { names, only }] = await Promise.all([all("v1/plans", {}, signal), get("console/tenants", {}, signal)]);
  const read = (name) => get(path`v1/tenants/${name}`, {}, signal);
  const canErase = session.parts.includes("data");
  const quota = ({ definition }) => quotaText(definition.quota ?? plans.find(({ name }) => name === definition.plan)?.definition.quota);
  const actions = (tenant) => [
    tenant.version ? rowButton("Edit", tenant.name, async () => edit(plans, await read(tenant.name))) : viewButton(tenant),
    canErase && rowButton("Erase", tenant.name, () => erase(tenant.name)),
    tenant.version && rowButton("Remove", tenant.name, () => discard(tenant.name)),
  ];
  const columns = [
    ["Tenant", ({ name, definition }) => named(name, definition.title)],
    ["Plan", ({ definition }) => definition.plan],
    ["Quota", quota],
    ["Billing day", ({ definition }) => String(definition.billing_day ?? 1)],
    ["Source", source],
    ["Actions", actions, "actions"],
  ];
  const chosen = names.includes(session.tenant);
  const fetchPage = async (cursor) => (chosen ? { data: [await read(session.tenant)] } : get("v1/tenants", { cursor }, signal));
  const advice = only ? `Runs belong to “${only}” until you add one. Then each must name its tenant.` : "Add one for each customer.";
  return [
    header("Tenants", "Your customers, each with its own runs, keys and memory.",
      canErase && button("Erase by name", () => erase()), button("New tenant", () => edit(plans), { kind: "primary", symbol: "plus" })),
    await pagedTable(columns, fetchPage, empty("building", "No tenants yet", advice)),
    chosen && names.length > 1 && h("p.small.muted", "To see the others, choose All tenants at the top of the page."),
  ];
}

async function edit(plans, tenant) {
  const before = tenant?.definition ?? {};
  const fields = [
    !tenant && nameField("How requests and keys name it. It cannot be changed later."),
    field("Title", input("title", { value: before.title, placeholder: "Acme Inc." })),
    h("div.manage-fields",
      field("Plan", select("plan", [["", "No plan"], ...plans.map(({ name }) => name)], { value: before.plan ?? "" })),
      field("Billing day", input("billing_day", { type: "number", min: 1, max: 31, value: before.billing_day, placeholder: "1" }))),
    field("Instructions", textarea("instructions", { value: before.instructions, rows: 3 }), "Added to the prompt of each of its agents."),
    boundFields(before, "Anything set here replaces the whole of its plan's quota."),
  ];
  const saved = await ask(tenant ? `Edit ${tenant.name}` : "New tenant", fields, tenant ? "Save" : "Create", (values) => {
    const typed = { title: values.title, plan: values.plan, instructions: values.instructions, billing_day: Number(values.billing_day) };
    const own = Object.fromEntries(Object.entries(typed).map(([key, value]) => [key, value || undefined]));
    return store("tenants", tenant?.name ?? values.name.trim(), { ...before, ...own, ...readBounds(values, before) }, tenant);
  });
  if (saved) changed(tenant ? "The tenant is saved." : "The tenant is created. Give it a key next.");
}

async function discard(name) {
  const consequence = "Its keys stop working at once. Its data stays, and its name stays taken, until you use Erase by name.";
  if (await confirm(`Remove ${name}?`, consequence, "Remove", () => remove(path`v1/tenants/${name}`))) changed("The tenant is removed.");
}

/** Without a name it asks for one: a tenant that was removed is in no list, but its data is still here. */
async function erase(name) {
  const fields = [
    notice("warn", "This erases its runs, memory, keys, agents, connectors and schedules, for good. Its usage stays in the ledger."),
    h("p", "The tenant itself goes too, unless the app defines it."),
    !name && field("Tenant", input("tenant", { required: true }), "It may be one that you have removed."),
    field("Type its name to confirm", input("typed", { required: true })),
  ];
  const erased = await ask(`Erase the data of ${name ?? "a tenant"}?`, fields, "Erase for good", ({ tenant = name, typed }) => {
    if (typed !== tenant) throw new Error(`That is not “${tenant}”. Nothing was erased.`);
    return post("v1/erase", { tenant });
  }, "danger");
  if (erased) changed(`Erased, with ${plural(erased.runs, "run")}.`);
}
