// What can be done to a schedule, in the list and on its own page.

import { path, post, remove, session } from "../../api.js";
import { confirm } from "../../forms.js";
import { badge, button, go, refresh, toast } from "../../ui.js";

const REASONS = {
  overlap: "an earlier run is still going",
  backlog_full: "too many ticks were waiting",
  paused: "the schedule was paused",
  quota: "the tenant's quota is used up",
  kill_switch: "a kill switch is on",
  unavailable: "the tenant or its target is not available",
  runs_per_minute: "too many runs started in a minute",
  runs_at_once: "too many runs are going",
  backlog: "too many runs are waiting",
  invalid: "the request no longer fits its target",
  not_ready: "the app is not ready",
};

export const because = (reason) => REASONS[reason] ?? reason;
export const state = ({ paused }) => badge(paused ? "paused" : "enabled");

export function actions({ id, name, paused }, look) {
  const send = (verb) => post(path`v1/schedules/${id}/${verb}`);
  async function runNow() {
    const { outcome, reason } = await send("run");
    if (outcome === "started") toast(`Started a run of ${name}.`);
    else if (outcome === "pending") toast(`The tick waits its turn: ${because(reason ?? "overlap")}.`);
    else toast(`No run started: ${because(reason ?? outcome)}.`, "bad");
    refresh();
  }
  async function toggle() {
    await send(paused ? "resume" : "pause");
    toast(`${paused ? "Resumed" : "Paused"} ${name}.`);
    refresh();
  }
  const mayRun = session.can("run");
  return [mayRun && button("Run now", runNow, { symbol: "play", ...look }), (mayRun || !paused) && button(paused ? "Resume" : "Pause", toggle, look)];
}

export const removeButton = ({ id, name }) =>
  button("Remove", async () => {
    if (!(await confirm(`Remove ${name}?`, "Its history goes with it. Its runs stay.", "Remove", () => remove(path`v1/schedules/${id}`)))) return;
    toast(`Removed ${name}.`);
    go("schedules");
  }, { symbol: "trash" });
