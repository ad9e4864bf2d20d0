// A run as the console knows it: its events, folded into a tree of nodes and their model and tool calls.

const STATUS = { "run.resumed": "running", "run.paused": "pending" };
const STOPS = ["run.waiting", "run.halted", "run.completed", "run.failed", "run.cancelled"];

/**
 * A node is {id, name, agent, parent, depth, status, start, end, started, ended, items}. Its items are, in order,
 * {kind: "model" | "tool" | "node" | "note", status, start, end, started, ended}, where `started` and `ended` are events.
 * A model's has `text`, as much as has come; a child's has `node`; a note stands for any other event of the node.
 */
export class Journal {
  events = [];
  nodes = new Map();
  approvals = new Map();
  status = "pending";
  /** The event that stopped it, while it stands still. */
  stop = null;
  #open = new Map();

  get root() {
    return this.nodes.get("n1");
  }
  get hasEnded() {
    return ["completed", "failed", "cancelled"].includes(this.status);
  }

  /** Returns the node that the event changed, if any. */
  add(event) {
    const { type } = event;
    if (event.seq) this.events.push(event);
    if (type in STATUS || STOPS.includes(type)) {
      this.status = STATUS[type] ?? type.slice("run.".length);
      this.stop = type === "run.resumed" ? null : event;
      if (this.hasEnded) this.approvals.clear();
    }
    if (type === "approval.decided") this.approvals.delete(event.approvalId);
    if (type === "node.started") return this.#start(event);
    const node = this.nodes.get(event.nodeId);
    if (node) this.#change(node, event);
    return node;
  }

  #start(event) {
    const parent = this.nodes.get(event.parentId);
    const node = { ...opened(event), id: event.nodeId, name: event.name, agent: event.agent ?? event.name, parent, items: [] };
    node.depth = parent ? parent.depth + 1 : 0;
    parent?.items.push({ kind: "node", node });
    this.nodes.set(node.id, node);
    if (!parent) this.status = "running";
    return node;
  }

  #change(node, event) {
    const [kind, what] = event.type.split(".");
    const key = `${node.id} ${event.callId ?? ""}`;
    if (event.type === "node.token" || event.type === "node.reasoning") return this.#write(this.#open.get(key), what === "token" ? "text" : "reasoning", event);
    if (kind === "node" && (what === "completed" || what === "failed")) return close(node, what, event);
    if (kind !== "model" && kind !== "tool") {
      if (event.type === "node.transferred") node.agent = event.to;
      if (event.type === "approval.requested") this.approvals.set(event.approvalId, event);
      return node.items.push({ ...opened(event), kind: "note", status: "completed", end: Date.parse(event.time) });
    }
    if (!this.#open.has(key)) {
      this.#open.set(key, { ...opened(event), kind, text: "", reasoning: "", written: { text: 0, reasoning: 0 } }); // A call that is refused never starts.
      node.items.push(this.#open.get(key));
    }
    if (what === "started") return;
    const item = this.#open.get(key);
    this.#open.delete(key);
    close(item, what, event);
    Object.assign(item, { text: event.text ?? item.text, reasoning: event.reasoning ?? item.reasoning });
    if (what === "failed") for (const [id, asked] of this.approvals) if (asked.callId === event.callId) this.approvals.delete(id);
  }

  /** After a reconnection a reply comes again from its start. Offsets count code points. */
  #write(item, field, { token, offset }) {
    if (!item) return;
    if (offset < item.written[field]) item[field] = [...item[field]].slice(0, offset).join("");
    item[field] += token;
    item.written[field] = offset + [...token].length;
  }
}

const opened = (event) => ({ status: "running", start: Date.parse(event.time), end: null, started: event, ended: null });
const close = (item, status, event) => Object.assign(item, { status, end: Date.parse(event.time), ended: event });
