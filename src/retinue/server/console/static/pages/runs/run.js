// One run. All that it shows comes from the run's events, so a live run and a finished one take the same path.

import { all, follow, path, session } from "../../api.js";
import { approvalCard } from "../../approval.js";
import { fill, h } from "../../dom.js";
import { duration, money, number, when } from "../../format.js";
import { badge, button, card, code, empty, facts, header, link, notice, refresh, remember, runLink, tabs } from "../../ui.js";
import { cancel, fork, isLimit, resume } from "./actions.js";
import { attachments, detailsPane, words } from "./details.js";
import { eventList } from "./events.js";
import { Trace } from "./trace.js";
import { waterfall } from "./waterfall.js";

const TICK_MS = 500;

export async function runPage(id, query, signal) {
  const trace = new Trace();
  try {
    for (const event of await all(path`v1/runs/${id}/events`, { stream: false, limit: 10_000 }, signal)) trace.add(event);
  } catch (error) {
    if (error.status !== 404) throw error;
    const back = h("a.button", { href: link("runs") }, "See the runs");
    return empty("search", "There is no such run", "It may have been pruned or erased, or be somebody else's.", back);
  }
  const [started, here, asEvents] = [trace.events[0], path`runs/${id}`, query.view === "events"];
  document.title = `${started.target} · Runs · Retinue`;
  const [state, buttons, summary, stop] = [h("span.run-state"), h("div.row"), h("div"), h("div.stack")];
  const answer = h("div.run-words", { tabindex: 0 });
  const approvals = approvalList(trace);
  const view = asEvents ? eventList(id, trace) : explorer(id, trace, Number(query.at), signal);

  let stood, counted;
  function update() {
    const standing = `${trace.status} ${trace.stop?.seq}`;
    if (stood !== standing) {
      stood = standing;
      fill(state, badge(trace.status));
      fill(buttons, actions(id, trace));
      fill(stop, whyStopped(trace));
      fill(answer, words(trace.stop?.output) || h("p.muted", trace.hasEnded ? "It ended without an answer." : "None yet."));
    }
    if (counted === trace.events.length) summary.querySelector(".run-elapsed").textContent = duration(trace.elapsed);
    else fill(summary, figures(trace));
    counted = trace.events.length;
    approvals.update();
    view.update();
  }
  update();
  const lost = (error) => fill(stop, notice("bad", error.message, " ", button("Reload", refresh)));
  if (!trace.hasEnded) keepUp(id, trace, update, signal).catch(lost);

  const params = started.params && part("Parameters", code(started.params));
  return [
    header([started.target, " ", state], [h("a", { href: link("runs") }, "Runs"), " / ", h("span.mono", id)], buttons),
    h("div.run-alerts.stack", stop, approvals),
    card(null, summary, h("div.run-ends",
      part("Input", h("div.run-words", { tabindex: 0 }, h("p.run-input", started.input), params, attachments(id, started.attachments))),
      part("Answer", answer))),
    tabs("Views of the run", [["Waterfall", link(here), !asEvents], ["Events", link(here, { view: "events" }), asEvents]]),
    view,
  ];
}

const part = (title, content) => h("div.run-part", h("h2", title), content);

/** Draws once a frame at most, however fast events come. */
async function keepUp(id, trace, update, signal) {
  let frame;
  const later = () => (frame ??= requestAnimationFrame(() => ((frame = null), signal.aborted || update())));
  const timer = setInterval(() => trace.status === "running" && later(), TICK_MS);
  try {
    for await (const batch of follow(id, signal, trace.events.at(-1).seq)) {
      for (const event of batch) trace.add(event);
      later();
    }
  } finally {
    clearInterval(timer);
  }
}

function explorer(id, trace, wanted, signal) {
  const details = detailsPane(id, trace, signal);
  const tree = waterfall(trace, wanted, (row, clicked) => {
    details.show(row);
    if (!clicked) return;
    remember(path`runs/${id}`, { at: row.subject.started.seq });
    if (details.offsetTop > tree.offsetTop) details.scrollIntoView({ block: "nearest" }); // On a phone it is below.
  });
  const both = h("div.run-explorer", tree, details);
  const nothing = empty("clock", "Nothing has run", "Agents, model calls and tools appear here as they start.");
  function update() {
    [both.hidden, nothing.hidden] = [!trace.root, Boolean(trace.root)];
    tree.update();
    details.update();
  }
  return Object.assign(h("div", both, nothing), { update });
}

/** A card stays until it is decided, so that a half-typed answer is not lost to another event. */
function approvalList(trace) {
  const [element, cards] = [h("div.stack"), new Map()];
  element.update = () => {
    for (const [id, shown] of cards) if (!trace.approvals.has(id)) shown.remove(), cards.delete(id);
    for (const [id, asked] of trace.approvals) if (!cards.has(id)) cards.set(id, element.appendChild(approvalCard(asked)));
  };
  return element;
}

function actions(id, trace) {
  const { status, stop, hasEnded } = trace;
  const mayRun = session.can("run");
  return [
    !hasEnded && (mayRun || session.can("manage")) && button("Cancel run", () => cancel(id), { symbol: "stop" }),
    mayRun && button("Fork", () => fork(id, trace.events.at(-1)), { symbol: "fork" }),
    mayRun && ["halted", "pending"].includes(status) &&
      button(isLimit(stop?.reason) ? "Raise the limit" : "Resume", () => resume(id, stop?.reason), { kind: "primary", symbol: "play" }),
  ];
}

function whyStopped({ status, stop }) {
  const said = (what, text, advice) => [h("strong", `${what}: ${stop.reason}`), text && ` — ${text}`, h("div", advice)];
  const advice = isLimit(stop?.reason) ? "Raise the limit to carry on from here." : "Resume it once the cause is gone.";
  if (status === "halted") return notice("warn", said("Halted", stop.message, advice));
  return status === "failed" && notice("bad", said("Failed", stop.error, "Fork it to try the failed call again."));
}

function figures(trace) {
  const [started, { calls, tokens, cost }] = [trace.events[0], trace.total];
  const copied = trace.events.findLast((event) => event.type === "run.copied" && event.reason === "fork");
  const filter = (name) => started[name] && h("a", { href: link("runs", { [name]: started[name] }) }, started[name]);
  return facts([
    ["Started", when((copied ?? started).time)],
    ["Working time", h("span.run-elapsed", { title: "Without the time spent waiting or halted" }, duration(trace.elapsed))],
    ["Model calls", number(calls)],
    ["Tool calls", number(trace.toolCalls)],
    ["Tokens", tokens && number(tokens)],
    ["Cost", tokens && money(cost)],
    ["Tenant", session.isOperator && started.tenant],
    ["User", filter("user")],
    ["Conversation", started.conversation !== started.runId && filter("conversation")],
    ["Forked from", copied && runLink(copied.source)],
  ]);
}
