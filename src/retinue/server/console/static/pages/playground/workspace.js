// Puts the transcript, the composer and the activity together, and paints them once a frame.

import { h, icon } from "../../dom.js";
import { button, tag } from "../../ui.js";
import { activity } from "./activity.js";
import { composer } from "./composer.js";
import { follower, keyed, perFrame } from "./paint.js";
import { turnView } from "./turn.js";

export function workspace(chat, shape) {
  const thread = h("div.pg-thread", { tabindex: 0, role: "region", "aria-label": "Transcript" });
  const latest = button("Jump to the latest", () => (scrolling.resume(), thread.focus()), { kind: "pg-latest", hidden: true });
  const scrolling = follower(thread, (following) => (latest.hidden = following));
  const [paintThread, side] = [keyed(thread), activity(shape)];
  let inspected = null;
  const inspect = (turn) => ((inspected = turn), paint(), side.scrollIntoView({ block: "nearest" }));
  const writing = composer(chat, () => ((inspected = null), scrolling.resume()));

  function paint() {
    scrolling.look(); // The reader may have scrolled within this very frame.
    const hadFocus = thread.contains(document.activeElement);
    const turns = chat.turns.map((turn) => [turn, 0, () => turnView(turn, chat, inspect), (element) => element.update()]);
    paintThread(turns.length ? turns : [["welcome", 0, () => welcome(chat.target)]]);
    // A button that has done its job is gone. The keyboard stays here, and goes to Step if that is on offer.
    const lost = hadFocus && (document.activeElement === thread || !thread.contains(document.activeElement));
    if (lost) (thread.querySelector(".pg-step") ?? thread).focus({ preventScroll: true });
    side.show(inspected ?? chat.open.find((turn) => turn.status === "running") ?? chat.turns.at(-1));
    writing.update();
    scrolling.keep();
  }
  thread.addEventListener("load", scrolling.keep, true); // A picture has no height until then.
  chat.onchange = perFrame(paint);
  paint();
  return h("div.pg", h("section.card.pg-chat", h("div.pg-scroll", thread, latest), writing), side);
}

function welcome({ title, description, kind, params }) {
  const hasParams = Object.keys(params?.properties ?? {}).length > 0;
  const advice = hasParams ? "Fill in the form below, and press Run." : kind === "workflow" ? "Press Run to start it." : "Send a message to start.";
  return h("div.pg-welcome", h("span.pg-avatar", icon(kind === "agent" ? "spark" : "graph")),
    h("div.row.centre", h("h2", title), tag(kind)), description && h("p", description), h("p.muted", advice));
}
