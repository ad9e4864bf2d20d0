import { get, session } from "../api.js";
import { h, styles } from "../dom.js";
import { dateTime } from "../format.js";
import { badge, empty, header, pagedTable } from "../ui.js";

await styles("manage");

const ACTORS = { operator: "Python or the CLI", auth: "The app's sign-in" };
const toneOf = (action) => (/removed|revoked|erased|pruned/.test(action) ? "bad" : /created/.test(action) ? "good" : "plain");
// The log names a definition by its kind, which is a plural: "plans.created".
const phrase = (action) => action.replace(/^(agent|team|workflow|plan|tenant)s\./, "$1.").replace(".", " ");
const who = ({ actor, user }) => [ACTORS[actor] ?? (actor === session.me.key ? "Your key" : h("span.mono", actor)), user && ` · ${user}`];

export default async function audit({ signal }) {
  const columns = [
    ["Time", ({ time }) => h("time", { datetime: time }, dateTime(time))],
    ["Action", ({ action }) => badge(phrase(action), toneOf(action))],
    ["Subject", ({ subject }) => (subject ? h("span.mono.manage-name", subject) : null)],
    ...(session.tenant ? [] : [["Tenant", ({ tenant }) => tenant && h("span.manage-name", tenant)]]),
    ["By", who],
  ];
  const nothing = empty("history", "Nothing has changed yet", "Make a key, or change an agent, and it is recorded here.");
  return [
    header("Audit log", "Who changed what, newest first. It holds names, and never content."),
    await pagedTable(columns, (cursor) => get("v1/audit", { tenant: session.tenant, cursor }, signal), nothing),
  ];
}
