// A definition's versions: what each changed, and going back to one.

import { get, post } from "../../api.js";
import { h } from "../../dom.js";
import { ask } from "../../forms.js";
import { when } from "../../format.js";
import { badge, button, lazy } from "../../ui.js";
import { announce, apiPath, yamlPath } from "./data.js";
import { diff } from "./diff.js";

const AT_ONCE = 20;

export const loadVersions = async (item, signal) => (await get(`${apiPath(item)}/versions`, { tenant: item.tenant }, signal)).data;

function summary(body, before) {
  if (!body) return "Removed";
  if (!before) return "Created";
  const changed = Object.keys({ ...before, ...body }).filter((key) => JSON.stringify(before[key]) !== JSON.stringify(body[key]));
  return `Changed ${changed.map((key) => (key === "nodes" ? "steps" : key)).join(", ")}`;
}

export function versionsView(item, versions, signal) {
  const { tenant } = item;
  const textOf = async (version) => (version ? (await get(yamlPath(item), { tenant, version }, signal)).text : "");
  const changes = (from, to) => lazy(async () => diff(...(await Promise.all([textOf(from), textOf(to)]))));
  const newest = versions.at(-1).version;

  function rollBack(to) {
    const about = [h("p", `It is saved as version ${newest + 1}, and new runs use it at once. This is what changes:`), changes(newest, to)];
    ask(`Roll back to version ${to}?`, about, "Roll back", async () => announce(await post(`${apiPath(item)}/rollback`, { to }, { tenant })));
  }

  function entry({ version, body, time }, index) {
    const ontoggle = ({ target }) => target.children.length === 1 && target.append(changes(version - 1, version));
    const action = version === newest ? body && badge("current", "good")
      : body && button("Roll back", () => rollBack(version), { symbol: "history", "aria-label": `Roll back to version ${version}` });
    return h("li.card",
      h("div.row.spread", h("div.row", h("h2", `Version ${version}`), h("small.muted", when(time))), action),
      h("details", { open: version === newest, ontoggle }, h("summary", summary(body, versions[index - 1]?.body))));
  }

  const waiting = [...versions.keys()].reverse();
  const batch = () => waiting.splice(0, AT_ONCE).map((index) => entry(versions[index], index));
  const list = h("ol.stack.lib-versions", batch());
  const more = button("Show more", () => (list.append(...batch()), (more.hidden = !waiting.length)), { hidden: !waiting.length });
  return [list, h("div.row", more)];
}
