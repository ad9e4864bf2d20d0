// Stacked bars, one a day. Across, it is measured in percent, so that it fits any width and its text keeps its size.

import { fill, h, svg } from "../../dom.js";
import { dayName } from "./days.js";

const HEIGHT = 220;

export const swatch = (colour) => h("i.usage-swatch", { style: { background: colour } });

/** Round values from zero to just over `most`. */
function ticks(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * 5 >= most);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => index * step);
}

/** Each series is {name, colour, values}, with a value for each day. `exact` and `brief` write a value. */
export function chart(title, days, series, { exact, brief }) {
  const totals = days.map((_, index) => series.reduce((sum, { values }) => sum + values[index], 0));
  const marks = ticks(Math.max(...totals));
  const y = (value) => HEIGHT * (1 - value / marks.at(-1));
  const across = (slots) => `${(100 * slots) / days.length}%`;
  const used = (index) => series.filter(({ values }) => values[index]);
  const tip = h("div.usage-tip", { hidden: true, "aria-hidden": "true" });
  const hide = () => (tip.hidden = true);

  function show(index) {
    const line = (label, value) => h("div", h("span", label), h("b", exact(value)));
    const lines = used(index).map(({ name, colour, values }) => line([swatch(colour), name], values[index]));
    fill(tip, line(h("b", dayName(days[index])), totals[index]), lines).hidden = false;
    const onLeft = index >= days.length / 2;
    const offset = `min(${across(onLeft ? days.length - index : index + 1)}, 100% - var(--width))`;
    Object.assign(tip.style, { left: onLeft ? "auto" : offset, right: onLeft ? offset : "auto" });
  }

  function column(day, index) {
    let below = 0;
    const bars = used(index).map(({ colour, values }) => {
      const [bottom, top] = [y(below), y((below += values[index]))];
      return svg("rect", { x: across(index + 0.16), width: across(0.68), y: top, height: bottom - top, style: { fill: colour } });
    });
    const parts = used(index).map(({ name, values }) => `, ${name} ${exact(values[index])}`).join("");
    const named = { role: "img", "aria-label": `${dayName(day)}: ${exact(totals[index])}${parts}` };
    const events = { onpointerenter: () => show(index), onfocus: () => show(index), onblur: hide };
    const tabindex = index === days.length - 1 ? 0 : -1;
    const band = svg("rect.usage-band", { x: across(index), width: across(1), height: HEIGHT, tabindex, ...named, ...events });
    return { band, bars };
  }

  // The chart is one stop for the Tab key, and the arrows move within it.
  function onkeydown(event) {
    if (event.key === "Escape") return hide();
    const at = columns.findIndex(({ band }) => band === event.target);
    const next = columns[{ ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: days.length - 1 }[event.key]]?.band;
    if (!next) return;
    event.preventDefault();
    [event.target.tabIndex, next.tabIndex] = [-1, 0];
    next.focus();
  }

  const columns = days.map(column);
  const every = Math.ceil(days.length / 8);
  const dates = days.map((day, index) => {
    const back = (days.length - 1 - index) / every;
    const place = { x: across(index + 0.5), y: HEIGHT + 20, class: back % 2 ? "usage-minor" : null };
    return Number.isInteger(back) && svg("text.usage-date", place, dayName(day));
  });
  const grid = marks.map((mark) => [
    svg("line", { x2: "100%", y1: y(mark), y2: y(mark) }),
    svg("text", { x: -8, y: y(mark) + 4, "text-anchor": "end" }, brief(mark)),
  ]);
  const plot = svg("svg", { height: HEIGHT + 28, role: "group", "aria-label": `${title}. The arrow keys move between days.` },
    svg("g", { "aria-hidden": "true" }, grid, dates), columns.map(({ band }) => band), svg("g.usage-bars", columns.map(({ bars }) => bars)));
  const legend = h("ul.usage-legend", { "aria-label": "Legend" }, series.map(({ name, colour }) => h("li", swatch(colour), name)));
  return [h("div.usage-plot", { onkeydown, onpointerleave: ({ pointerType }) => pointerType === "touch" || hide() }, plot, tip), legend];
}
