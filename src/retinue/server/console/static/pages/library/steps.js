// A workflow's steps.

import { confirm } from "../../forms.js";
import { asText } from "../../format.js";
import { button } from "../../ui.js";
import { assign, isEditable, save } from "./data.js";
import { rows, section } from "./parts.js";
import { STEP_KINDS, editStep, kindOf } from "./step-form.js";

function describe(step) {
  const kind = kindOf(step);
  const does = {
    router: () => `Chooses ${Object.keys(step.router).join(" or ")}`, approval: () => "Waits for a person", value: () => asText(step.value),
  };
  return [
    does[kind]?.() ?? `${kind === "tool" ? "Calls" : "Runs"} ${step[kind]}`,
    step.needs?.length && `after ${step.needs.join(", ")}`,
    step.when && `if ${step.when}`,
    step.map && `for each of ${step.map}`,
    step.until && `until ${step.until}`,
  ].filter(Boolean).join(" · ");
}

/** Those that needed it take over its needs, so that the order of the rest holds. */
function takeOut(nodes, name) {
  const { needs: inherited = [] } = nodes[name];
  delete nodes[name];
  for (const step of Object.values(nodes)) {
    assign(step, { needs: [...new Set((step.needs ?? []).flatMap((need) => (need === name ? inherited : need)))] });
    delete step.router?.[name];
  }
}

export function stepsCard(item, choices) {
  const editable = isEditable(item);
  const remove = (name) =>
    void confirm(`Remove ${name}?`, "The steps after it will follow the ones before it.", "Remove",
      () => save(item, (next) => takeOut(next.nodes, name)));
  const row = ([name, step]) => ({
    name, label: STEP_KINDS[kindOf(step)], about: describe(step),
    edit: editable && (() => editStep(item, choices, name)), remove: editable && (() => remove(name)),
  });
  return section("Steps", editable && button("Add step", () => editStep(item, choices), { symbol: "plus" }),
    rows(Object.entries(item.definition.nodes ?? {}).map(row), "No steps yet. Add one, and the graph is drawn here."));
}
