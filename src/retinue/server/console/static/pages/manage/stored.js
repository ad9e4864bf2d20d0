// What the pages of plans and tenants share: either is stored, or else comes from the app's own file.

import { path, put } from "../../api.js";
import { h } from "../../dom.js";
import { dialog, field, input } from "../../forms.js";
import { button, code, notice, tag } from "../../ui.js";

export const rowButton = (verb, name, action) => button(verb, action, { kind: "quiet", "aria-label": `${verb} ${name}` });
export const named = (name, detail) => h("div.manage-name", h("strong", name), detail ? h("div.small.muted", detail) : null);
export const nameField = (hint) => field("Name", input("name", { required: true, maxlength: 200 }), hint);
export const source = ({ version }) => h("span.manage-source", tag(version ? `Version ${version}` : "App's file, read-only"));

export const viewButton = ({ name, definition }) =>
  rowButton("View", name, () => void dialog(name, () =>
    h("div.stack", notice("plain", "This is defined in the app's own file. Change it there, and restart."), code(definition))));

/** A PUT replaces, so it names the version that it was made from. */
export async function store(kind, name, definition, current) {
  await put(path`v1/${kind}/${name}`, definition, { ifVersion: current?.version ?? 0 });
}
