// What can be done to a run.

import { get, path, post, session } from "../../api.js";
import { h } from "../../dom.js";
import { number } from "../../format.js";
import { ask, field, input, textarea } from "../../forms.js";
import { go, toast } from "../../ui.js";

// A run's own limits do not list these.
const NODE_DEFAULTS = { max_iterations: 25, max_output_tokens: 4096 };
const FRACTIONAL = ["max_cost", "max_seconds"];

export const isLimit = (reason) => reason?.startsWith("max_");

export const cancel = (runId) =>
  ask("Cancel this run?", h("p", "Its open calls are stopped, and it cannot be resumed. You can still fork it."), "Cancel the run",
    () => post(path`v1/runs/${runId}/cancel`), "danger");

/** `reason` is why it stopped. If that is a limit, a higher one is asked for. */
export async function resume(runId, reason) {
  const send = async (limits) => (await post(path`v1/runs/${runId}/resume`, { limits }), toast("Resumed."));
  if (!isLimit(reason)) return send({});
  const now = (await get(path`v1/runs/${runId}`)).limits?.[reason] ?? NODE_DEFAULTS[reason];
  const hint = [now != null && `It is ${number(now)} now.`, !session.isOperator && "Only the operator can go beyond the usual limit."];
  const step = FRACTIONAL.includes(reason) ? "any" : 1;
  const limit = input("limit", { type: "number", required: true, min: 0, step, value: now == null ? null : now * 2 || 1 });
  const fields = [h("p", "The run carries on from where it halted, and repeats nothing."), field(reason, limit, hint.filter(Boolean).join(" "))];
  return ask("Resume under a higher limit", fields, "Resume", (given) => send({ [reason]: Number(given.limit) }));
}

export async function fork(runId, { seq, type }) {
  const fields = [
    h("p", `A new run keeps everything up to event ${seq}, `, h("code", type), ", and goes on from there. Tools that it calls run for real."),
    field("Message", textarea("message", { rows: 3 }), "Optional. Before the first reply it replaces the input; later it is a further message."),
    field("Model", input("model", { placeholder: "provider:model" }), "Optional. Every agent of the fork uses it."),
  ];
  const made = await ask("Fork this run", fields, "Fork", ({ message, model }) =>
    post(path`v1/runs/${runId}/fork`, { at: seq, message: message.trim() || null, model: model.trim() || null }));
  if (made) go(path`runs/${made.id}`);
}
