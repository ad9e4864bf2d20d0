// The kill switch: a button that is on every page, and a banner while any is on.

import { get, post, session } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { when } from "./format.js";
import { ask, field, input, select } from "./forms.js";
import { button, toast } from "./ui.js";

const subject = ({ kind, name }) => (kind === "all" ? "everything" : `${kind} ${name}`);

export function killSwitch() {
  const banner = h("div.switches", { role: "region", "aria-label": "Kill switches", hidden: true });
  let shown = "[]";

  function show({ data }) {
    if (shown === (shown = JSON.stringify(data))) return;
    banner.hidden = !data.length;
    fill(banner, data.map((each) =>
      h("div.row.spread",
        h("span", icon("power"), h("strong", ` The kill switch is on for ${subject(each)}`), each.reason && `: ${each.reason}`, " · ", when(each.since)),
        button("Turn off", async () => {
          show(await flip(false, each));
          toast("It is off. Runs that it halted wait to be resumed.");
        }))));
  }
  const flip = (on, { kind, name, reason }) => post("v1/kill-switch", { on, reason, ...(kind === "all" ? {} : { [kind]: name }) });

  function open() {
    const name = input("name", { value: session.tenant ?? "" });
    const named = field("Name", name);
    const choose = () => (name.required = !(named.hidden = kind.value === "all"));
    const kind = select("kind", [["all", "Everything"], ["tenant", "One tenant"], ["agent", "One agent"], ["tool", "One tool"]], { onchange: choose });
    choose();
    const about = h("p.muted", "New work is refused, and what is running halts within a second. Nothing is lost: halted runs can be resumed.");
    return ask("Kill switch", [about, field("Stop", kind), named, field("Reason", input("reason"), "Shown to the tenants that are refused.")], "Turn on", async (values) => show(await flip(true, values)), "danger");
  }
  return { banner, button: button("Kill switch", open, { kind: "kill", symbol: "power" }), poll: async () => show(await get("v1/kill-switch")) };
}
