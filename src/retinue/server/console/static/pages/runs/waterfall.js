// The tree of a run against time. Only the rows in sight are made, so a run of any size opens at once.

import { fill, h, icon, newId } from "../../dom.js";
import { compact, duration, money } from "../../format.js";
import { toneOf } from "../../ui.js";
import { labelOf, tokensOf } from "./trace.js";

const ROW = 32;
const DRAWN = 40;
const ABOVE = 6;

/** `onSelect` gets a row, and whether it was clicked. `wanted` is the seq at which the row to select starts. */
export function waterfall(trace, wanted, onSelect) {
  const folded = new Set();
  const prefix = newId();
  let [rows, chosen, made] = [[], null, new Map()];
  const idOf = (row) => `${prefix}-${row.subject.started.seq}`;
  const place = () => rows.findIndex((row) => row.subject === chosen?.subject);

  const canvas = h("div.fall-canvas");
  const tree = h("div.fall-tree", { role: "tree", "aria-label": "Waterfall", tabindex: 0, onscroll: draw, onkeydown }, canvas);
  const axis = h("span.fall-axis");
  const head = h("div.fall-head", { "aria-hidden": "true" }, h("span", "Name"), axis, h("span", "Time"), h("span", "Tokens"), h("span", "Cost"));

  function draw() {
    const [first, whole] = [Math.max(0, Math.floor(tree.scrollTop / ROW) - ABOVE), trace.elapsed];
    const shown = rows.slice(first, first + Math.max(DRAWN, Math.ceil(innerHeight / ROW) + ABOVE));
    // Elements are kept, or a click that spans a redraw would be lost.
    const kept = new Map(shown.map((row) => [row.subject, made.get(row.subject) ?? line(trace, row, idOf(row), click)]));
    for (const [subject, element] of made) if (!kept.has(subject)) element.remove();
    let next = canvas.firstChild;
    shown.forEach((row, index) => {
      const element = kept.get(row.subject);
      element.update((first + index) * ROW, whole, row.subject === chosen?.subject, folded.has(row.subject));
      if (element === next) next = next.nextSibling;
      else canvas.insertBefore(element, next);
    });
    made = kept;
    if (made.has(chosen?.subject)) tree.setAttribute("aria-activedescendant", idOf(chosen));
    else tree.removeAttribute("aria-activedescendant");
    fill(axis, h("span", "0"), h("span", duration(whole)));
  }

  function select(row, clicked = false) {
    if (!row) return;
    chosen = row;
    reveal();
    onSelect(row, clicked);
  }

  function reveal() {
    const top = place() * ROW;
    tree.scrollTop = Math.min(top, Math.max(tree.scrollTop, top + ROW - tree.clientHeight));
    draw();
  }

  function toggle(node) {
    if (!folded.delete(node)) folded.add(node);
    update();
  }

  function click(row, onTwist) {
    select(row, !onTwist);
    if (onTwist) toggle(row.node);
  }

  function onkeydown(event) {
    const [at, isParent, isFolded] = [place(), chosen?.subject.items?.length, folded.has(chosen?.subject)];
    const act = {
      ArrowDown: () => select(rows[at + 1]),
      ArrowUp: () => select(rows[at - 1]),
      Home: () => select(rows[0]),
      End: () => select(rows.at(-1)),
      ArrowRight: () => isParent && (isFolded ? toggle(chosen.node) : select(rows[at + 1])),
      ArrowLeft: () => (isParent && !isFolded ? toggle(chosen.node) : select(chosen.parent)),
    }[event.key];
    if (act && !event.altKey) event.preventDefault(), act();
  }

  function update() {
    rows = trace.rows(folded);
    canvas.style.height = `${rows.length * ROW}px`;
    if (chosen || !rows.length) return draw();
    select(rows.find((row) => row.subject.started.seq === wanted) ?? rows[0]);
    requestAnimationFrame(reveal); // It cannot scroll before it is on the page.
  }

  return Object.assign(h("section.card.fall", head, tree), { update });
}

function line(trace, row, id, click) {
  const { subject, depth } = row;
  const [symbol, name] = labelOf(subject);
  const twist = h("span.fall-twist");
  const [state, bar] = [h("small.fall-state"), h("i.fall-bar")];
  const cells = [h("span"), h("span"), h("span")];
  const onclick = ({ target }) => click(row, twist.contains(target) && twist.hasChildNodes());
  const element = h("div.fall-row", { id, role: "treeitem", "aria-level": depth + 1, "data-kind": subject.kind ?? "node", onclick },
    h("span.fall-name", { style: { "--depth": Math.min(depth, 8) } }, twist, icon(symbol), h("span", { title: name }, name), state),
    h("span.fall-track", bar), cells);

  element.update = (top, whole, isSelected, isFolded) => {
    const [[from, to], status] = [trace.span(subject), trace.statusOf(subject)];
    const { tokens, cost } = subject.items ? trace.spentBy(subject) : { tokens: tokensOf(subject.ended?.usage), cost: subject.ended?.cost };
    if (subject.items?.length && !twist.hasChildNodes()) twist.append(icon("chevron"));
    Object.assign(element, { ariaSelected: String(isSelected), ariaExpanded: twist.hasChildNodes() ? String(!isFolded) : null });
    element.style.top = `${top}px`;
    element.dataset.status = status;
    Object.assign(state, { className: `fall-state ${toneOf(status)}`, textContent: status === "completed" ? "" : status });
    Object.assign(bar.style, { left: `${(100 * from) / (whole || 1)}%`, width: `${(100 * (to - from)) / (whole || 1)}%` });
    const texts = [subject.kind !== "note" && duration(to - from), tokens && compact(tokens), tokens && money(cost)];
    cells.forEach((cell, index) => cell.textContent !== (texts[index] || "") && (cell.textContent = texts[index] || ""));
  };
  return element;
}
