// Where a message is written: its text, its params and its attachments.

import { fill, h, icon } from "../../dom.js";
import { button, notice, toast } from "../../ui.js";
import { paramsForm } from "./params.js";

const TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"];
const MOST_BYTES = 20e6; // In base64, that is just within what a request may be.

/** The element has `update()`, for when the runs have changed. */
export function composer(chat, onSent) {
  const { target } = chat;
  const params = paramsForm(target.params);
  const [problem, tray] = [h("div.problem"), h("div.row")];
  const complain = (message) => fill(problem, notice("bad", message));
  let files = [];

  async function attach(chosen) {
    fill(problem);
    for (const file of [...chosen]) {
      const { name, type, size } = file;
      if (!TYPES.includes(type)) complain(`${name} cannot be attached. Choose a PNG, JPEG, GIF, WebP or PDF.`);
      else if (files.reduce((sum, each) => sum + each.size, size) > MOST_BYTES) complain(`With ${name}, the attachments would be over 20 MB.`);
      else await dataUrl(file).then((url) => setFiles([...files, { name, type, size, url }]), () => complain(`${name} could not be read.`));
    }
  }
  function setFiles(next) {
    const drop = (file) => (setFiles(files.filter((each) => each !== file)), text.focus());
    const chip = (file) =>
      h("div.pg-file", file.type.startsWith("image/") ? h("img", { src: file.url, alt: "" }) : icon("clip"), h("span", file.name),
        button(`Remove ${file.name}`, () => drop(file), { kind: "quiet", symbol: "close", hideLabel: true }));
    fill(tray, (files = next).map(chip));
  }

  async function onsubmit(event) {
    event.preventDefault();
    const typed = text.value;
    if (element.ariaBusy === "true") return;
    if (!typed.trim() && !files.length && target.kind !== "workflow") return text.focus();
    element.ariaBusy = "true";
    fill(problem);
    try {
      const attachments = files.map(({ name, url }) => ({ name, data: url.slice(url.indexOf(",") + 1) }));
      if (await chat.send({ input: typed.trim(), params: params?.read(), attachments })) toast("The agent reads that before its next reply.");
      if (text.value.startsWith(typed)) text.value = text.value.slice(typed.length); // What was typed meanwhile stays.
      setFiles([]);
      onSent();
    } catch (error) {
      complain(error.message);
    } finally {
      element.ariaBusy = null;
    }
  }
  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    element.requestSubmit();
  }
  function take(event, given) {
    if (!given.length) return;
    event.preventDefault();
    attach(given);
  }

  const onpaste = (event) => take(event, event.clipboardData.files);
  const text = h("textarea", { rows: 1, "aria-label": "Message", autofocus: !params, onkeydown, onpaste });
  const onchange = () => (attach(chooser.files), (chooser.value = ""));
  const chooser = h("input", { type: "file", hidden: true, multiple: true, accept: TYPES.join(","), onchange });
  const stop = button("Stop", async () => (await Promise.all(chat.open.map((turn) => turn.act("cancel"))), text.focus()), { symbol: "stop" });
  const verb = h("span");
  const ondrop = (event) => take(event, event.dataTransfer.files);
  const element = h("form.pg-composer", { onsubmit, ondrop, ondragover: (event) => event.preventDefault() }, problem, params,
    h("div.pg-box", tray, text,
      h("div.row", chooser, button("Attach an image or a PDF", () => chooser.click(), { kind: "quiet", symbol: "clip", hideLabel: true }),
        h("small.muted.pg-keys", "Enter to send, Shift+Enter for a new line"),
        stop, h("button.button.primary", { type: "submit" }, icon("play"), verb))));

  element.update = () => {
    const steers = target.kind === "agent" && chat.open.some((turn) => !turn.isLoose && turn.status !== "halted");
    const [label, idle] = [steers ? "Steer" : "Run", target.kind === "workflow" ? "Input, if the workflow takes one" : `Message ${target.name}`];
    stop.hidden = !chat.open.length;
    text.placeholder = steers ? "Steer it while it works" : idle;
    if (verb.textContent !== label) verb.textContent = label;
  };
  element.update();
  return element;
}

const dataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsDataURL(file);
  });
