// A run's journal as it is stored, with a way to fork at each event.

import { session } from "../../api.js";
import { fill, h } from "../../dom.js";
import { asText, dateTime, duration } from "../../format.js";
import { dialog } from "../../forms.js";
import { button, code, copyButton, table } from "../../ui.js";
import { fork } from "./actions.js";

const PAGE = 100;
const GIST = ["error", "message", "input", "task", "text", "result", "arguments", "output", "reason", "model"];

function gist(event) {
  if (event.calls && !event.text) return `Calls ${event.calls.map((call) => call.name).join(", ")}`;
  const value = GIST.map((key) => event[key]).find((each) => each != null && each !== "");
  return [event.tool, value != null && asText(value).slice(0, 200)].filter(Boolean).join(": ");
}

const inspect = (event) =>
  dialog(`Event ${event.seq}`, () => h("div.stack", code(event), h("div.row.end", copyButton(asText(event)))));

export function eventList(runId, trace) {
  const began = Date.parse(trace.events[0].time);
  const actions = (event) => [
    button("JSON", () => inspect(event), { kind: "quiet", "aria-label": `JSON of event ${event.seq}` }),
    session.can("run") &&
      button("Fork", () => fork(runId, event), { kind: "quiet", symbol: "fork", "aria-label": `Fork at event ${event.seq}` }),
  ];
  const rows = table([
    ["Event", (event) => [h("span.muted.run-seq", event.seq), h("span.mono", event.type)]],
    ["Node", (event) => trace.nodes.get(event.nodeId)?.name],
    ["Content", (event) => h("span.run-gist", gist(event) || "–")],
    ["After", (event) => h("time", { title: dateTime(event.time) }, duration(Math.max(0, Date.parse(event.time) - began))), "number"],
    ["Actions", actions, "actions"],
  ], []);
  let [shown, most] = [0, PAGE];
  const more = button("Show more", () => ((most *= 2), update()));
  const count = h("span.muted.small");
  function update() {
    const fresh = trace.events.slice(shown, most);
    rows.add(fresh);
    shown += fresh.length;
    more.hidden = count.hidden = shown === trace.events.length;
    fill(count, `${shown} of ${trace.events.length}`);
  }
  return Object.assign(h("div.stack.run-events", rows, h("div.row.centre", count, more)), { update });
}
