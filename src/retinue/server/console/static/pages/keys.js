import { get, path, post, remove, session } from "../api.js";
import { h, styles } from "../dom.js";
import { ask, checkbox, confirm, field, input, select, showSecret } from "../forms.js";
import { when } from "../format.js";
import { badge, button, empty, header, link, pagedTable, refresh, tabs, tag, toast } from "../ui.js";
import { serverNow } from "./manage/days.js";
import { providerKeys, setProviderKey } from "./manage/provider-keys.js";
import { named, rowButton } from "./manage/stored.js";

await styles("manage");

const SCOPES = {
  run: "Start, read and steer runs",
  approve: "Read runs, and decide approvals",
  manage: "Agents, keys, memory and usage",
  admin: "All of those, the audit log and erasure",
};
const OPERATOR = "\n"; // No tenant can have this name.
const titleOf = (key) => key.name || key.id;
const isMine = (key) => key.id === session.me.key;

export default async function keys({ params, signal }) {
  const ofProviders = params[0] === "providers";
  const [label, action] = ofProviders ? ["Add a provider key", setProviderKey] : ["New key", create];
  const add = !(ofProviders && session.tenant === null) && button(label, () => action(), { kind: "primary", symbol: "plus" });
  return [
    header("Keys", "Who may call this server, and whose account pays for the models.", add),
    tabs("Kinds of key", [["API keys", link("keys"), !ofProviders], ["Provider keys", link("keys/providers"), ofProviders]]),
    await (ofProviders ? providerKeys(signal) : apiKeys(signal)),
  ];
}

async function apiKeys(signal) {
  const now = await serverNow(signal);
  const status = (key) => (key.revoked ? "revoked" : key.expires && new Date(key.expires) <= now ? "expired" : "live");
  const action = (verb, act, key) => rowButton(verb, titleOf(key), () => act(key));
  const mayChange = (key) => status(key) === "live" && key.scopes.every((scope) => session.me.scopes.includes(scope) || session.can("admin"));
  const columns = [
    ["Key", (key) => named([key.name || "Unnamed", isMine(key) && [" ", tag("Yours")]], h("span.mono", key.id))],
    ["For", (key) => [key.tenant ?? "Operator", key.user && h("div.small.muted.manage-name", key.user)]],
    ["Scopes", (key) => key.scopes.map(tag)],
    ["Status", (key) => badge(status(key))],
    ["Created", (key) => when(key.created)],
    ["Expires", (key) => (key.revoked ? null : key.expires ? when(key.expires) : "Never")],
    ["Actions", (key) => mayChange(key) && [action("Rotate", rotate, key), action("Revoke", revoke, key)], "actions"],
  ];
  const nothing = empty("key", "No keys yet", "Make one for each backend or person that calls the API, with only the scopes that it needs.");
  return pagedTable(columns, (cursor) => get("v1/keys", { tenant: session.tenant, cursor }, signal), nothing);
}

async function create() {
  const owners = [...new Set([session.tenant, ...session.tenants].filter(Boolean)), [OPERATOR, "The operator: everything, for every tenant"]];
  const scope = ([name, about]) => checkbox("scope", [h("strong", name), h("span.muted", about)], { value: name, checked: name === "run" });
  const ofTenant = h("fieldset.stack",
    h("fieldset.manage-scopes", h("legend", "Scopes"), Object.entries(SCOPES).filter(([name]) => session.can(name)).map(scope)),
    h("div.manage-fields",
      field("Other scopes", input("more"), "Those that approvals name, such as finance."),
      !session.me.user && field("User", input("user"), "Binds the key to one end user.")));
  const choose = (owner) => (ofTenant.disabled = ofTenant.hidden = owner === OPERATOR);
  if (session.isOperator) choose([owners[0]].flat()[0]);
  const lifetimes = [["", "Never"], ["1d", "In a day"], ["30d", "In 30 days"], ["90d", "In 90 days"], ["365d", "In a year"]];
  const fields = [
    field("Name", input("name", { maxlength: 200, placeholder: "Production backend" })),
    session.isOperator && field("For", select("owner", owners, { onchange: ({ target }) => choose(target.value) })),
    ofTenant,
    field("Expires", select("expires", lifetimes)),
  ];
  const made = await ask("New key", fields, "Create", ({ name, owner, user, more = "", expires }, data) => {
    const scopes = [...data.getAll("scope"), ...more.split(/[\s,]+/).filter(Boolean)];
    if (!ofTenant.disabled && !scopes.length) throw new Error("Choose at least one scope.");
    const reach = ofTenant.disabled ? { scopes: ["admin"] } : { tenant: owner, user: user || null, scopes };
    return post("v1/keys", { name, expires: expires || null, ...reach });
  });
  if (made) await reveal(made);
}

/** The list is read again only afterwards: if the key that signed in has just ended, that signs out. */
async function reveal({ secret }) {
  await showSecret("Your new key", secret, h("p.small.muted", "Send it as ", h("code", "Authorization: Bearer KEY"), "."));
  refresh();
}

async function rotate(key) {
  // Were the key that signed in to end at once, the page would be signed out before the new one could be copied.
  const graces = [["1h", "In an hour"], ["1d", "In a day"], ["7d", "In a week"], ...(isMine(key) ? [] : [["0s", "At once"]])];
  const fields = [h("p", "A new key with the same scopes takes its place."), field("The old key stops working", select("grace", graces))];
  const made = await ask(`Rotate ${titleOf(key)}?`, fields, "Rotate", ({ grace }) => post(path`v1/keys/${key.id}/rotate`, { grace }));
  if (made) await reveal(made);
}

async function revoke(key) {
  const consequence = ["It stops working at once, and its open streams end.", isMine(key) && " You will be signed out."];
  const action = () => remove(path`v1/keys/${key.id}`);
  if (await confirm(`Revoke ${titleOf(key)}?`, consequence, "Revoke", action)) toast("The key is revoked."), refresh();
}
