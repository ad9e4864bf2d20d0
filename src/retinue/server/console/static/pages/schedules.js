import { get, path, session } from "../api.js";
import { h, styles } from "../dom.js";
import { when } from "../format.js";
import { button, empty, header, link, pagedTable } from "../ui.js";
import { mono, named } from "./integrations/parts.js";
import { actions, state } from "./schedules/actions.js";
import { addSchedule } from "./schedules/add.js";
import { detail } from "./schedules/detail.js";
import { inWords } from "./schedules/timing.js";

await styles("integrations");

export default async function schedules({ params: [id], signal }) {
  if (id) return detail(id, signal);
  const columns = [
    ["Schedule", (each) => named(h("a", { href: link(path`schedules/${each.id}`) }, each.name), each.source === "file" && "In the app's file")],
    session.tenant === null && ["Tenant", (each) => each.tenant],
    ["Target", (each) => each.target],
    ["When", (each) => named(inWords(each.cron) ?? mono(each.cron), each.timezone)],
    ["Next tick", (each) => when(each.nextTick)],
    ["State", state],
    ["Actions", (each) => actions(each, { kind: "quiet" }), "actions"],
  ].filter(Boolean);
  const advice = session.can("run") ? "Add one to run an agent, a team or a workflow at set times." : "Adding one needs a key with the scope run.";
  const fetchPage = (cursor) => get("v1/schedules", { tenant: session.tenant, cursor }, signal);
  const add = session.can("run") && button("Add a schedule", addSchedule, { kind: "primary", symbol: "plus" });
  return [
    header("Schedules", "Runs that start by themselves, at each tick of a cron expression.", add),
    await pagedTable(columns, fetchPage, empty("clock", "No schedules yet", advice)),
  ];
}
