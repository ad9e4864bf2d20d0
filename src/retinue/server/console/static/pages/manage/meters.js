// Each tenant's current billing period, against its quota.

import { h } from "../../dom.js";
import { money, number } from "../../format.js";
import { badge, button } from "../../ui.js";
import { dayName } from "./days.js";

const [AT_FIRST, AT_A_TIME] = [6, 60];
const NEAR = 0.8;
const toneOf = (share) => (share >= 1 ? "bad" : share >= NEAR ? "warn" : "busy");

function meter(tenant, label, used, most, write) {
  const text = most == null ? write(used) : `${write(used)} of ${write(most)}`;
  const figures = h("div.row.spread.small", h("span.muted", label), h("span", text));
  if (most == null) return figures;
  const share = Number(most) ? Math.min(1, used / most) : 1;
  const named = { role: "meter", "aria-label": `${label} of ${tenant}`, "aria-valuenow": Math.floor(share * 100), "aria-valuetext": text };
  return h("div", figures, h("div.usage-meter", { class: toneOf(share), ...named }, h("i", { style: { width: `${share * 100}%` } })));
}

function standing({ tenant, title, plan, start, end, tokens, cost, tokenQuota, costQuota, share }) {
  const state = share == null ? badge("Uncapped", "plain") : badge(`${Math.floor(share * 100)}% used`, share < NEAR ? "good" : toneOf(share));
  const period = start === end ? "Today" : `${dayName(start)} to ${dayName(end)}`;
  const about = [title && tenant, plan, period].filter(Boolean).join(" · ");
  return h("article.card.stack.usage-standing",
    h("header", h("div", h("strong", { title }, title || tenant), h("p.small.muted", about)), state),
    meter(tenant, "Tokens", tokens, tokenQuota, number),
    meter(tenant, "Cost", cost, costQuota, money));
}

export function meters(standings) {
  if (!standings.length) return null;
  const cards = h("div.grid.usage-standings", standings.slice(0, AT_FIRST).map(standing));
  const more = button("Show more tenants", () => {
    cards.append(...standings.slice(cards.children.length, cards.children.length + AT_A_TIME).map(standing));
    more.hidden = cards.children.length === standings.length;
  }, { hidden: standings.length <= AT_FIRST });
  return h("section.stack", h("h2", "This billing period"), cards, more.hidden ? null : h("div.row.centre", more));
}
