// A team's members.

import { h } from "../../dom.js";
import { ask, confirm, field, select } from "../../forms.js";
import { sentence } from "../../format.js";
import { button } from "../../ui.js";
import { isEditable, itemLink, save } from "./data.js";
import { rows, section } from "./parts.js";

const ROLES = {
  executor: "Does the work, with all its tools.",
  strategist: "Splits the task, delegates it and combines the results.",
  researcher: "Gathers facts, with tools that change nothing.",
  critic: "Approves the work, or returns it.",
  evaluator: "Scores the candidates, and picks the best.",
  summarizer: "Writes the answer from the work.",
  moderator: "Guards the team's input and output.",
};

export function membersCard(item, choices) {
  const [members, editable] = [item.definition.members ?? {}, isEditable(item)];

  function edit(name) {
    const free = choices.only("agents").filter((each) => !Object.hasOwn(members, each));
    if (!name && !free.length) throw new Error("There is no agent left to add. Make a new agent first.");
    const value = members[name] ?? "executor";
    const about = h("span", ROLES[value]);
    const onchange = ({ target }) => (about.textContent = ROLES[target.value]);
    const role = field("Role", select("role", Object.keys(ROLES).map((each) => [each, sentence(each)]), { value, onchange }), about);
    ask(name ? `Edit ${name}` : "Add a member", [!name && field("Agent", select("agent", free)), role], name ? "Save" : "Add",
      ({ agent = name, role }) => save(item, (next) => (next.members = { ...members, [agent]: role })));
  }
  const remove = (name) =>
    void confirm(`Remove ${name}?`, "It leaves the team. The agent itself stays.", "Remove",
      () => save(item, (next) => delete next.members[name]));

  const row = ([name, role]) => ({
    name, label: sentence(role), about: ROLES[role], href: itemLink({ kind: "agents", name }),
    edit: editable && (() => edit(name)), remove: editable && (() => remove(name)),
  });
  return section("Members", editable && button("Add member", () => edit(), { symbol: "plus" }),
    rows(Object.entries(members).map(row), "No members yet. Start with an executor, who does the work."));
}
