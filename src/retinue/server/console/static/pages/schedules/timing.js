// Choosing when a schedule fires, and showing its coming ticks.

import { get } from "../../api.js";
import { fill, h, newId } from "../../dom.js";
import { when } from "../../format.js";
import { field, input } from "../../forms.js";
import { button, notice } from "../../ui.js";
import { pair } from "../integrations/parts.js";

const PRESETS = new Map([
  ["*/15 * * * *", "Every 15 minutes"],
  ["0 * * * *", "Every hour"],
  ["0 9 * * *", "Daily at 9:00"],
  ["0 9 * * MON-FRI", "Weekdays at 9:00"],
  ["0 17 * * FRI", "Fridays at 17:00"],
  ["0 9 L * *", "Last day of the month"],
]);
const TYPING_MS = 200;
const wallClock = new Intl.DateTimeFormat(undefined, {
  weekday: "short", year: "numeric", month: "short", day: "numeric", hour: "numeric", minute: "2-digit", timeZone: "UTC",
});

// Further off than 30 days, `when` would only repeat the date.
const howSoon = (iso) => new Date(iso) - Date.now() < 30 * 86_400_000 && h("span.muted", when(iso));

export const inWords = (cron) => PRESETS.get(cron);

/** The server gives ticks in the schedule's zone, which the browser may not know, so they are shown as written. */
export const tickList = (ticks) =>
  h("ol.int-ticks", ticks.map((iso) => h("li", wallClock.format(new Date(`${iso.slice(0, 19)}Z`)), howSoon(iso))));

export function timingFields() {
  let timer, latest;
  const oninput = () => (clearTimeout(timer), (timer = setTimeout(update, TYPING_MS)));
  const zones = h("datalist", { id: newId() }, ["UTC", ...Intl.supportedValuesOf("timeZone")].map((zone) => h("option", zone)));
  const cron = input("cron", { class: "int-mono", required: true, value: "0 9 * * MON-FRI", spellcheck: "false", oninput });
  const zone = input("timezone", { required: true, value: Intl.DateTimeFormat().resolvedOptions().timeZone, list: zones.id, oninput });
  const presets = [...PRESETS].map(([value, label]) => button(label, () => ((cron.value = value), update()), { value }));
  const preview = h("div.int-preview", { "aria-live": "polite" });

  async function update() {
    const mine = (latest = {});
    for (const each of presets) each.ariaPressed = String(each.value === cron.value.trim());
    const content = !cron.value.trim()
      ? h("p.muted", "Type an expression, or choose one above.")
      : await get("v1/schedule-preview", { cron: cron.value, timezone: zone.value, count: 3 }).then(
        ({ data }) => (data.length ? tickList(data) : notice("warn", "That time never comes round.")),
        (error) => notice("warn", error.message));
    if (mine === latest) fill(preview, h("h3", "Coming ticks"), content);
  }
  update();
  return [
    h("div.row.int-presets", { role: "group", "aria-label": "Ready-made expressions" }, presets),
    pair(field("Cron expression", cron, "Minute, hour, day, month, weekday."), field("Time zone", zone)),
    preview,
    zones,
  ];
}
