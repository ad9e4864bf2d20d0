// A journal, with what the waterfall needs on top: a time line without the waits, and sums of what was spent.

import { Journal } from "../../journal.js";

const STOPS = ["run.waiting", "run.halted", "run.paused"];
const nothing = () => ({ calls: 0, tokens: null, cost: 0 });

export class Trace extends Journal {
  /** The run's own. As on the server, a fork's leave out what it inherited. */
  total = nothing();
  toolCalls = 0;
  #spent = new Map();
  #offsets = new Map();
  #elapsed = 0;
  #last = null;

  add(event) {
    const node = super.add(event);
    if (!event.seq) return node;
    this.#tick(event);
    if (event.type === "run.copied" && event.reason === "fork") [this.total, this.toolCalls] = [nothing(), 0];
    if (event.type === "tool.started") this.toolCalls++;
    if (event.type === "model.completed" || event.type === "model.failed") {
      spend(this.total, event);
      for (let above = node; above; above = above.parent) this.#spent.set(above, spend(this.spentBy(above), event));
    }
    return node;
  }

  /** An hour's wait for an approval would squeeze every bar to nothing, so only the time being driven counts. */
  #tick(event) {
    const time = Date.parse(event.time);
    const endsGap = event.type === "run.copied" || (event.type === "run.paused" && event.reason === "crash");
    if (this.#last !== null && !endsGap) this.#elapsed += Math.max(0, time - this.#last);
    this.#last = this.status === "running" && !STOPS.includes(event.type) && event.type !== "run.copied" ? time : null;
    this.#offsets.set(event.seq, this.#elapsed);
  }

  get elapsed() {
    return this.#elapsed + (this.#last === null ? 0 : Math.max(0, Date.now() - this.#last));
  }

  /** By a node and all below it. */
  spentBy(node) {
    return this.#spent.get(node) ?? nothing();
  }

  /** [from, to] of a node or a call, in milliseconds. */
  span({ started, ended, kind }) {
    const from = this.#offsets.get(started.seq);
    return [from, kind === "note" ? from : ended ? this.#offsets.get(ended.seq) : this.elapsed];
  }

  /** What has not ended stands as the run does. */
  statusOf({ status, ended }) {
    return ended?.type === "tool.interrupted" ? "interrupted" : status === "running" ? this.status : status;
  }

  /** Depth first. Each row is {subject, node, depth, parent}, and its subject is that node or one of its items. */
  rows(folded) {
    const rows = [];
    const visit = (node, parent) => {
      const row = { subject: node, node, depth: node.depth, parent };
      rows.push(row);
      for (const item of folded.has(node) ? [] : node.items) {
        if (item.kind === "node") visit(item.node, row);
        else if (item.kind !== "note" || item.started.type in NOTES) rows.push({ subject: item, node, depth: node.depth + 1, parent: row });
      }
    };
    if (this.root) visit(this.root, null);
    return rows;
  }
}

export const tokensOf = (usage) => (usage ? usage.inputTokens + usage.outputTokens : null);

function spend(sum, { usage, cost }) {
  const tokens = tokensOf(usage);
  sum.calls++;
  if (tokens !== null) sum.tokens += tokens;
  if (sum.cost !== null) sum.cost = cost == null && tokens ? null : sum.cost + Number(cost ?? 0);
  return sum;
}

const NOTES = {
  "node.transferred": (event) => ["chevron", `Transfer to ${event.to}`],
  "node.noted": () => ["edit", "Note to the model"],
  "step.skipped": (event) => ["step", `Skipped ${event.name}`],
  "memory.recalled": () => ["book", "Memory recalled"],
  "approval.requested": (event) => ["inbox", `Approval of ${event.tool}`],
};

/** [icon, name] of a node or an item. */
export function labelOf({ kind, name, started }) {
  if (kind === "model") return ["spark", started.model ?? "Model call"];
  if (kind === "tool") return ["tool", started.tool];
  return kind === "note" ? NOTES[started.type](started) : [started.flow ? "graph" : "user", name];
}
