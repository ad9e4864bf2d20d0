// The page of one agent, team or workflow.

import { remove, session } from "../../api.js";
import { h } from "../../dom.js";
import { confirm } from "../../forms.js";
import { loadGraph } from "../../graph.js";
import { button, card, empty, header, lazy, link, notice, refresh, tabs } from "../../ui.js";
import { KINDS, apiPath, isEditable, itemLink, loadChoices } from "./data.js";
import { yamlEditor } from "./editor.js";
import { membersCard } from "./members.js";
import { paramsCard } from "./params.js";
import { origin } from "./parts.js";
import { settingsCard } from "./settings.js";
import { stepsCard } from "./steps.js";
import { loadVersions, versionsView } from "./versions.js";

const TABS = { overview: "Overview", yaml: "YAML", versions: "Versions" };

const crumbs = (kind, name) =>
  h("nav.lib-crumbs.small.muted", { "aria-label": "Breadcrumb" }, h("a", { href: link(`library/${kind}`) }, KINDS[kind].plural), " / ", name);

export async function detailPage(everything, kind, name, query, signal) {
  const named = everything.filter((each) => each.kind === kind && each.name === name);
  const item = query.own ? named.find((each) => each.tenant) : named[0];
  if (!item) return gonePage({ kind, name, tenant: query.own || !session.isOperator ? session.tenant : null }, signal);

  const offered = Object.keys(TABS).filter((tab) => tab !== "versions" || isEditable(item));
  const tab = offered.includes(query.tab) ? query.tab : "overview";
  const views = {
    overview: () => overview(item, everything, signal),
    yaml: () => yamlEditor(item, signal),
    versions: async () => versionsView(item, await loadVersions(item, signal), signal),
  };
  const { title, description } = item.definition;
  const consequence = "New runs can no longer use it. Runs that have started carry on, and its versions are kept, so you can bring it back.";
  async function removeIt() {
    await remove(apiPath(item), { tenant: item.tenant });
    history.replaceState(null, "", itemLink(item));
    refresh();
  }
  return [
    crumbs(kind, name),
    header(title || name, description, h("span", origin(item)),
      isEditable(item) && button("Remove", () => void confirm(`Remove ${name}?`, consequence, "Remove", removeIt), { symbol: "trash" }),
      session.can("run") && h("a.button.primary", { href: link("playground", { target: name }) }, "Open in playground")),
    !isEditable(item) &&
      notice("busy", `This ${KINDS[kind].noun} is defined in the app's own file, so it is read-only here. Change it there, and deploy.`),
    tabs("Views", offered.map((each) => [TABS[each], itemLink(item, each === "overview" ? null : each), each === tab])),
    await views[tab](),
  ];
}

async function overview(item, everything, signal) {
  const choices = await loadChoices(everything, item.tenant, signal);
  const { members, nodes } = item.definition;
  const drawable = item.kind === "agents" || Object.keys(members ?? nodes ?? {}).length > 0;
  const graph = drawable && card("Graph", lazy(() => loadGraph(item.name, signal, item.tenant)));
  if (item.kind === "agents") return h("div.lib-columns", settingsCard(item, choices), graph);
  const parts = item.kind === "teams" ? membersCard(item, choices) : [stepsCard(item, choices), paramsCard(item)];
  return [graph, h("div.lib-columns", h("div.stack", parts), settingsCard(item, choices))];
}

/** What was removed still has its versions, from which it can be brought back. */
async function gonePage(item, signal) {
  const known = Object.hasOwn(KINDS, item.kind) && (session.isOperator || item.kind === "agents");
  const versions = known && (await loadVersions(item, signal).catch((error) => (error.status === 404 ? null : Promise.reject(error))));
  const back = h("a.button", { href: link("library") }, "See all");
  if (!versions) return empty("search", `There is no "${item.name}" here`,
    "It may belong to another tenant, or the address may be mistyped.", back);
  return [
    crumbs(item.kind, item.name),
    header(item.name),
    notice("warn", `This ${KINDS[item.kind].noun} was removed. Roll back to a version to bring it back.`),
    versionsView(item, versions, signal),
  ];
}
