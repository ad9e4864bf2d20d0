// Draws a target's agents or steps, left to right, and lights them up as a run goes.

import { get, path, session } from "./api.js";
import { h, newId, svg } from "./dom.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [148, 46, 64, 16, 14];
const UPRIGHT_GAP = 26;
const cut = (text) => (text.length > 18 ? `${text.slice(0, 17)}…` : text);

/** The element has `show(journal)`, which marks who is working, done or failed. */
export async function loadGraph(target, signal, tenant = session.tenant) {
  return drawGraph(await get(path`console/graphs/${target}`, { tenant }, signal));
}

/** With `narrow`, a graph that is longer than it is broad runs from top to bottom. */
export function drawGraph({ nodes, edges }, { narrow = false } = {}) {
  const { places, width, height, upright } = layOut(nodes, edges, narrow);
  const arrow = newId();
  const boxes = new Map(nodes.map((node) => [node.id, box(node, places.get(node.id))]));
  const lines = edges.map((edge) => [edge, line(edge, (upright ? downward : across)(places.get(edge.source), places.get(edge.target)), arrow)]);
  const label = `A graph of ${nodes.map((node) => node.id).join(", ")}`;
  const marker = svg("marker", { id: arrow, viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" }, svg("path", { d: "M0 0 8 4 0 8z" }));
  const size = { "max-width": `${width}px`, "min-width": `${Math.round(width * 0.68)}px` };
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label, style: size }, marker, lines.map(([, each]) => each), [...boxes.values()]);
  const element = h("div.graph", { tabindex: 0, role: "group", "aria-label": "Graph" }, picture);
  element.show = (journal) => {
    const states = statesOf(journal);
    for (const [id, each] of boxes) each.dataset.state = states.get(id) ?? "";
    for (const [edge, each] of lines) each.dataset.state = (states.has(edge.source) && states.get(edge.target)) || "";
  };
  return element;
}

function statesOf(journal) {
  const states = new Map();
  const waiting = new Set([...(journal?.approvals.values() ?? [])].map((each) => each.nodeId));
  for (const node of journal?.nodes.values() ?? []) {
    const state = waiting.has(node.id) ? "waiting" : node.status === "running" && journal.status !== "running" ? "paused" : node.status;
    const handedOn = node.items.filter((item) => item.started?.type === "node.transferred").map((item) => item.started);
    for (const { from } of handedOn) states.set(from, "completed");
    const name = handedOn.length ? node.agent : node.name;
    if (states.get(name) !== "running") states.set(name, state);
  }
  return states;
}

/** Each node's column is the longest way to it, leaving out the edges that lead back. */
function layOut(nodes, edges, narrow) {
  const onward = Map.groupBy(edges, (edge) => edge.source);
  const [seen, order] = [new Set(), []];
  const visit = (id) => {
    if (seen.has(id)) return;
    seen.add(id);
    for (const edge of onward.get(id) ?? []) visit(edge.target);
    order.unshift(id);
  };
  nodes.forEach((node) => visit(node.id));
  const rank = new Map(order.map((id, index) => [id, index]));
  const column = new Map(order.map((id) => [id, 0]));
  for (const id of order)
    for (const { target } of onward.get(id) ?? []) if (rank.get(target) > rank.get(id)) column.set(target, Math.max(column.get(target), column.get(id) + 1));
  const columns = Map.groupBy(nodes, (node) => column.get(node.id));
  const tallest = Math.max(1, ...[...columns.values()].map((each) => each.length));
  if (narrow && columns.size > Math.max(2, tallest)) return standUp(columns, tallest);
  const places = new Map();
  for (const [index, members] of columns)
    members.forEach((node, row) =>
      places.set(node.id, { x: MARGIN + index * (WIDTH + ACROSS), y: MARGIN + (row + (tallest - members.length) / 2) * (HEIGHT + DOWN) }),
    );
  const loops = edges.some((edge) => places.get(edge.target).x - places.get(edge.source).x !== WIDTH + ACROSS);
  return { places, width: 2 * MARGIN + Math.max(1, columns.size) * (WIDTH + ACROSS) - ACROSS, height: 2 * MARGIN + tallest * (HEIGHT + DOWN) - DOWN + (loops ? 28 : 0) };
}

function standUp(rows, broadest) {
  const [places, side] = [new Map(), MARGIN + 20]; // Room for the edges that go round.
  for (const [index, members] of rows)
    members.forEach((node, place) => {
      const x = side + (place + (broadest - members.length) / 2) * (WIDTH + DOWN);
      places.set(node.id, { x, y: MARGIN + index * (HEIGHT + UPRIGHT_GAP) });
    });
  const height = 2 * MARGIN + rows.size * (HEIGHT + UPRIGHT_GAP) - UPRIGHT_GAP;
  return { places, upright: true, width: 2 * side + broadest * (WIDTH + DOWN) - DOWN, height };
}

const box = (node, { x, y }) =>
  svg("g.node", { transform: `translate(${x} ${y})`, "data-name": node.id }, svg("title", `${node.id}: ${node.detail}`),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: 9 }), svg("circle", { cx: 15, cy: HEIGHT / 2, r: 4 }),
    svg("text.name", { x: 27, y: 20 }, cut(node.id.split(".")[0])), svg("text.detail", { x: 27, y: 35 }, cut(node.detail)));

function downward(from, to) {
  const [x1, y1, x2, y2] = [from.x + WIDTH / 2, from.y + HEIGHT, to.x + WIDTH / 2, to.y];
  if (y2 - y1 === UPRIGHT_GAP) return `M${x1} ${y1}C${x1} ${y2 - 6} ${x2} ${y1} ${x2} ${y2}`;
  const [beside, start, end] = [Math.max(from.x, to.x) + WIDTH + 40, from.y + HEIGHT / 2 + 6, to.y + HEIGHT / 2 - 6];
  return `M${from.x + WIDTH} ${start}C${beside} ${start} ${beside} ${end} ${to.x + WIDTH} ${end}`;
}

function across(from, to) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const below = Math.max(from.y, to.y) + HEIGHT + 40;
  const direct = x2 - x1 === ACROSS || (x2 > x1 && y1 !== y2);
  return direct
    ? `M${x1} ${y1}C${x1 + ACROSS / 2} ${y1} ${x2 - ACROSS / 2} ${y2} ${x2} ${y2}`
    : `M${from.x + WIDTH / 2 - 8} ${from.y + HEIGHT}C${from.x + WIDTH / 2} ${below} ${to.x + WIDTH / 2} ${below} ${to.x + WIDTH / 2 + 8} ${to.y + HEIGHT}`;
}

function line(edge, d, arrow) {
  return svg("path.edge", { d, "data-kind": edge.kind, "marker-end": `url(#${arrow})` }, svg("title", `${edge.source} → ${edge.target} (${edge.kind})`));
}
