// Repainting only what has changed, so that focus, selections and open details survive a stream.

import { h } from "../../dom.js";

/**
 * Gives a function that makes the element's children match a list of [key, state, make, update?].
 * A child is made again only when its state differs; `update` is called with it every time.
 */
export function keyed(element) {
  let known = new Map();
  return (entries) => {
    const next = new Map();
    for (const [key, state, make, update] of entries.filter(Boolean)) {
      const before = known.get(key);
      next.set(key, before && before.state === state ? before : { state, child: make() });
      update?.(next.get(key).child);
    }
    for (const [key, each] of known) if (next.get(key) !== each) each.child.remove();
    let place = element.firstChild;
    for (const { child } of next.values()) child === place ? (place = place.nextSibling) : element.insertBefore(child, place);
    known = next;
  };
}

/** However often the result is called, `paint` runs once before the next frame. */
export function perFrame(paint) {
  let asked = false;
  return () => {
    if (!asked) requestAnimationFrame(() => ((asked = false), paint()));
    asked = true;
  };
}

/** Keeps a scrolling element at its end, unless the reader has scrolled up. `onchange` is told which. */
export function follower(element, onchange = () => {}) {
  let [following, top] = [true, 0];
  const look = () => {
    const atEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 24;
    following = atEnd || (following && element.scrollTop >= top);
    top = element.scrollTop;
    onchange(following);
  };
  const keep = () => {
    if (following) element.scrollTop = element.scrollHeight;
    top = element.scrollTop;
  };
  element.addEventListener("scroll", look);
  new ResizeObserver(keep).observe(element);
  return { keep, look, resume: () => ((following = true), keep(), onchange(true)) };
}

/** Work that has not finished is only running while its run is. */
export function stateOf(work, journal) {
  if (work.ended?.reason === "cancelled") return "stopped";
  if (work.status !== "running") return work.status;
  if ([...journal.approvals.values()].some((each) => each.nodeId === work.id)) return "waiting";
  return journal.status === "running" ? "running" : journal.hasEnded ? "stopped" : journal.status === "waiting" ? "waiting" : "paused";
}

export const mark = (state) => h("span.pg-mark", { "data-state": state, role: "img", "aria-label": state, title: state });
