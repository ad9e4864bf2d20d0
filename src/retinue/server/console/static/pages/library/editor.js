// The YAML editor. The server reads the text, so that it means what it would in a file.

import { get, put } from "../../api.js";
import { fill, h, icon, newId } from "../../dom.js";
import { button, copyButton, notice } from "../../ui.js";
import { announce, checkFresh, isEditable, yamlPath } from "./data.js";

const PAUSE_MS = 350;
/** Unsaved text outlives a visit to another page. Each is {text, version}, the version that it was begun from. */
const drafts = new Map();
addEventListener("beforeunload", (event) => drafts.size && event.preventDefault());

export async function yamlEditor(item, signal) {
  const { tenant, version } = item;
  const { text: stored } = await get(yamlPath(item), { tenant, version }, signal);
  const [key, editable] = [JSON.stringify([tenant, item.kind, item.name]), isEditable(item)];
  const gutter = h("div.lib-gutter", { "aria-hidden": "true" });
  const status = h("div.lib-status", { id: newId(), "aria-live": "polite" });
  const area = h("textarea", {
    "aria-label": "YAML", "aria-describedby": status.id, wrap: "off", spellcheck: "false", autocapitalize: "none",
    readonly: !editable, value: drafts.get(key)?.text ?? stored, oninput, onkeydown,
  });
  let timer;

  function number(marked) {
    const count = area.value.split("\n").length;
    area.rows = Math.max(count + 1, 12);
    const wrong = marked && Math.min(marked, count);
    gutter.textContent = Array.from({ length: count }, (_, index) => index + 1).join("\n");
    if (wrong) gutter.append(h("mark.lib-wrong", { style: { "--line-number": wrong } }, wrong));
    area.ariaInvalid = String(Boolean(wrong));
  }

  function goTo(line) {
    const start = area.value.split("\n").slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, 0);
    area.focus();
    area.setSelectionRange(start, start);
  }

  function report({ mistake, change }) {
    number(mistake?.line);
    if (mistake) {
      const where = mistake.line && h("button.lib-jump", { type: "button", onclick: () => goTo(mistake.line) }, `Line ${mistake.line}`);
      fill(status, h("span.bad", icon("alert"), h("span", where, where && ": ", mistake.message)));
    } else if (change.action === "unchanged") fill(status, h("span.plain", "No changes. It is checked as you type."));
    else fill(status, h("span.good", icon("check"), "No mistakes. Not saved yet."));
  }

  async function check() {
    const text = area.value;
    const outcome = await put(yamlPath(item), { text }, { tenant, dryRun: true }).catch(({ message }) => ({ mistake: { message } }));
    if (text === area.value) report(outcome);
  }

  function oninput() {
    if (area.value === stored) drafts.delete(key);
    else drafts.set(key, { version, ...drafts.get(key), text: area.value });
    number();
    fill(status, h("span.plain", "Checking…"));
    clearTimeout(timer);
    timer = setTimeout(check, PAUSE_MS);
  }

  // Tab is left to move the focus, so that the editor is no trap for the keyboard.
  function onkeydown(event) {
    if (!editable || event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    saveButton.click();
  }

  const saveButton = button("Save", async () => {
    clearTimeout(timer);
    await checkFresh(item);
    const outcome = await put(yamlPath(item), { text: area.value }, { tenant });
    if (outcome.mistake) return report(outcome), outcome.mistake.line && goTo(outcome.mistake.line);
    drafts.delete(key);
    announce(outcome.change);
  }, { kind: "primary" });
  const discard = button("Discard changes", () => ((area.value = stored), oninput()));

  signal.addEventListener("abort", () => clearTimeout(timer));
  if (drafts.has(key)) oninput();
  else if (editable) report({ change: { action: "unchanged" } });
  else number(), fill(status, h("span.plain", "Read-only."));
  const begun = drafts.get(key)?.version ?? version;
  return [
    begun !== version && notice("warn", `This text was begun from version ${begun}. Saving it replaces version ${version}.`),
    h("section.card.lib-editor", h("div.lib-text", gutter, area),
      h("footer", status, h("div.row", editable ? [discard, saveButton] : copyButton(stored)))),
  ];
}
