// The parts that pages are made of.

import { path, session, withQuery } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { asText, sentence } from "./format.js";

/** A link to a page: link(`runs/${id}`, {status}). Escape values with `path`. */
export const link = (page, query) => `#/${withQuery(page, query)}`;
export const go = (page, query) => void (location.hash = link(page, query));
/** Changes the address without showing the page again. */
export const remember = (page, query) => history.replaceState(null, "", link(page, query));
/** Shows the page again, and reads the counts in the shell again. */
export const refresh = () => void dispatchEvent(new Event("refresh"));
export const runLink = (id) => h("a.mono", { href: link(path`runs/${id}`) }, id);

export const header = (title, about, ...actions) =>
  h("header.page-header", h("div", h("h1", title), about && h("p.muted", about)), h("div.row", actions));

export const card = (title, ...children) => h("section.card", title && h("h2", title), children);

/** `action` may be async: the button is busy meanwhile, and a failure is shown. `kind` is primary, danger or quiet. */
export function button(label, action, { kind, symbol, hideLabel, ...attributes } = {}) {
  async function onclick() {
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    try {
      await action(element);
    } catch (error) {
      toast(error.message, "bad");
    } finally {
      element.ariaBusy = null;
    }
  }
  const named = hideLabel ? { "aria-label": label, title: label } : {};
  const element = h("button.button", { type: "button", class: kind, onclick, ...named, ...attributes }, symbol && icon(symbol), !hideLabel && label);
  return element;
}

const TONES = {
  good: "completed delivered started live enabled approved",
  busy: "running sending",
  warn: "waiting halted paused refused missed",
  bad: "failed revoked denied",
};
export const toneOf = (status) => Object.keys(TONES).find((tone) => TONES[tone].split(" ").includes(status)) ?? "plain";
export const badge = (status, tone = toneOf(status)) => h("span.badge", { class: tone }, sentence(status));
export const tag = (text) => h("span.tag", text);

export const notice = (tone, ...children) => h("div.notice", { class: tone, role: tone === "bad" ? "alert" : null }, icon(tone === "good" ? "check" : "alert"), h("div", children));

/** What is shown instead of nothing. It says what to do next. */
export const empty = (symbol, title, advice, ...actions) =>
  h("div.empty", icon(symbol), h("h2", title), h("p.muted", advice), h("div.row", actions));

/** For a page that is about one tenant, while an operator is looking at all. Otherwise null. */
export const needsTenant = (what) =>
  session.tenant === null ? empty("building", "Choose a tenant", `${what} Pick one at the top of the page.`) : null;

export const loading = () => h("div.loading", { role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"));
export const failure = (error, retry) => h("div", { role: "alert" }, empty("alert", "That did not load", error.message, button("Try again", retry)));

/** A part that loads by itself, with loading and error states. It has `reload()`. */
export function lazy(render) {
  const element = h("div", loading());
  let latest;
  element.reload = async () => {
    const mine = (latest = {});
    const content = await render().catch((error) => (error.name === "AbortError" ? null : failure(error, element.reload)));
    if (mine === latest) fill(element, content);
  };
  element.reload();
  return element;
}

/** Each column is [heading, item => cell, class?], where class is "number" or "actions". On a phone, rows become cards. */
export function table(columns, items) {
  const row = (item) => h("tr", columns.map(([heading, cell, kind]) => h("td", { class: kind, "data-label": kind === "actions" ? null : heading }, h("div", cell(item) ?? "–"))));
  const head = columns.map(([heading, , kind]) => h("th", { scope: "col", class: kind }, kind === "actions" ? h("span.unseen", heading) : heading));
  const body = h("tbody", items.map(row));
  const element = h("div.table", h("table", h("thead", h("tr", head)), body));
  element.add = (more) => body.append(...more.map(row));
  return element;
}

/** A table of a list of the API. `fetchPage` takes a cursor. */
export async function pagedTable(columns, fetchPage, ifEmpty) {
  let page = await fetchPage(null);
  if (!page.data.length) return ifEmpty;
  const rows = table(columns, page.data);
  const more = button("Show more", async () => {
    page = await fetchPage(page.next);
    rows.add(page.data);
    more.hidden = !page.next;
  }, { hidden: !page.next });
  return h("div.stack", rows, h("div.row.centre", more));
}

/** Links that look like tabs: each is [label, href, isCurrent]. */
export const tabs = (label, items) =>
  h("nav.tabs", { "aria-label": label }, items.map(([text, href, current]) => h("a", { href, "aria-current": current && "page" }, text)));

/** Pairs of [term, value]. Those without a value are left out. */
export const facts = (pairs) =>
  h("dl.facts", pairs.filter(([, value]) => value != null && value !== false).map(([term, value]) => h("div", h("dt", term), h("dd", value))));

export const code = (value) => h("pre.code", { tabindex: 0 }, asText(value));

export const copyButton = (text, label = "Copy") =>
  button(label, async () => {
    if (!navigator.clipboard) throw new Error("Copying needs HTTPS. Select the text instead.");
    await navigator.clipboard.writeText(text);
    toast("Copied.");
  }, { symbol: "copy" });

export function toast(message, tone = "good") {
  const element = h("div.toast", { class: tone }, icon(tone === "bad" ? "alert" : "check"), message);
  fill(document.querySelector(".toasts"), element);
  setTimeout(() => element.remove(), tone === "bad" ? 8000 : 3000);
}
