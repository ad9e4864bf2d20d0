import { get, path, post, remove, session } from "../api.js";
import { h, newId, styles } from "../dom.js";
import { when } from "../format.js";
import { ask, confirm, field, input, submitButton, textarea } from "../forms.js";
import { badge, button, empty, header, lazy, needsTenant, remember, toast } from "../ui.js";
import { filled, pair, tags } from "./integrations/parts.js";

await styles("integrations");

const ABOUT = "What agents know between runs: short notes, and knowledge indexed from files.";
const MOST_FOUND = 25;

export default async function memory({ query, signal }) {
  const choose = needsTenant("Each tenant has a memory of its own.");
  if (choose) return [header("Memory", ABOUT), choose];
  const { tenant } = session;
  let asked = { q: query.q, agent: query.agent, user: query.user };
  // Only suggestions: an entry may be for an agent that is not a target, or that is gone.
  const targets = await get("v1/targets", { tenant }, signal).then(({ data }) => data, () => []);
  const agents = h("datalist", { id: newId() }, targets.filter(({ kind }) => kind === "agent").map(({ name }) => h("option", name)));

  function apply(values) {
    remember("memory", (asked = filled(values)));
    return results.reload();
  }
  function clear() {
    for (const each of search.querySelectorAll("input")) each.value = "";
    return apply({});
  }
  const onsubmit = (event) => (event.preventDefault(), apply(Object.fromEntries(new FormData(search))));
  const search = h("form.int-search", { role: "search", onsubmit },
    field("Search", input("q", { type: "search", value: asked.q, placeholder: "Ask as an agent would" })),
    field("Agent", input("agent", { value: asked.agent, placeholder: "Any", list: agents.id })),
    field("User", input("user", { value: asked.user, placeholder: "Any" })),
    submitButton("Find", null), agents);

  async function add() {
    if (!(await askForNote(asked, agents.id))) return;
    toast("The note is stored.");
    await clear(); // Or a search could hide it.
  }
  const addButton = button("Add a note", add, { kind: "primary", symbol: "plus" });

  const results = lazy(async () => {
    const { q, agent, user } = asked;
    const fetchPage = (cursor) => get("v1/memory", { tenant, agent, user, cursor }, signal);
    let page = await (q ? post("v1/memory/search", { tenant, agent, user, query: q, limit: MOST_FOUND }) : fetchPage());
    const showAll = button("Show everything", () => (search.elements.q.focus(), clear()));
    if (!page.data.length) {
      if (q) return empty("search", "Nothing would be recalled", "To search an agent's or a user's own notes too, name them above.", showAll);
      if (agent || user) return empty("search", "No entry matches", "Check the names, or look at the whole memory.", showAll);
      const advice = ["Add a note, give an agent ", h("code", "memory: true"), ", or index files with ", h("code", "retinue memory index"), "."];
      return empty("book", "Nothing is remembered yet", advice);
    }
    const rows = () => page.data.map((entry) => row(entry, results.reload));
    const list = h("ul.int-list.card", rows());
    const next = button("Show more", async () => {
      page = await fetchPage(page.next);
      list.append(...rows());
      next.hidden = !page.next;
    }, { hidden: !page.next });
    const whose = `${agent ?? "every agent"} would recall for ${user ?? "every user"}`;
    const caption = h("div.row.spread", h("p.muted", q ? `What ${whose}, best first.` : "Newest first."), (q || agent || user) && showAll);
    return h("div.stack", caption, list, h("div.row.centre", next));
  });
  return [header("Memory", ABOUT, addButton), search, results];
}

function row(entry, changed) {
  const { id, content, kind, source, created, score } = entry;
  const scope = ["agent", "user", "conversation"].filter((key) => entry[key]).map((key) => `${key}: ${entry[key]}`);
  async function forget() {
    const returns = kind === "knowledge" ? " It returns when its file is next indexed." : "";
    const start = content.length > 120 ? `${content.slice(0, 120)}…` : content;
    const action = () => remove(path`v1/memory/${id}`, { tenant: session.tenant });
    if (!(await confirm("Delete this entry?", `No agent will recall “${start}” again.${returns}`, "Delete", action))) return;
    toast("The entry is deleted.");
    await changed();
  }
  const about = h("div.row.small.muted",
    score != null && badge(`score ${score.toFixed(2)}`, "good"),
    tags([kind, ...(scope.length ? scope : ["whole workspace"])]), source && h("span", `From ${source}`), when(created));
  const deletion = button("Delete entry", forget, { kind: "quiet", symbol: "trash", hideLabel: true });
  return h("li", h("div.stack", h("p.int-text", content), about), deletion);
}

function askForNote({ agent, user }, list) {
  const fields = [
    field("Note", textarea("content", { required: true, maxlength: 4000 }), "One short fact is recalled best."),
    pair(
      field("Agent", input("agent", { value: agent, list }), "Blank for every agent."),
      field("User", input("user", { value: user }), "Blank for every user.")),
    field("Source", input("source", { maxlength: 1000 }), "Optional: where this comes from."),
  ];
  return ask("Add a note", fields, "Add", (values) => post("v1/memory", { tenant: session.tenant, ...filled(values) }));
}
