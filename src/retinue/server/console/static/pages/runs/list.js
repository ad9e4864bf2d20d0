// The list of runs, with its filters. They are kept in the address, so that a view can be shared.

import { get, path, session } from "../../api.js";
import { h, icon } from "../../dom.js";
import { money, number, sentence, when } from "../../format.js";
import { input, select } from "../../forms.js";
import { badge, button, empty, header, lazy, link, pagedTable, remember } from "../../ui.js";

const STATUSES = ["running", "waiting", "halted", "pending", "completed", "failed", "cancelled"];
const FILTERS = ["search", "status", "target", "user", "conversation"];
const REACH =
  "Search looks through the newest 10,000 runs that pass the filters, and the start of each input. A whole id is found at any age.";
const TYPING_MS = 300;

export function runList(query, signal) {
  const chosen = () => Object.fromEntries([...new FormData(filters)].map(([name, value]) => [name, value.trim()]));
  const isFiltered = () => Object.values(chosen()).some(Boolean);
  let timer;
  function apply() {
    clearTimeout(timer);
    if (signal.aborted) return;
    remember("runs", chosen());
    clear.hidden = !isFiltered();
    results.reload();
  }
  function reset() {
    for (const name of FILTERS) filters.elements[name].value = "";
    filters.elements.search.focus();
    apply();
  }
  const box = (name, placeholder, more) =>
    input(name, { "aria-label": sentence(name), placeholder, value: query[name], maxlength: 200, ...more });
  const statuses = [["", "Any status"], ...STATUSES.map((each) => [each, sentence(each)])];
  const clear = button("Clear", reset, { kind: "quiet", hidden: !FILTERS.some((name) => query[name]) });
  const oninput = ({ target }) => (clearTimeout(timer), (timer = setTimeout(apply, target.name === "status" ? 0 : TYPING_MS)));
  const onkeydown = ({ key, target }) => key === "Enter" && target.name && apply();
  const filters = h("form.runs-filters", { role: "search", oninput, onkeydown },
    h("div.runs-search", icon("search"), box("search", "Search input, id, target, user…", { type: "search" })),
    select("status", statuses, { "aria-label": "Status", value: STATUSES.includes(query.status) ? query.status : "" }),
    box("target", "Target"), box("user", "User"), box("conversation", "Conversation"), clear);

  const start = () => session.can("run") && h("a.button.primary", { href: link("playground") }, icon("play"), "New run");
  const results = lazy(async () => {
    const asked = { ...chosen(), tenant: session.tenant };
    const advice = asked.search ? REACH : "A target, user or conversation has to be given whole. Search finds a part of one.";
    const nothing = isFiltered()
      ? empty("search", "No run matches", advice, button("Clear the filters", reset))
      : empty("list", "No runs yet", "Every run appears here, from the playground, the API or a schedule.", start());
    const rows = await pagedTable(columns(), (cursor) => get("v1/runs", { ...asked, cursor }, signal), nothing);
    return h("div.stack.runs-list", rows, asked.search && rows !== nothing && h("p.muted.small", REACH));
  });
  const again = button("Refresh", () => results.reload(), { symbol: "history" });
  return [header("Runs", "Newest first. Open one to see every agent, model call and tool in it.", again, start()), filters, results];
}

function columns() {
  const title = (run) => [
    h("a.runs-excerpt", { href: link(path`runs/${run.id}`), title: run.excerpt }, run.excerpt || "No input"),
    h("small.muted.mono", run.id),
  ];
  const cause = (run) => ["halted", "failed"].includes(run.status) && run.reason && h("small.muted.runs-cause", run.reason);
  const by = (name) => (run) => run[name] && h("span.runs-name", { title: run[name] }, run[name]);
  return [
    ["Input", title],
    ["Status", (run) => [badge(run.status), cause(run)]],
    ["Target", by("target")],
    session.tenant === null && ["Tenant", by("tenant")],
    ["User", by("user")],
    ["Tokens", (run) => number(run.tokens), "number"],
    ["Cost", (run) => money(run.cost), "number"],
    ["Started", (run) => when(run.created), "number"],
  ].filter(Boolean);
}
