// What a node has said and done, as blocks of the transcript. A sub-agent's own blocks nest inside its.

import { fill, h, icon } from "../../dom.js";
import { asText, sentence } from "../../format.js";
import { markdown } from "../../markdown.js";
import { code } from "../../ui.js";
import { keyed, mark, stateOf } from "./paint.js";

const GIST = 160;
const gist = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? "")).slice(0, GIST).replace(/[*#`]/g, "");
const pairs = (given) => Object.entries(given ?? {}).map(([name, value]) => `${name}: ${gist(value)}`).join(", ");
const why = ({ error, reason }) => error ?? sentence(reason ?? "failed");

export const output = (value) => (typeof value === "string" ? markdown(value) : code(value));
export const speaker = (name) => h("div.pg-speaker", h("span.pg-avatar", icon("spark")), name);
export const lastReply = (node) => node?.items.findLast((item) => item.kind === "model");

/** Entries for `keyed`, each with the `seq` at which it began. */
export function blocks(node, journal) {
  const entries = [];
  for (const item of node.items) {
    const { started } = item.node ?? item;
    const add = (...entry) => entries.push(Object.assign(entry, { seq: started.seq }));
    const state = stateOf(item.node ?? item, journal);
    if (item.kind === "node") add(item, 0, () => child(item.node, journal), (element) => element.update());
    else if (item.kind === "tool") add(item, state, () => tool(item, state));
    else if (started.type === "node.transferred") add(item, 0, () => aside("fork", `${started.from} handed over to ${started.to}`));
    else if (started.type === "step.skipped") add(item, 0, () => aside("step", `Skipped ${started.name}`));
    else if (item.ended?.retry && item !== lastReply(node)) add(item, "retried", () => aside("history", `Tried again: ${why(item.ended)}`));
    else if (item.kind === "model") {
      if (item.reasoning) add(`thought ${started.seq}`, 0, thought, (element) => fill(element.lastChild, item.reasoning));
      if (item.text || state === "running") add(item, `${state} ${item.text.length}`, () => reply(item, state, !node.parent));
    }
  }
  return entries;
}

const aside = (symbol, text) => h("p.pg-aside", icon(symbol), text);
const summary = (...children) => h("summary", children, icon("chevron"));
const thought = () => h("details.pg-work", summary(icon("book"), h("span.pg-gist", "Reasoning")), h("div.pg-inside.pg-thought"));

const reply = (item, state, isNamed) =>
  h("div.pg-reply", { "data-state": state }, isNamed && speaker(item.started.agent), item.text ? markdown(item.text) : h("p.muted", "Thinking"));

function tool({ started, ended, status }, state) {
  const parts = [
    pairs(started.arguments) && [h("h3", "Arguments"), code(started.arguments)],
    ended?.result !== undefined && [h("h3", "Result"), code(ended.result)],
    status === "failed" && [h("h3", "Failed"), code(why(ended))],
  ].filter(Boolean);
  const nothing = started.arguments ? "No result yet." : "This key is not shown arguments or results.";
  return h("details.pg-work.pg-tool",
    summary(icon("tool"), h("strong.mono", started.tool), h("span.pg-gist", pairs(started.arguments)), mark(state)),
    h("div.pg-inside", parts.length ? parts : h("p.muted", nothing)));
}

/** It is open while it works and folds when it is done, unless the reader has chosen. */
function child(node, journal) {
  const [top, inside] = [h("summary", { onclick: () => (chosen = true) }), h("div.pg-inside")];
  const [paintTop, paintInside] = [keyed(top), keyed(inside)];
  const element = h("details.pg-work", { ontoggle: () => element.update() }, top, inside);
  let chosen = false;
  element.update = () => {
    const { ended, started } = node;
    const state = stateOf(node, journal);
    const brief = gist(started.task || ended?.output);
    const result = ended?.output != null && asText(ended.output) !== lastReply(node)?.text;
    if (!chosen) element.open = state !== "completed";
    paintTop([
      ["icon", 0, () => icon("spark")],
      ["name", 0, () => h("strong", node.name)],
      ["gist", brief, () => h("span.pg-gist", brief)],
      ["mark", state, () => mark(state)],
      ["chevron", 0, () => icon("chevron")],
    ]);
    if (!element.open) return;
    paintInside([
      ...blocks(node, journal),
      result && ["output", 0, () => output(ended.output)],
      state === "failed" && ["error", 0, () => aside("alert", why(ended))],
    ]);
  };
  return element;
}
