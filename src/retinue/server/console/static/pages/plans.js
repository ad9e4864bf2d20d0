import { get, path, remove } from "../api.js";
import { h, styles } from "../dom.js";
import { ask, confirm, field, input, select } from "../forms.js";
import { sentence } from "../format.js";
import { button, empty, header, pagedTable, refresh, tag, toast } from "../ui.js";
import { boundFields, quotaText, readBounds } from "./manage/bounds.js";
import { named, nameField, rowButton, source, store, viewButton } from "./manage/stored.js";

await styles("manage");

const GRANTS = ["agents", "tools", "models"];
const MOST_TAGS = 3;

export default async function plans({ signal }) {
  const add = () => button("New plan", () => edit(), { kind: "primary", symbol: "plus" });
  const actions = ({ name }) => [
    rowButton("Edit", name, async () => edit(await get(path`v1/plans/${name}`))),
    rowButton("Remove", name, () => discard(name)),
  ];
  const columns = [
    ["Plan", ({ name }) => named(name)],
    ["Quota", ({ definition }) => quotaText(definition.quota)],
    ...GRANTS.map((key) => [sentence(key), ({ definition }) => granted(definition[key])]),
    ["Source", source],
    ["Actions", (plan) => (plan.version ? actions(plan) : viewButton(plan)), "actions"],
  ];
  const nothing = empty("layers", "No plans yet", "Make one, such as a free tier with a monthly quota, and then put tenants on it.");
  const list = await pagedTable(columns, (cursor) => get("v1/plans", { cursor }, signal), nothing);
  return [header("Plans", "What tenants may use, and how much of it. Plans are shared by all tenants.", add()), list];
}

function granted(names) {
  if (!names?.length) return h("span.muted", names ? "None" : "All");
  return [names.slice(0, MOST_TAGS).map(tag), names.length > MOST_TAGS && tag(`+${names.length - MOST_TAGS}`)];
}

/** A list that is left out means everything, and an empty one nothing, so the form asks which. */
function grantField(key, names) {
  const about = { "aria-label": `Names of ${key}`, placeholder: "Names, with commas between" };
  const list = input(key, { ...about, value: names?.join(", "), disabled: !names, hidden: !names });
  const onchange = ({ target }) => (list.disabled = list.hidden = target.value === "all");
  const options = [["all", "All"], ["some", "Only these"]];
  return h("div.manage-grant", field(sentence(key), select(null, options, { value: names ? "some" : "all", onchange })), list);
}

async function edit(plan) {
  const before = plan?.definition ?? {};
  const fields = [
    !plan && nameField("Such as free or enterprise. It cannot be changed later."),
    GRANTS.map((key) => grantField(key, before[key])),
    boundFields(before, "For each tenant on the plan. What is left empty is unlimited.", true),
  ];
  const saved = await ask(plan ? `Edit ${plan.name}` : "New plan", fields, plan ? "Save" : "Create", (values) => {
    const grants = Object.fromEntries(GRANTS.map((key) => [key, values[key]?.split(/[\s,]+/).filter(Boolean)]));
    return store("plans", plan?.name ?? values.name.trim(), { ...before, ...grants, ...readBounds(values, before) }, plan);
  });
  if (saved) toast("The plan is saved."), refresh();
}

async function discard(name) {
  const consequence = "A plan can be removed only when no tenant is on it. Its versions are kept.";
  if (await confirm(`Remove ${name}?`, consequence, "Remove", () => remove(path`v1/plans/${name}`))) toast("The plan is removed."), refresh();
}
