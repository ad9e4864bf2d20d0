// Days as the ledger has them: "2030-01-31", in UTC.

import { get } from "../../api.js";

const DAY_MS = 86_400_000;
const short = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

export const serverNow = async (signal) => new Date((await get("console/clock", {}, signal)).now);
export const dayName = (day) => short.format(new Date(day));
export const lastDays = (now, count) =>
  Array.from({ length: count }, (_, index) => new Date(now - (count - 1 - index) * DAY_MS).toISOString().slice(0, 10));
