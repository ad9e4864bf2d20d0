// The quota and the limits, which plans and tenants both have.

import { h } from "../../dom.js";
import { field, input, select } from "../../forms.js";
import { compact, money, number } from "../../format.js";

const QUOTA = { tokens: "Tokens", cost: "Cost in dollars", runs_per_minute: "Runs a minute", runs_at_once: "Runs at once" };
const LIMITS = {
  max_total_tokens: "Tokens a run", max_cost: "Dollars a run", max_seconds: "Seconds a run", max_model_calls: "Model calls",
  max_tool_calls: "Tool calls", max_delegations: "Delegations", max_transfers: "Transfers", max_depth: "Depth",
  max_iterations: "Rounds in a node", max_output_tokens: "Tokens a reply",
};
const PERIODS = [["month", "Month"], ["day", "Day"]];
const NEEDS_PRICES = "With a bound in dollars, a model that has no price cannot run.";
const FRACTIONAL = ["cost", "max_cost", "max_seconds"];

const numbers = (labels, now) =>
  Object.entries(labels).map(([key, label]) =>
    field(label, input(key, { type: "number", min: 0, step: FRACTIONAL.includes(key) ? "any" : 1, value: now?.[key] })));

const section = (title, open, about, ...fields) =>
  h("details.manage-section", { open }, h("summary", title), h("p.small.muted", about), h("div.manage-fields", fields));

export const boundFields = ({ quota, limits }, aboutQuota, open = false) => [
  section("Quota", open || Boolean(quota), `${aboutQuota} ${NEEDS_PRICES}`,
    numbers(QUOTA, quota).toSpliced(2, 0, field("For each", select("per", PERIODS, { value: quota?.per ?? "month" })))),
  section("Limits", Boolean(limits), `Ceilings on each run, which no request can pass. ${NEEDS_PRICES}`, numbers(LIMITS, limits)),
];

/** What is undefined is left out of the request. */
export function readBounds(values, before) {
  function read(labels, old, more) {
    const typed = Object.fromEntries(Object.keys(labels).map((key) => [key, values[key] === "" ? undefined : Number(values[key])]));
    const merged = { ...old, ...typed };
    const bounds = (each) => Object.entries(each).some(([key, value]) => key !== "per" && value != null);
    // A tenant's empty quota frees it from its plan's, so one that was empty already stays.
    return bounds(merged) ? { ...merged, ...more } : old && !bounds(old) ? old : undefined;
  }
  return { quota: read(QUOTA, before.quota, { per: values.per }), limits: read(LIMITS, before.limits) };
}

export function quotaText(quota) {
  const { tokens, cost, per = "month", runs_per_minute: rate, runs_at_once: atOnce } = quota ?? {};
  const spend = [tokens != null && `${compact(tokens)} tokens`, cost != null && money(cost)].filter(Boolean).join(" or ");
  const parts = [spend && `${spend} a ${per}`, rate != null && `${number(rate)} runs a minute`, atOnce != null && `${number(atOnce)} at once`];
  return parts.filter(Boolean).join(" · ") || "Unlimited";
}
