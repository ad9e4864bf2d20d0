// The runs on the page, kept up to date with the server and named in the address.

import { follow, get, path, post, session } from "../../api.js";
import { Journal } from "../../journal.js";
import { remember } from "../../ui.js";

const MOST_TURNS = 30;
const MOST_OPEN = 3; // Each holds a connection, of the six that a browser allows.

/** One run. `version` changes whenever there is something new to paint. */
class Turn {
  journal = new Journal();
  version = 0;
  error = null;
  leaving = new AbortController();

  constructor(id, isLoose) {
    Object.assign(this, { id, isLoose });
  }
  /** The journal's status, but "paused" if only a person will carry it on. */
  get status() {
    const { status, stop, events } = this.journal;
    return events.at(-1)?.type === "run.copied" || (status === "pending" && stop?.reason === "step") ? "paused" : status;
  }
  get isOpen() {
    return !this.journal.hasEnded && !this.error;
  }
  act(verb, body) {
    return post(path`v1/runs/${this.id}/${verb}`, body);
  }
}

/** Turns share a conversation. A workflow's runs and replays stand alone ("loose"), so the address lists them. */
export class Chat {
  turns = [];
  conversation = null;
  onchange = () => {};

  constructor(target, signal) {
    Object.assign(this, { target, signal });
  }
  get open() {
    return this.turns.filter((turn) => turn.isOpen);
  }

  async restore({ conversation, runs = "" }) {
    const ids = runs.split(",").filter(Boolean).slice(-MOST_TURNS);
    const unlessGone = (error) => (error.status === 404 ? null : Promise.reject(error));
    const [page, ...loose] = await Promise.all([
      conversation ? get("v1/runs", { tenant: session.tenant, conversation, limit: MOST_TURNS }, this.signal) : { data: [] },
      ...ids.map((id) => get(path`v1/runs/${id}`, {}, this.signal).catch(unlessGone)),
    ]);
    this.conversation = page.data.length ? conversation : null;
    const found = new Map([...page.data.reverse(), ...loose.filter(Boolean)].map((run) => [run.id, run]));
    const inOrder = [...found.values()].sort((a, b) => new Date(a.created) - new Date(b.created));
    for (const { id } of inOrder) this.#add(id, ids.includes(id));
    return { missing: Boolean(conversation || ids.length) && !found.size, more: Boolean(page.next) };
  }

  /** Resolves to whether the message joined a run that was already going. */
  async send(request) {
    const isLoose = this.target.kind === "workflow";
    if (!isLoose) this.conversation ??= `playground-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;
    const within = isLoose ? {} : { conversation: this.conversation, ifBusy: "steer" };
    const { id } = await post("v1/runs", { target: this.target.name, tenant: session.tenant, ...within, ...request });
    if (this.turns.some((turn) => turn.id === id)) return true;
    this.#begin(id, isLoose);
    return false;
  }

  /** A copy of a run's start, which stands still until it is stepped. */
  async replay(turn) {
    this.#begin((await turn.act("fork", { at: 1, resume: false })).id, true);
  }

  #begin(id, isLoose) {
    if (this.signal.aborted) return; // The address is another page's by now.
    const open = this.open.filter((turn) => turn.isLoose);
    if (open.length >= MOST_OPEN) this.turns.splice(this.turns.indexOf(open[0]), 1)[0].leaving.abort();
    this.#add(id, isLoose);
    const runs = this.turns.filter((turn) => turn.isLoose).slice(-MOST_TURNS).map((turn) => turn.id);
    remember("playground", { target: this.target.name, conversation: this.conversation, runs: runs.join(",") });
    this.onchange();
  }

  async #add(id, isLoose) {
    const turn = new Turn(id, isLoose);
    const signal = AbortSignal.any([this.signal, turn.leaving.signal]);
    const changed = () => (turn.version++, this.onchange());
    this.turns.push(turn);
    try {
      for await (const batch of follow(id, signal)) {
        for (const event of batch) turn.journal.add(event);
        changed();
      }
    } catch (error) {
      turn.error = error;
      changed();
    }
  }
}
