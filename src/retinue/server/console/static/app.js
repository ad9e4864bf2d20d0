// The shell: signing in, the navigation, and showing the page that the address names.

import { get, post, remove, session } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { ask, field, input, select } from "./forms.js";
import { brand, signIn } from "./signin.js";
import { killSwitch } from "./switches.js";
import { button, empty, failure, link, loading, refresh } from "./ui.js";

const READS = "run approve manage";
// Each page is [its module and address, label, icon, the scopes that may see it, the server's part that it needs].
const SECTIONS = {
  Operate: [
    ["playground", "Playground", "play", "run", "runs"],
    ["runs", "Runs", "list", READS, "runs"],
    ["approvals", "Approvals", "inbox", READS, "approvals"],
  ],
  Build: [
    ["library", "Agents and flows", "graph", "manage", "definitions"],
    ["memory", "Memory", "book", "manage", "memory"],
    ["schedules", "Schedules", "clock", "manage", "schedules"],
    ["connectors", "Connectors", "plug", "manage", "connectors"],
    ["mcp", "MCP servers", "server", "operator", "definitions"],
  ],
  Manage: [
    ["usage", "Usage", "chart", "manage", "data"],
    ["tenants", "Tenants", "building", "operator", "definitions"],
    ["plans", "Plans", "layers", "operator", "definitions"],
    ["keys", "Keys", "key", "manage", "keys"],
    ["audit", "Audit log", "history", "admin", "data"],
  ],
};
const POLL_MS = 5000;
const [ALL, OTHER] = ["", "\n"];

const allowed = ([, , , scopes, part]) => session.parts.includes(part) && scopes.split(" ").some((scope) => session.can(scope));
const main = h("main", { tabindex: -1 });
const count = h("span.count");
const tenantPicker = h("div.tenant");
let showing = new AbortController();

async function start() {
  if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
  const token = location.hash.match(/^#\/link\/(.+)/)?.[1];
  if (token) history.replaceState(null, "", link(""));
  const problem = token && (await post("console/session", { link: token }).catch((error) => error.message));
  const { signedIn, withKeys, parts } = await get("console/session");
  if (!signedIn) return fill(document.body, signIn(withKeys, problem));
  Object.assign(session, { parts, me: await get("v1/me") });
  await loadTenants();
  const switches = session.isOperator && parts.includes("data") ? killSwitch() : null;
  fill(document.body, shell(withKeys, switches));
  const poll = () => document.hidden || Promise.allSettled([switches?.poll(), countApprovals()]);
  addEventListener("hashchange", () => show(true));
  addEventListener("refresh", () => (show(false), poll()));
  addEventListener("tenants", () => loadTenants().then(refresh));
  setInterval(poll, POLL_MS);
  refresh();
}

async function loadTenants() {
  if (!session.isOperator) return fill(tenantPicker, icon("building"), (session.tenant = session.me.tenant));
  const { names, only, more } = await get("console/tenants");
  const kept = sessionStorage.tenant;
  session.tenants = only ? [only] : kept && more ? [...new Set([kept, ...names])] : names;
  session.tenant = only ?? (session.tenants.includes(kept) ? kept : null);
  async function onchange({ target }) {
    const typed = () => ask("Switch tenant", field("Tenant", input("name", { required: true })), "Switch", ({ name }) => name);
    sessionStorage.tenant = target.value === OTHER ? ((await typed()) ?? session.tenant ?? ALL) : target.value;
    await loadTenants();
    tenantPicker.querySelector("select").focus();
    history.replaceState(null, "", link(address().name)); // What was open belongs to the other tenant.
    refresh();
  }
  const options = [[ALL, "All tenants"], ...session.tenants, ...(more ? [[OTHER, "Another…"]] : [])];
  fill(tenantPicker, icon("building"), only ?? select("tenant", options, { "aria-label": "Tenant", value: session.tenant ?? ALL, onchange }));
}

function shell(withKeys, switches) {
  const item = ([name, label, symbol]) => h("a", { href: link(name), "data-page": name }, icon(symbol), label, name === "approvals" && count);
  const sections = Object.entries(SECTIONS).map(([title, pages]) => pages.some(allowed) && [h("p", title), pages.filter(allowed).map(item)]);
  const signOut = async () => (await remove("console/session"), sessionStorage.clear(), location.reload());
  const who = session.isOperator ? "Operator" : (session.me.user ?? session.me.scopes.join(", "));
  const setOpen = (open) => (menu.ariaExpanded = String(nav.classList.toggle("open", open)));
  const nav = h("nav.sidebar", { "aria-label": "Pages", onclick: ({ target }) => target.closest("a") && setOpen(false), onkeydown: ({ key }) => key === "Escape" && (setOpen(false), menu.focus()) },
    brand(), h("div.pages", sections),
    h("footer", h("div", h("strong", session.me.app), h("small.muted", who)),
      button("Switch theme", switchTheme, { kind: "quiet", symbol: "moon", hideLabel: true }),
      withKeys && button("Sign out", signOut, { kind: "quiet", symbol: "out", hideLabel: true })));
  const menu = button("Menu", () => setOpen(undefined) === "true" && nav.querySelector("a").focus(), { kind: "quiet menu", symbol: "menu", hideLabel: true, "aria-expanded": "false" });
  return [
    h("header.topbar", button("Skip to the page", () => main.focus(), { kind: "skip" }), menu, tenantPicker, switches?.button),
    nav,
    h("div.content", switches?.banner, main),
    h("div.toasts", { role: "status" }),
  ];
}

function switchTheme() {
  const now = localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  document.documentElement.dataset.theme = localStorage.theme = now === "dark" ? "light" : "dark";
}

async function countApprovals() {
  if (!allowed(SECTIONS.Operate[2])) return;
  const { data, next } = await get("v1/approvals", { tenant: session.tenant, limit: 20 });
  count.textContent = data.length ? `${data.length}${next ? "+" : ""}` : "";
  dispatchEvent(new CustomEvent("approvals", { detail: data.length }));
}

function address() {
  const [, route, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)/s);
  const [name, ...params] = route.split("/");
  return { name, params, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** A page's module exports `async ({params, query, signal}) => content`. The signal aborts when the page is left. */
async function show(moved) {
  showing.abort();
  const { signal } = (showing = new AbortController());
  const { name, params, query } = address();
  const pages = Object.values(SECTIONS).flat().filter(allowed);
  if (!name && pages.length) return location.replace(link(pages[0][0]));
  const page = pages.find(([each]) => each === name);
  for (const each of document.querySelectorAll("[data-page]")) each.ariaCurrent = each.dataset.page === name ? "page" : null;
  if (moved) for (const open of document.querySelectorAll("dialog")) open.close();
  document.title = `${page?.[1] ?? "Not found"} · Retinue`;
  main.ariaBusy = "true";
  if (moved || !main.children.length) fill(main, loading());
  const missing = () => empty("search", "There is no such page for this key", "Choose one from the menu, or sign in with a key that has more scopes.");
  const render = async () => (await import(`./pages/${name}.js`)).default({ params: params.map(decodeURIComponent), query, signal });
  const content = page ? await render().catch((error) => failure(error, refresh)) : missing();
  if (signal.aborted) return;
  fill(main, content).ariaBusy = null;
  if (document.activeElement === document.body) main.focus({ preventScroll: true }); // What had the focus is gone.
  if (moved) scrollTo(0, 0), (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

start().catch((error) => fill(document.body, h("main", failure(error, () => location.reload()))));
