// What changed between two texts, by line.

import { h } from "../../dom.js";

const CONTEXT = 3;
const MOST_CELLS = 4_000_000;
const linesOf = (text) => (text ? text.trimEnd().split("\n") : []);

/** Pairs of [sign, line], by the longest common subsequence. Texts too long for that are shown as replaced whole. */
function compare(old, now) {
  const width = now.length + 1;
  if (old.length * width > MOST_CELLS) return [...old.map((line) => ["-", line]), ...now.map((line) => ["+", line])];
  const common = new Uint16Array((old.length + 1) * width);
  const at = (i, j) => common[i * width + j];
  for (let i = old.length - 1; i >= 0; i--)
    for (let j = now.length - 1; j >= 0; j--)
      common[i * width + j] = old[i] === now[j] ? at(i + 1, j + 1) + 1 : Math.max(at(i + 1, j), at(i, j + 1));
  const lines = [];
  for (let i = 0, j = 0; i < old.length || j < now.length; ) {
    if (old[i] === now[j]) lines.push([" ", old[i++]]), j++;
    else if (j === now.length || (i < old.length && at(i + 1, j) >= at(i, j + 1))) lines.push(["-", old[i++]]);
    else lines.push(["+", now[j++]]);
  }
  return lines;
}

export function diff(before, after) {
  const lines = compare(linesOf(before), linesOf(after));
  if (!lines.length) return h("p.muted", "It has no keys.");
  const near = lines.map((_, index) => lines.slice(Math.max(0, index - CONTEXT), index + CONTEXT + 1).some(([sign]) => sign !== " "));
  const tags = { "+": "ins.good", "-": "del.bad", " ": "span" };
  return h("div.lib-diff", lines.map(([sign, text], index) =>
    near[index] ? h(tags[sign], `${sign} ${text}`) : (near[index - 1] ?? true) && h("span.muted", "  ⋯")));
}
