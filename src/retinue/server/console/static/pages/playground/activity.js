// Beside the transcript: the target's graph, and the tree of one run's agents and tools.

import { h, icon } from "../../dom.js";
import { compact, duration } from "../../format.js";
import { drawGraph } from "../../graph.js";
import { badge } from "../../ui.js";
import { follower, keyed, mark, stateOf } from "./paint.js";

const DEEPEST = 8;

/** The element has `show(turn)`. */
export function activity(shape) {
  const graph = shape && drawGraph(shape, { narrow: true });
  const [state, tree] = [h("span", { role: "status" }), h("ol.pg-tree", { tabindex: 0, "aria-label": "Agents and tools" })];
  const [paintState, paintTree, scrolling] = [keyed(state), keyed(tree), follower(tree)];
  const hint = h("p.pg-hint.muted", "Agents and tool calls appear here as they happen.");
  const element = h("aside.pg-side", { "aria-label": "Activity" },
    h("section.card.pg-map", h("h2", "Graph"), graph ?? h("p.pg-hint.muted", "The graph did not load. Reload the page to try again.")),
    h("section.card.pg-activity", h("div.row.spread", h("h2", "Activity"), state), hint, tree));
  element.show = (turn) => {
    const root = turn?.journal.root;
    graph?.show(turn?.journal);
    [hint.hidden, tree.hidden] = [Boolean(root), !root];
    paintState([turn && ["badge", turn.status, () => badge(turn.status)]]);
    paintTree(root ? rows(root, turn.journal) : []);
    scrolling.keep();
  };
  return element;
}

function rows(node, journal) {
  const below = node.items.flatMap((item) => {
    const { kind, started } = item;
    if (kind === "node") return rows(item.node, journal);
    if (kind === "tool") return [row(item, node.depth + 1, "tool", started.tool, stateOf(item, journal))];
    if (started.type === "node.transferred") return [row(item, node.depth + 1, "fork", `Handed to ${started.to}`, "completed")];
    if (started.type === "step.skipped") return [row(item, node.depth + 1, "step", started.name, "skipped")];
    const isWaiting = started.type === "approval.requested" && journal.approvals.has(started.approvalId);
    return isWaiting ? [row(item, node.depth + 1, "user", started.tool, "waiting")] : [];
  });
  return [row(node, node.depth, "spark", node.name, stateOf(node, journal)), ...below];
}

function row(work, depth, symbol, name, state) {
  const make = () => {
    const tokens = work.ended?.tokens > 0 && `${compact(work.ended.tokens)} tokens`;
    const note = ["waiting", "skipped"].includes(state) ? state : [tokens, work.end > work.start && duration(work.end - work.start)];
    return h("li", { style: { "--depth": Math.min(depth, DEEPEST) } },
      icon(symbol), h("span.pg-name", { class: symbol === "tool" && "mono" }, name),
      h("small.muted", [note].flat().filter(Boolean).join(" · ")), mark(state));
  };
  return [work, state, make];
}
