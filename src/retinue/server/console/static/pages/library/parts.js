// Small parts that the library's pages share.

import { session } from "../../api.js";
import { h, icon } from "../../dom.js";
import { checkbox, field, group, input } from "../../forms.js";
import { button, tag } from "../../ui.js";
import { KINDS, isEditable } from "./data.js";

export const emblem = (kind) => h("span.lib-emblem", { "data-kind": kind }, icon(KINDS[kind].symbol));
export const pair = (...fields) => h("div.lib-pair", fields);

export const origin = (item) => [
  session.isOperator && item.tenant && tag(`Only ${item.tenant}`),
  tag(isEditable(item) ? `Version ${item.version}` : "App's file"),
];

export const nameField = (attributes) =>
  field("Name", input("name", { required: true, pattern: "[a-z][a-z0-9_\\-]{0,47}", autocapitalize: "none", ...attributes }),
    attributes?.readonly ? "It cannot be changed." : "Lower case, digits, - and _.");

/** What is already chosen is always offered, so that saving never drops it unseen. */
export function ticks(legend, name, options, chosen = [], ifNone = "There are none to choose from.") {
  const boxes = [...new Set([...options, ...chosen])].map((value) => checkbox(name, value, { value, checked: chosen.includes(value) }));
  return group(legend, boxes.length ? boxes : h("small.muted", ifNone));
}

export const section = (title, action, ...children) => h("section.card.stack", h("div.row.spread", h("h2", title), action), children);

/** Each row is {name, label, about, edit, remove}, the last two only if it can be changed. */
export function rows(items, ifEmpty) {
  if (!items.length) return h("p.lib-none.muted", ifEmpty);
  const action = (verb, name, run, symbol) => run && button(`${verb} ${name}`, run, { kind: "quiet", symbol, hideLabel: true });
  return h("ul.lib-rows", items.map(({ name, href, label, about, edit, remove }) =>
    h("li",
      h("div", h("div.row", href ? h("a", { href }, h("strong", name)) : h("strong", name), tag(label)), about && h("small.muted", about)),
      action("Edit", name, edit, "edit"), action("Remove", name, remove, "trash"))));
}
