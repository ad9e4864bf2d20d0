// The dialog that adds or edits one step, of any kind.

import { fill, h } from "../../dom.js";
import { ask, field, input, parseJson, select, textarea } from "../../forms.js";
import { asText } from "../../format.js";
import { notice } from "../../ui.js";
import { assign, save } from "./data.js";
import { nameField, pair, ticks } from "./parts.js";

export const STEP_KINDS = {
  agent: "Agent", team: "Team", workflow: "Workflow", tool: "Tool", router: "Router", approval: "Approval", value: "Value",
};
// A router may name an agent too, so it is looked for first.
export const kindOf = (step) => ["router", ...Object.keys(STEP_KINDS)].find((kind) => step[kind] != null);

const BODY_KEYS = [...Object.keys(STEP_KINDS), "prompt", "params", "arguments"];
const TEMPLATE = "It may use {{ input }}, {{ params.name }} and {{ steps.name }}.";

const picker = (label, name, options, value) =>
  field(label, select(name, [...new Set([...options, value].filter(Boolean))], { required: true, value }),
    !options.length && `There is no ${label.toLowerCase()} to choose yet.`);
const jsonField = (label, name, value) =>
  field(label, textarea(name, { class: "mono", rows: 3, placeholder: '{"name": "{{ input }}"}', value: value && asText(value) }),
    `JSON. ${TEMPLATE}`);
const promptField = (step, label = "Prompt") =>
  field(label, textarea("prompt", { rows: 3, value: step.prompt }), `${TEMPLATE} If empty, it gets what came before.`);
const optionalJson = (text, what) => (text?.trim() ? parseJson(text, what) : null);

/** For each kind: its fields, and how their values become the step's keys. */
function bodies(item, choices, step, others) {
  const runs = (kind) => ({
    fields: () => [
      picker(STEP_KINDS[kind], "target", choices.only(`${kind}s`).filter((name) => name !== item.name), step[kind]),
      promptField(step),
      kind === "workflow" && jsonField("Params", "params", step.params),
    ],
    read: ({ target, prompt, params }) => ({ [kind]: target, prompt, params: optionalJson(params, "Params") }),
  });
  const structured = typeof (step.value ?? "") !== "string";
  return {
    agent: runs("agent"),
    team: runs("team"),
    workflow: runs("workflow"),
    tool: {
      fields: () => [picker("Tool", "tool", choices.tools, step.tool), jsonField("Arguments", "given", step.arguments)],
      read: ({ tool, given }) => ({ tool, arguments: optionalJson(given, "Arguments") }),
    },
    router: { fields: () => routerFields(step, others), read: (values) => readRouter(step, others, values) },
    approval: {
      fields: () => promptField(step, "Question"),
      read: ({ prompt }) => ({ approval: step.approval ?? true, prompt }),
    },
    value: {
      fields: () => field("Value", textarea("value", { class: "mono", rows: 3, required: true, value: asText(step.value ?? "") }), TEMPLATE),
      read: ({ value }) => ({ value: structured ? parseJson(value, "The value") : value }),
    },
  };
}

// Conditions are tried in order, so the paths that it already has keep theirs.
const pathsOf = (step, others) => [...new Set([...Object.keys(step.router ?? {}), ...others])];
const ELSE = "otherwise";

function routerFields(step, others) {
  if (others.length < 2) return notice("warn", "A router chooses between steps. Add two or more first, and then the router.");
  const byCondition = Object.values(step.router ?? {}).some((path) => path.when);
  const shown = (path) => path && (byCondition ? (path.when ?? ELSE) : path.description);
  return [
    field("Chosen by", select("by", [["model", "A model, from descriptions"], ["when", "The first condition that holds"]],
      { value: byCondition ? "when" : "model" }),
      `Fill in two paths or more, and leave other steps empty. One condition may be "${ELSE}".`),
    pathsOf(step, others).map((name) => field(`Path to ${name}`, input(`path:${name}`, { value: shown(step.router?.[name]) }))),
  ];
}

function readRouter(step, others, values) {
  const given = pathsOf(step, others).map((name) => [name, values[`path:${name}`]?.trim()]).filter(([, text]) => text);
  const path = (text) => (values.by === "model" ? { description: text } : text === ELSE ? {} : { when: text });
  given.sort(([, one], [, other]) => (one === ELSE) - (other === ELSE));
  const kept = step.router ? { agent: step.agent, prompt: step.prompt } : {};
  return { ...kept, router: Object.fromEntries(given.map(([name, text]) => [name, path(text)])) };
}

const moreFields = (step) =>
  h("details", { open: Boolean(step.when || step.map || step.until) }, h("summary", "Conditions, repeats and failures"),
    h("div.stack.lib-more",
      field("Only if", input("when", { class: "mono", placeholder: "params.urgent", value: step.when })),
      pair(field("For each item of", input("map", { class: "mono", placeholder: "params.items", value: step.map })),
        field("Repeat until", input("until", { class: "mono", placeholder: "round == 2", value: step.until }))),
      pair(field("Retries", input("retries", { type: "number", min: 0, max: 20, placeholder: 0, value: step.retries })),
        field("Timeout", input("timeout", { placeholder: "30s", value: step.timeout }))),
      field("If it fails", select("on_failure",
        [["", "Fail the workflow"], ["skip", "Skip the step"], ["continue", "Carry on without its output"]],
        { value: step.on_failure === "fail" ? "" : step.on_failure }))));

export function editStep(item, choices, existing) {
  const nodes = item.definition.nodes ?? {};
  const step = existing ? nodes[existing] : {};
  const others = Object.keys(nodes).filter((name) => name !== existing);
  const kinds = bodies(item, choices, step, others);
  const value = kindOf(step) ?? "agent";
  const body = h("div.stack", kinds[value].fields());
  function onchange({ target }) {
    const prompt = () => body.querySelector("[name=prompt]");
    const typed = prompt()?.value;
    fill(body, kinds[target.value].fields());
    if (typed && prompt()) prompt().value = typed;
  }
  const fields = [
    pair(nameField({ value: existing, readonly: Boolean(existing) }),
      field("Kind", select("kind", Object.entries(STEP_KINDS), { value, onchange }))),
    body,
    others.length > 0 && ticks("Runs after", "needs", others, step.needs),
    moreFields(step),
  ];
  ask(existing ? `Edit ${existing}` : "Add a step", fields, existing ? "Save" : "Add", (values, data) => {
    const { name, kind, when, map, until, retries, timeout, on_failure } = values;
    if (!existing && others.includes(name)) throw new Error(`There is already a step "${name}".`);
    const rest = Object.fromEntries(Object.entries(step).filter(([key]) => !BODY_KEYS.includes(key)));
    const made = assign(rest, {
      ...kinds[kind].read(values), needs: data.getAll("needs"), when, map, until, on_failure,
      retries: Number(retries) || null, timeout: Number(timeout) || timeout,
    });
    return save(item, (next) => {
      next.nodes = { ...next.nodes, [name]: made };
      for (const path of Object.keys(made.router ?? {})) next.nodes[path].needs = [...new Set([...(next.nodes[path].needs ?? []), name])];
    });
  });
}
