// One schedule: what it runs, its coming ticks and its history.

import { get, path, session } from "../../api.js";
import { h } from "../../dom.js";
import { dateTime, sentence } from "../../format.js";
import { badge, button, card, empty, facts, header, lazy, notice, pagedTable, runLink } from "../../ui.js";
import { back, block, mono, named } from "../integrations/parts.js";
import { actions, because, removeButton, state } from "./actions.js";
import { MISSED, OVERLAP } from "./add.js";
import { inWords, tickList } from "./timing.js";

const HISTORY = [
  ["Tick", (tick) => named(dateTime(tick.time), tick.through ? `Through ${dateTime(tick.through)}` : tick.kind === "manual" && "On request")],
  ["Outcome", (tick) => badge(tick.outcome)],
  ["Why", (tick) => tick.reason && named(sentence(because(tick.reason)), tick.detail)],
  ["Run", (tick) => tick.runId && runLink(tick.runId)],
  ["Run status", (tick) => tick.runStatus && badge(tick.runStatus)],
];

export async function detail(id, signal) {
  const address = path`v1/schedules/${id}`;
  const read = (rest, query) => get(address + rest, { tenant: session.tenant, ...query }, signal);
  const [schedule, coming] = await Promise.all([read(""), read("/preview")]);
  const { name, cron, timezone, source, paused } = schedule;
  const nothing = empty("history", "No ticks yet", "What becomes of each tick appears here, with a link to its run.");
  const history = lazy(() => pagedTable(HISTORY, (cursor) => read("/history", { cursor }), nothing));
  const settings = facts([
    ["State", state(schedule)], ["Target", schedule.target], ["Tenant", session.isOperator && schedule.tenant], ["User", schedule.user],
    ["Cron", mono(cron)], ["If a run is still going", OVERLAP[schedule.overlap]], ["After downtime", MISSED[schedule.missed]],
  ]);
  const given = ["input", "params", "context", "limits"].map((key) => block(sentence(key), schedule[key]));
  return [
    back("schedules", "All schedules"),
    header(name, `${inWords(cron) ?? cron} · ${timezone}`, actions(schedule), source !== "file" && removeButton(schedule)),
    source === "file" && notice("plain", "The app's own file defines this schedule. Change or remove it there. You can pause it here."),
    h("div.int-columns",
      card("What it runs", h("div.stack", settings, given)),
      card(paused ? "Ticks, if it is resumed" : "Coming ticks", tickList(coming.data))),
    h("div.row.spread", h("h2", "History"), button("Refresh", history.reload, { kind: "quiet", symbol: "history" })),
    history,
  ];
}
