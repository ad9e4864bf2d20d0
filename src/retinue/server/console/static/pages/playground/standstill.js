// Why a run stands still, and the ways to carry it on.

import { get, path, session } from "../../api.js";
import { h } from "../../dom.js";
import { sentence } from "../../format.js";
import { ask, field, input } from "../../forms.js";
import { button, notice } from "../../ui.js";

const isEndUser = () => Boolean(session.me.user) && !session.can("manage");
/** An end user is not told that a run is a copy, and so could not tell that it stands still. */
export const mayReplay = () => !session.me.user;

export function standstill(turn, chat) {
  const { stop, events } = turn.journal;
  const told = (tone, title, texts, ...actions) =>
    notice(tone, h("div.pg-told", h("strong", title), texts.filter(Boolean).map((text) => h("p", text)), h("div.row", actions)));
  const resume = (label) => button(label, () => turn.act("resume"), { symbol: "play" });
  const step = button("Step", () => turn.act("step"), { symbol: "step", kind: "pg-step" });

  if (turn.status === "paused") {
    const last = events.findLast((event) => /^(model|tool)\./.test(event.type));
    const title = !last ? "Paused at the start" : `Paused after ${last.tool ? `the call to ${last.tool}` : `a model call by ${last.agent}`}`;
    return told("busy", title, ["Each step makes one model call or one tool call."], step, resume("Continue"));
  }
  if (turn.status === "pending" && stop?.reason === "queued") return told("plain", "Queued", ["It starts when the run before it has ended."]);
  if (turn.status === "failed") {
    const { input, params, attachments } = events[0];
    const detail = stop.error ?? "The operator can read the details. If it fails again, send them the link to this run.";
    const again = !attachments && button("Try again", () => chat.send({ input, params }));
    return told("bad", `The run failed: ${stop.reason.replaceAll("_", " ")}`, [detail], again);
  }
  if (turn.status !== "halted") return null;
  const title = `Halted: ${stop.reason.replaceAll("_", " ")}`;
  const said = stop.message && stop.message[0].toUpperCase() + stop.message.slice(1);
  if (stop.reason.startsWith("max_")) {
    if (isEndUser()) return told("warn", title, ["It reached a limit. Send a smaller request to go on."]);
    const raise = button("Raise the limit", () => raiseLimit(turn, stop.reason));
    return told("warn", title, [said || "It reached a limit.", "Its work so far is kept."], raise);
  }
  const advice = stop.reason === "kill_switch" ? "Resume it once the kill switch is off." : "Resume it once that is put right.";
  return told("warn", title, [said, advice], resume("Resume"), step);
}

async function raiseLimit(turn, name) {
  const now = (await get(path`v1/runs/${turn.id}`)).limits?.[name];
  const step = ["max_cost", "max_seconds"].includes(name) ? "any" : 1;
  const control = input("limit", { type: "number", required: true, min: 0, step, value: now * 2 || 1 });
  const hint = [now != null && `It is ${now} now.`, !session.isOperator && "It cannot go above what your plan allows."].filter(Boolean).join(" ");
  ask("Raise the limit", field(sentence(name), control, hint), "Resume", ({ limit }) => turn.act("resume", { limits: { [name]: Number(limit) } }));
}
