// Numbers, money and times, in the reader's own locale.

import { h } from "./dom.js";

const NONE = "–";
const plain = new Intl.NumberFormat();
const short = new Intl.NumberFormat(undefined, { notation: "compact", maximumFractionDigits: 1 });
const relative = new Intl.RelativeTimeFormat(undefined, { numeric: "auto" });
const absolute = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];

export const number = (value) => (value == null ? NONE : plain.format(value));
export const compact = (value) => (value == null ? NONE : short.format(value));
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const dateTime = (iso) => absolute.format(new Date(iso));

export function money(dollars) {
  if (dollars == null) return NONE;
  const value = Number(dollars);
  const digits = value > 0 && value < 0.1 ? 4 : 2;
  return `$${value.toLocaleString(undefined, { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 3_600_000 ? `${(ms / 60_000).toFixed(1)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

/** Such as "5 minutes ago", with the whole time as its title. */
export function when(iso) {
  if (!iso) return NONE;
  const seconds = (new Date(iso) - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  const near = unit ? relative.format(Math.trunc(seconds / size), unit) : seconds > 1 ? "in under a minute" : "just now";
  const text = Math.abs(seconds) > 30 * 86400 ? new Date(iso).toLocaleDateString(undefined, { dateStyle: "medium" }) : near;
  return h("time", { datetime: iso, title: dateTime(iso) }, text);
}
