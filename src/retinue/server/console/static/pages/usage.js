import { get, session } from "../api.js";
import { h, styles } from "../dom.js";
import { field, select } from "../forms.js";
import { compact, money, number, plural, sentence } from "../format.js";
import { empty, header, lazy, link, notice, remember, table } from "../ui.js";
import { chart, swatch } from "./manage/chart.js";
import { dayName, lastDays, serverNow } from "./manage/days.js";
import { meters } from "./manage/meters.js";

await styles("manage");

const COLOURS = 6;
const MOST_ROWS = 100;
const axisMoney = (value) =>
  value >= 10 || !value ? `$${compact(value)}`
    : `$${value.toLocaleString(undefined, { minimumFractionDigits: 2, maximumFractionDigits: 9 })}`;
const MEASURES = {
  tokens: { of: (row) => row.inputTokens + row.outputTokens, exact: number, brief: compact },
  cost: { of: (row) => Number(row.cost), exact: money, brief: axisMoney },
};
const sum = (rows, of) => rows.reduce((total, row) => total + of(row), 0);
const count = (key) => (rows) => number(sum(rows, (row) => row[key]));
const cost = (rows) => money(rows.some((row) => row.cost != null) ? sum(rows, MEASURES.cost.of) : null);
const FIGURES = [
  ["Model calls", count("calls")],
  ["Input tokens", count("inputTokens")],
  ["Output tokens", count("outputTokens")],
  ["Cost", cost],
];
const colour = (rank) => `var(--series-${Math.min(rank + 1, COLOURS)})`;

export default async function usage({ query, signal }) {
  const [now, quotas] = await Promise.all([serverNow(signal), get("console/quotas", { tenant: session.tenant }, signal)]);
  const choices = {
    days: ["Period", [30, 7, 90].map((days) => [String(days), `Last ${days} days`])],
    measure: ["Measure", [["tokens", "Tokens"], ["cost", "Cost"]]],
    by: ["Group by", [...(session.tenant ? [] : ["tenant"]), "agent", "model"].map((each) => [each, sentence(each)])],
  };
  const view = {};
  const controls = Object.entries(choices).map(([name, [label, options]]) => {
    view[name] = (options.find(([value]) => value === query[name]) ?? options[0])[0];
    const onchange = ({ target }) => ((view[name] = target.value), remember("usage", view), body.reload());
    return field(label, select(name, options, { value: view[name], onchange }));
  });
  const body = lazy(async () => {
    const { measure, by } = view;
    const days = lastDays(now, Number(view.days));
    const filter = { tenant: session.tenant, since: days[0], until: days.at(-1), per: "day", by: by === "tenant" ? "model" : by };
    const { data } = await get("v1/usage", filter, signal);
    return data.length ? report(data, days, measure, by) : nothing(days);
  });
  const about = "What the models were asked for, and what it cost. Days are in UTC.";
  return [header("Usage", about, h("div.usage-controls", controls)), body, meters(quotas.data)];
}

const nothing = (days) =>
  empty("chart", `No usage in the last ${days.length} days`, "Each model call is counted here. Run an agent, or choose a longer period.",
    session.can("run") && session.parts.includes("runs") && h("a.button", { href: link("playground") }, "Open the playground"));

function report(rows, days, measure, by) {
  const { of, exact } = MEASURES[measure];
  const groups = [...Map.groupBy(rows, (row) => row[by] ?? "None")]
    .map(([name, own]) => ({ name, rows: own, total: sum(own, of) }))
    .sort((a, b) => b.total - a.total)
    .map((group, rank) => ({ ...group, colour: colour(rank) }));
  const series = withOthers(groups).map((group) => {
    const byDay = Map.groupBy(group.rows, (row) => row.start);
    return { ...group, values: days.map((day) => sum(byDay.get(day) ?? [], of)) };
  });
  const title = `${sentence(measure)} a day, by ${by}`;
  const unpriced = sum(rows, (row) => row.unpricedCalls);
  const name = (group) => h("span.manage-name", swatch(group.colour), group.name);
  const figures = FIGURES.map(([label, write]) => [label, (group) => write(group.rows), "number"]);
  const daily = series.map((each) => [each.name, (index) => exact(each.values[index]), "number"]);
  const byDay = table([["Day", (index) => dayName(days[index])], ...daily], [...days.keys()].reverse());
  byDay.tabIndex = 0; // With many series it scrolls.
  return h("div.stack",
    h("dl.usage-totals", FIGURES.map(([label, write]) => h("div.card", h("dt.muted", label), h("dd", write(rows))))),
    unpriced > 0 && notice("warn", `Cost leaves out ${plural(unpriced, "call")} to models that have no price.`),
    h("section.card.stack", h("h2", title),
      groups[0].total ? chart(title, days, series, MEASURES[measure]) : h("p.muted", `No ${measure} to chart.`)),
    table([[sentence(by), name], ...figures], groups.slice(0, MOST_ROWS)),
    groups.length > MOST_ROWS && h("p.small.muted", `These are the ${MOST_ROWS} largest of ${number(groups.length)}.`),
    h("details.usage-days", h("summary", "The chart as a table"), byDay));
}

/** More series than colours could not be told apart, so the smallest share the last. */
function withOthers(groups) {
  if (groups.length <= COLOURS) return groups;
  const rest = groups.slice(COLOURS - 1);
  const others = { name: `${rest.length} others`, colour: colour(COLOURS), rows: rest.flatMap(({ rows }) => rows) };
  return [...groups.slice(0, COLOURS - 1), others];
}
