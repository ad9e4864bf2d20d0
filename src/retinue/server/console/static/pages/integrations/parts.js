// What the pages for memory, schedules, connectors and MCP servers share.

import { get, session } from "../../api.js";
import { fill, h, icon } from "../../dom.js";
import { field, input, parseJson, select, textarea } from "../../forms.js";
import { code, link, tag } from "../../ui.js";

export const back = (page, label) => h("a.int-back", { href: link(page) }, icon("chevron"), label);
export const named = (name, detail) => h("div.int-named", h("span", name), detail && h("small.muted", detail));
export const pair = (...fields) => h("div.int-pair", fields);
export const more = (label, ...fields) => h("details.int-more", h("summary", label), h("div.stack", fields));
export const tags = (texts) => (texts?.length ? h("span.int-tags", texts.map(tag)) : null);
export const mono = (text) => (text ? h("span.mono.int-text", text) : null);
export const jsonInput = (name, placeholder) => textarea(name, { class: "mono", rows: 2, placeholder, spellcheck: "false" });

/** A titled block of text or data, unless there is none. */
export const block = (title, value) => (value && Object.keys(value).length ? h("div.field", h("h3", title), code(value)) : null);

export const nameField = (placeholder, attributes) =>
  field("Name", input("name", { required: true, maxlength: 48, autocapitalize: "none", placeholder, ...attributes }), "Use a-z, 0-9, _ and -.");

/** Leaves out what was left blank, so that the server's defaults hold, and parses the fields named in `json`. */
export function filled(values, json = {}) {
  const given = Object.entries(values).filter(([, value]) => value.trim());
  return Object.fromEntries(given.map(([name, value]) => [name, json[name] ? parseJson(value, json[name]) : value]));
}

/** What to run. An operator who is looking at all tenants also says for which, and the choices follow. */
export async function targetFields({ onlyPublic }) {
  const target = select("target", [], { required: true });
  let latest;
  async function offer(tenant) {
    latest = tenant;
    const { data } = await get("v1/targets", { tenant });
    const choices = data.filter((each) => each.public || !onlyPublic).map(({ name, kind }) => h("option", { value: name }, `${name} (${kind})`));
    if (tenant === latest) fill(target, choices.length ? choices : h("option", { value: "" }, "Nothing can be run"));
  }
  const onchange = () => offer(tenant.value).catch((error) => fill(target, h("option", { value: "" }, error.message)));
  const tenant = session.tenant === null ? select("tenant", session.tenants, { required: true, onchange }) : null;
  await offer(session.tenant ?? tenant.value);
  return [tenant && field("For tenant", tenant), field("Target", target)];
}
