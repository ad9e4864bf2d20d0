// All that is known of one row of the waterfall.

import { get, path, session } from "../../api.js";
import { fill, h, icon } from "../../dom.js";
import { asText, duration, money, number, plural } from "../../format.js";
import { markdown } from "../../markdown.js";
import { badge, button, code, facts, lazy, notice, tag } from "../../ui.js";
import { fork } from "./actions.js";
import { labelOf } from "./trace.js";

const part = (title, content) => content && h("section.run-part", h("h3", title), content);
const data = (value) => value !== undefined && code(value);
const callOf = (call) => code(`${call.name}(${asText(call.arguments)})`);
const problem = (event) =>
  event?.reason && notice("bad", h("strong", event.reason), event.error && `: ${event.error}`, event.retry && " It was tried again.");

/** A model's words as Markdown, and data as JSON. */
export const words = (value) => value != null && value !== "" && (typeof value === "string" ? markdown(value) : code(value));

export function attachments(runId, items) {
  const download = ({ hash, name }) => h("a.button", { href: path`v1/runs/${runId}/attachments/${hash}`, download: name }, icon("clip"), name);
  return items?.length > 0 && h("div.row", items.map((item) => (item.url ? tag(item.name) : download(item))));
}

export function detailsPane(runId, trace, signal) {
  const [top, body, sent] = [h("div.row.spread"), h("div.stack"), h("div")];
  const element = h("section.card.stack.run-details", { "aria-label": "Details", tabindex: 0 }, top, body, sent);
  let row, drawn;

  element.show = (selected) => {
    if (selected.subject === row?.subject) return;
    [row, drawn, element.scrollTop] = [selected, null, 0];
    const { kind, started } = row.subject;
    const [symbol, name] = labelOf(row.subject);
    const forkHere = () => fork(runId, started);
    fill(top, h("h2", icon(symbol), " ", name), session.can("run") && button("Fork from here", forkHere, { kind: "quiet", symbol: "fork" }));
    sent.hidden = !(kind === "model" && session.isOperator);
    fill(sent, !sent.hidden && lazy(() => prompt(runId, started.seq, signal)));
    element.update();
  };
  // Only when it has changed, so that a live run does not take away a selection of text.
  element.update = () => {
    if (!row) return;
    const { subject } = row;
    const status = trace.statusOf(subject);
    const now = [status, subject.text?.length, subject.reasoning?.length, trace.spentBy(subject).calls, trace.approvals.size].join();
    if (now === drawn) return;
    drawn = now;
    const [from, to] = trace.span(subject);
    const common = [["Status", badge(status)], ["Time", Boolean(subject.ended) && duration(to - from)]];
    fill(body, KINDS[subject.kind ?? "node"](subject, common, trace, runId));
  };
  return element;
}

const KINDS = {
  node(node, common, trace) {
    const [{ calls, tokens, cost }, { started, ended }] = [trace.spentBy(node), node];
    const spent = tokens ? [["Tokens", number(tokens)], ["Cost", money(cost)]] : [];
    return [
      facts([...common, ["Agent", node.agent !== node.name && node.agent], ["Model calls", number(calls)], ...spent]),
      problem(ended),
      started.sealed && h("p.muted.small", "It is under a guard, so only the operator sees its words."),
      part("Task", started.task && code(started.task)),
      part("Answer", words(ended?.output)),
    ];
  },
  model({ started, ended, text, reasoning }, common) {
    const usage = ended?.usage;
    const count = (key) => usage?.[key] != null && `${usage.estimated ? "~" : ""}${number(usage[key])}`;
    return [
      facts([...common, ["Agent", started.agent], ["Tokens in", count("inputTokens")], ["Cached", count("cacheReadTokens")],
        ["Tokens out", count("outputTokens")], ["Reasoning", count("reasoningTokens")], ["Cost", usage && money(ended.cost)]]),
      problem(ended),
      part("Reasoning", reasoning && code(reasoning)),
      part("Reply", words(ended?.output ?? text)),
      part("Summary of the thread", words(ended?.summary)),
      part("Calls", ended?.calls?.map(callOf)),
    ];
  },
  tool: ({ started, ended }, common, _, runId) => [
    facts(common),
    problem(ended),
    part("Arguments", data(started.arguments)),
    part("Result", data(ended?.result)),
    attachments(runId, ended?.attachments),
  ],
  note({ started }, _, trace) {
    const { approvalId } = started;
    const decided = approvalId && trace.events.find((each) => each.type === "approval.decided" && each.approvalId === approvalId);
    const outcome = decided ? (decided.approved ? "approved" : "denied") : trace.approvals.has(approvalId) ? "waiting" : "undecided";
    return [
      approvalId && facts([["Decision", badge(outcome)], ["By", decided?.by || null], ["Note", decided?.note]]),
      !approvalId && problem(started),
      part("Arguments", data(started.arguments)),
      part("As edited", data(decided?.arguments)),
      part("Answer", data(decided?.answer)),
      part("Text", data(started.brief ?? started.text)),
      part("Entries", started.entries?.map((entry) => code(entry.content))),
    ];
  },
};

async function prompt(runId, seq, signal) {
  const { instructions, messages, tools, maxOutputTokens } = await get(path`console/runs/${runId}/prompt`, { seq }, signal);
  const turn = (role, ...content) => h("div.run-turn", h("small.muted", role), content);
  const message = ({ role, agent, note, error, text, calls, attachments: files }) =>
    turn(note ? "Note from Retinue" : { user: "User", assistant: `Assistant · ${agent}`, tool: error ? "Tool error" : "Tool result" }[role],
      text && code(text), calls?.map(callOf), files && h("div", files.map((file) => tag(file.name))));
  return part("Prompt, as sent", [
    turn("Instructions", code(instructions || "None")),
    messages.map(message),
    tools.length > 0 && h("details", h("summary", `${plural(tools.length, "tool")} offered`), code(tools)),
    h("p.muted.small", `Rebuilt from the journal. The reply could take up to ${plural(maxOutputTokens, "token")}.`),
  ]);
}
