// Fields, forms and dialogs.

import { parse } from "./api.js";
import { fill, h, newId } from "./dom.js";
import { button, code, copyButton, notice } from "./ui.js";

/** A labelled control. */
export function field(label, control, hint) {
  control.id ||= newId();
  const help = hint && h("small.muted", { id: newId() }, hint);
  if (help) control.setAttribute("aria-describedby", help.id);
  return h("div.field", h("label", { for: control.id }, label), control, help);
}

export const input = (name, attributes) => h("input", { name, autocomplete: "off", ...attributes });
export const textarea = (name, attributes) => h("textarea", { name, rows: 4, ...attributes });
export const checkbox = (name, label, attributes) => h("label.check", h("input", { type: "checkbox", name, ...attributes }), label);
export const group = (legend, ...children) => h("fieldset", h("legend", legend), h("div.row", children));

/** Each option is a value, or [value, label]. */
export const select = (name, options, attributes) =>
  h("select", { name, ...attributes }, options.map((each) => [each].flat()).map(([value, label]) => h("option", { value }, label ?? value)));

export function parseJson(text, what) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`${what} is not valid JSON: ${error.message}`);
  }
}

/** `submit` gets the values by name, and the FormData. What it throws is shown in the form. */
export function form(submit, fields, actions) {
  const problem = h("div.problem");
  async function onsubmit(event) {
    event.preventDefault();
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    fill(problem);
    try {
      const data = new FormData(element, event.submitter);
      await submit(Object.fromEntries(data), data);
    } catch (error) {
      fill(problem, notice("bad", error.message));
    } finally {
      element.ariaBusy = null;
    }
  }
  const element = h("form.stack", { onsubmit }, fields, problem, h("div.row.end", actions));
  return element;
}

const drafts = new Map();

/** What is typed into the form is there again when a form of that key is next drawn, unless it was submitted. */
export function keepDraft(key, element) {
  for (const [name, value] of drafts.get(key) ?? []) if (element.elements[name]) element.elements[name].value = value;
  element.addEventListener("input", ({ target }) => {
    if (target.type !== "checkbox") drafts.set(key, new Map(drafts.get(key)).set(target.name, target.value));
  });
  element.addEventListener("submit", () => drafts.delete(key));
  return element;
}

export const submitButton = (label, kind = "primary", attributes) => h("button.button", { type: "submit", class: kind, ...attributes }, label);

/** A modal dialog. `content` gets the way to close it with a result, which is what this resolves to. */
export function dialog(title, content) {
  return new Promise((resolve) => {
    const id = newId();
    const close = (result) => (resolve(result), element.close());
    const top = h("header", h("h2", { id }, title), button("Close", () => close(), { kind: "quiet", symbol: "close", hideLabel: true }));
    const element = h("dialog", { "aria-labelledby": id, onclose: () => (resolve(), element.remove()) }, top, content(close));
    document.body.append(element);
    element.showModal();
    element.querySelector("input, textarea, select")?.focus();
  });
}

/** A form in a dialog. It resolves to what `submit` returned (or true), or to undefined if it was dismissed. */
export const ask = (title, fields, label, submit, kind) =>
  dialog(title, (close) =>
    form(async (...values) => close((await submit(...values)) ?? true), fields, [button("Cancel", () => close()), submitButton(label, kind)]),
  );

export const confirm = (title, consequence, label, action) => ask(title, h("p", consequence), label, action, "danger");

export const showSecret = (title, secret, ...more) =>
  dialog(title, (close) =>
    h("div.stack", notice("warn", "Copy it now. It is not shown again."), code(secret), more, h("div.row.end", copyButton(secret), button("Done", () => close(), { kind: "primary" }))),
  );
