import { get, session } from "../api.js";
import { approvalCard } from "../approval.js";
import { h } from "../dom.js";
import { button, empty, header, link, refresh, runLink } from "../ui.js";

export default async function approvals({ signal }) {
  const fetchPage = (cursor) => get("v1/approvals", { tenant: session.tenant, cursor }, signal);
  const cards = ({ data }) => data.map((each) => approvalCard(each, refresh, [each.tenant && h("span", each.tenant, each.user && ` · ${each.user}`), runLink(each.runId)]));
  let page = await fetchPage();
  const list = h("div.stack.narrow", cards(page));
  const more = button("Show more", async () => {
    list.append(...cards((page = await fetchPage(page.next))));
    more.hidden = !page.next;
  }, { hidden: !page.next });
  // New ones are shown at once only while there is nothing here to lose one's place in.
  addEventListener("approvals", ({ detail }) => detail && !list.children.length && refresh(), { signal });
  const nothing = empty("inbox", "Nothing is waiting", "When an agent makes a call that needs a person's word, it appears here.", h("a.button", { href: link("runs") }, "See the runs"));
  return [header("Approvals", "Calls that wait for a person, oldest first. A run carries on as soon as you decide."), page.data.length ? [list, h("div.row", more)] : nothing];
}
