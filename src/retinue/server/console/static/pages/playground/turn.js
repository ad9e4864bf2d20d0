// One run in the transcript: what was asked, the work, the answer, and how it stands.

import { path } from "../../api.js";
import { approvalCard } from "../../approval.js";
import { h, icon } from "../../dom.js";
import { asText, duration, money, plural, sentence } from "../../format.js";
import { badge, button, link, notice, tag } from "../../ui.js";
import { keyed } from "./paint.js";
import { mayReplay, standstill } from "./standstill.js";
import { blocks, lastReply, output, speaker } from "./work.js";

export function turnView(turn, chat, inspect) {
  const element = h("section.pg-turn");
  const paint = keyed(element);
  let painted;
  element.update = () => {
    if (painted !== turn.version) paint(entries(turn, chat, inspect));
    painted = turn.version;
  };
  return element;
}

function entries(turn, chat, inspect) {
  const { journal, status } = turn;
  const { root, stop, events } = journal;
  const steers = events.filter((event) => event.type === "run.steered");
  const steering = steers.map((event) => Object.assign([event, 0, () => asked(event, turn.id)], { seq: event.seq }));
  const answer = status === "completed" && stop.output != null && asText(stop.output) !== lastReply(root)?.text;
  const spent = spending(events);
  return [
    events[0] && ["asked", 0, () => asked(events[0], turn.id)],
    ...[...(root ? blocks(root, journal) : []), ...steering].sort((a, b) => a.seq - b.seq),
    answer && ["answer", 0, () => h("div.pg-reply", speaker(stop.agent ?? chat.target.name), output(stop.output))],
    ...[...journal.approvals].map(([id, event]) => [id, 0, () => approvalCard(event)]),
    ["standstill", `${status} ${stop?.seq}`, () => standstill(turn, chat) ?? h("div", { hidden: true })],
    turn.error && ["error", 0, () => notice("bad", `This run can no longer be read. ${turn.error.message}`)],
    ["footer", `${status} ${spent}`, () => footer(turn, chat, spent, inspect)],
  ];
}

function asked({ type, input, params, attachments = [] }, runId) {
  const given = Object.entries(params ?? {}).map(([name, value]) => h("div", h("dt", sentence(name)), h("dd", asText(value))));
  const said = !repeats(input, params) && input;
  const file = ({ hash, name, mediaType, url }) =>
    !url && mediaType.startsWith("image/") ? h("img", { src: path`v1/runs/${runId}/attachments/${hash}`, alt: name }) : tag(name);
  return h("div.pg-asked",
    type === "run.steered" && h("small", "Steered"),
    attachments.length > 0 && h("div.row", attachments.map(file)),
    given.length > 0 && h("dl.facts", given),
    (said || !(given.length || attachments.length)) && h("p", said || "Run"));
}

/** A workflow that is given no input takes its params for one. */
function repeats(input, params) {
  try {
    return JSON.stringify(JSON.parse(input)) === JSON.stringify(params);
  } catch {
    return false;
  }
}

/** Nothing for an end user, who is not shown usage; and no cost unless every model has a price. */
function spending(events) {
  const calls = events.filter((event) => event.usage && ["model.completed", "model.failed"].includes(event.type));
  const total = events.at(-1)?.type === "run.completed" && events.at(-1).usage ? [events.at(-1)] : calls;
  if (!total.length) return [];
  const sum = (of) => total.reduce((sofar, event) => sofar + of(event), 0);
  const tokens = sum(({ usage }) => (usage.inputTokens ?? 0) + (usage.outputTokens ?? 0));
  const priced = total.every((event) => event.cost != null || event.type === "model.failed");
  return [plural(tokens, "token"), priced ? money(sum((event) => Number(event.cost ?? 0))) : "No price set"];
}

function footer(turn, chat, spent, inspect) {
  const { events, hasEnded, stop } = turn.journal;
  const took = hasEnded && Date.parse(stop.time) - Date.parse(events[0].time);
  return h("footer.pg-footer",
    badge(turn.status), spent.map((text) => h("span", text)), took > 0 && h("span", duration(took)),
    h("div.pg-more",
      button("Show its activity", () => inspect(turn), { kind: "quiet", symbol: "graph", hideLabel: true }),
      hasEnded && mayReplay() && button("Run it again, step by step", () => chat.replay(turn), { kind: "quiet", symbol: "step", hideLabel: true }),
      h("a", { href: link(path`runs/${turn.id}`) }, h("span", "Open run"), icon("chevron"))));
}
