// One call that waits for a person, with the ways to decide it.

import { path, post, session } from "./api.js";
import { h, icon } from "./dom.js";
import { when } from "./format.js";
import { ask, field, form, input, keepDraft, parseJson, submitButton, textarea } from "./forms.js";
import { badge, button, code, notice, toast } from "./ui.js";

/** `approval` is from the API's list, or an approval.requested event. `more` goes beside its time. */
export function approvalCard(approval, onDecided = () => {}, more = null) {
  const { tool, reason, by, expires } = approval;
  const given = approval.arguments;

  async function decide(decision, said) {
    await post(path`v1/approvals/${approval.approvalId}`, decision);
    toast(said);
    onDecided();
  }
  const edit = () =>
    ask(`Edit the call to ${tool}`, field("Arguments", textarea("text", { class: "mono", rows: 10, value: JSON.stringify(given, null, 2) })), "Approve", ({ text }) =>
      decide({ approved: true, arguments: parseJson(text, "That") }, "Approved, with your arguments."));
  const deny = () =>
    ask(`Deny the call to ${tool}`, field("Note", input("note"), "The agent is told this."), "Deny", ({ note }) => decide({ approved: false, note: note || null }, "Denied."), "danger");

  function question() {
    const typed = given?.schema && given.schema.type !== "string" && !given.schema.enum?.every((each) => typeof each === "string");
    const hint = given?.schema && `It has to fit ${JSON.stringify(given.schema)}`;
    const answer = ({ text }) => decide({ approved: true, answer: typed ? parseJson(text, "The answer") : text }, "Answered.");
    const asked = field(given?.question ?? "Answer", input("text", { required: true }), hint);
    return keepDraft(approval.approvalId, form(answer, asked, [button("Decline", deny), submitButton("Answer")]));
  }
  const actions = () =>
    h("div.row.end", button("Deny", deny), given && button("Edit", edit), button(reason === "outcome_unknown" ? "Run again" : "Approve", () => decide({ approved: true }, "Approved."), { kind: "primary", symbol: "check" }));

  const mayDecide = session.can(by === "user" ? "run" : by);
  return h("article.card.approval.stack", { "aria-label": `Approval of ${tool}` },
    h("div.row.spread",
      h("div.row.path", approval.path.map((name) => [h("span", name), icon("chevron")]), h("strong.mono", tool)),
      badge(reason === "required" ? ({ user: "for the user", approve: "needs approval" }[by] ?? `for ${by}`) : reason, "warn")),
    h("div.row.muted.small", h("span", "Asked ", when(approval.time)), expires && h("span", "Expires ", when(expires)), more),
    reason === "outcome_unknown" && notice("warn", "This call was cut off, and may have had its effect. Check before you run it again."),
    reason !== "question" && given && code(given),
    !mayDecide ? h("p.muted", `Deciding this needs a key with the scope “${by}”.`) : reason === "question" ? question() : actions());
}
