// The list of agents, teams and workflows.

import { session } from "../../api.js";
import { fill, h } from "../../dom.js";
import { input } from "../../forms.js";
import { plural } from "../../format.js";
import { button, empty, header, link, remember, tabs } from "../../ui.js";
import { newItem } from "./create.js";
import { KINDS, itemLink } from "./data.js";
import { emblem, origin } from "./parts.js";

function size({ kind, definition: { members = {}, nodes = {}, tools = [], delegates = [], model, a2a } }) {
  if (kind === "teams") return plural(Object.keys(members).length, "member");
  if (kind === "workflows") return plural(Object.keys(nodes).length, "step");
  const parts = [model, tools.length && plural(tools.length, "tool"), delegates.length && plural(delegates.length, "delegate")];
  return a2a ? "Remote" : parts.filter(Boolean).join(" · ") || "Default model";
}

function tile(item) {
  const { title, description, instructions } = item.definition;
  return h("a.card.lib-tile", { href: itemLink(item) },
    h("div.lib-named", emblem(item.kind), h("div", h("strong", title || item.name), title && h("small.muted.mono", item.name))),
    h("p.muted", description || instructions || "No description."),
    h("div.row.spread", h("small.muted", size(item)), h("span", origin(item))));
}

export function listPage(everything, wanted, query) {
  const kinds = session.isOperator ? Object.keys(KINDS) : ["agents"];
  const chosen = kinds.includes(wanted) ? wanted : null;
  const ofKind = (kind, items = everything) => items.filter((item) => item.kind === kind);
  const adder = (kind, look) => button(`New ${KINDS[kind].noun}`, () => newItem(kind, everything), { symbol: "plus", kind: look });
  const results = h("div.stack.lib-results");

  function show(text) {
    const matches = ({ name, definition: { title, description } }) =>
      [name, title, description].join(" ").toLowerCase().includes(text.toLowerCase());
    const found = everything.filter((item) => (!chosen || item.kind === chosen) && matches(item));
    const shelf = (kind, items) => items.length > 0 && h("section.stack", h("h2", KINDS[kind].plural), h("div.grid", items.map(tile)));
    const { plural: what, symbol, about } = KINDS[chosen ?? "agents"];
    if (found.length) fill(results, kinds.map((kind) => shelf(kind, ofKind(kind, found))));
    else if (text) fill(results, empty("search", "Nothing matches", "Try fewer letters, or another tab."));
    else fill(results, empty(symbol, `No ${what.toLowerCase()} yet`, `${about} Make the first with the button above.`));
  }
  show(query.q ?? "");

  const oninput = ({ target }) => (remember(chosen ? `library/${chosen}` : "library", { q: target.value }), show(target.value));
  const kindTab = (kind) => [`${KINDS[kind].plural} (${ofKind(kind).length})`, link(`library/${kind}`), kind === chosen];
  const about = session.isOperator ? "Change them here, with no deploy. Every change is a version that you can go back to."
    : "Your own agents, made from the models and tools of your plan.";
  return [
    header(session.isOperator ? "Agents and flows" : "Agents", about,
      kinds.map((kind) => adder(kind, kind === (chosen ?? "agents") ? "primary" : null))),
    everything.length > 0 && h("div.lib-bar",
      session.isOperator && tabs("Kinds", [["All", link("library"), !chosen], ...kinds.map(kindTab)]),
      input("q", { type: "search", placeholder: "Search", "aria-label": "Search", value: query.q, oninput })),
    results,
  ];
}
