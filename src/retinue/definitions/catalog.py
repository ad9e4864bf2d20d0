"""An app's definitions, gathered and checked against each other."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from retinue.definitions import templates
from retinue.definitions.agent import MEMORY_TOOLS, Agent, Target, names, tools_of
from retinue.definitions.config import (
    BuiltIns,
    Config,
    gather_targets,
    gather_tools,
    kind_of,
    load_function,
    referred_to,
)
from retinue.definitions.graph import check_graph
from retinue.definitions.guards import SIDES, guard_name, verdict_of
from retinue.definitions.limits import Quota
from retinue.definitions.provider import LOCAL, PRESETS, Provider
from retinue.definitions.roster import NO_CHECKS, Checks
from retinue.definitions.tenant import Plan, Tenant
from retinue.definitions.tool import ASK, AnyTool, Approval, Tool
from retinue.definitions.workflow import Team, Workflow
from retinue.errors import DefinitionError, Place, suggest

OVERRIDABLE = ("description", "model", "delegates")
_NO_PLAN = Plan.model_construct()


class Catalog:
    """Building one raises a DefinitionError for the first reference that leads nowhere."""

    def __init__(
        self,
        config: Config,
        folder: Path,
        tools: Sequence[AnyTool],
        built_in: BuiltIns,
        own_models: Collection[str],
    ) -> None:
        self.config, self.folder, self._built_in = config, folder.absolute(), built_in
        self.own_models = own_models
        self.providers = (*PRESETS, *(name for name in config.providers if name not in PRESETS))
        self._sort(gather_targets(config, tools, folder))
        listed = [item for target in self.targets.values() for item in referred_to(target) if isinstance(item, Tool)]
        self.tools = gather_tools(config, [*tools, *listed], built_in, self.folder)
        self._own_tools = set(self.tools) - {entry.name for entry in config.tools if not entry.http}
        self._check()

    def extended(self, more: Mapping[str, Mapping[str, Any]]) -> "Catalog":
        """With further agents, plans, tenants and MCP servers, checked as a whole."""
        wider = copy(self)
        wider.config = self.config.model_copy(
            update={kind: getattr(self.config, kind) | items for kind, items in more.items()}
        )
        targets, wider.tools = dict(self.targets), dict(self.tools)
        for kind in ("agents", "teams", "workflows"):
            for name, target in more[kind].items():
                if targets.setdefault(name, target) is not target:
                    raise DefinitionError(f'"{name}" is already among the {kind_of(targets[name])}.', (kind, name))
        wider._sort(targets)
        wider._check()
        return wider

    def _sort(self, targets: dict[str, Target]) -> None:
        self.targets = targets
        self.agents = {name: target for name, target in targets.items() if isinstance(target, Agent)}
        self.flows = {name: target for name, target in targets.items() if name not in self.agents}
        self._guards: dict[tuple[bool, str], Checks] = {}

    def is_public(self, target: Target) -> bool:
        if target.public is not None:
            return target.public
        if target.name != next(iter(self.agents), None):
            return target.name in self.flows
        used = (flow.members if isinstance(flow, Team) else () for flow in self.flows.values())
        held = (getattr(item, "name", item) for flow in self.flows.values() for item in referred_to(flow))
        return not any(target.name in members for members in used) and target.name not in held

    def guards_of(self, owner: Target | AnyTool) -> Checks:
        return self._guards.get((isinstance(owner, Tool), owner.name), NO_CHECKS)

    def _gather_guards(self, owner: Target | AnyTool, place: Place) -> None:
        """A function becomes a tool that no agent lists, so that it is journalled and timed as any call is."""
        found: dict[str, list[str]] = {side: [] for side in SIDES}
        for side in SIDES:
            moderators = (
                [who for who, role in owner.members.items() if role == "moderator"] if isinstance(owner, Team) else []
            )
            for index, guard in enumerate([*moderators, *getattr(owner.guards, side, ())]):
                if isinstance(guard, str) and ":" in guard:
                    guard = load_function(guard, self.folder, (*place, "guards", side))
                if callable(guard):
                    name = guard_name(f"{'tool.' * isinstance(owner, Tool)}{owner.name}", side, index, guard)
                    self.tools[name] = Tool(name, "", {}, guard, dict, verdict_of(guard), idempotent=True)
                else:
                    name = names([guard])[0]
                    _check_names(
                        [name], self.agents, f'"{owner.name}" is guarded by the agent', (*place, "guards", side)
                    )
                found[side].append(name)
        self._guards[isinstance(owner, Tool), owner.name] = Checks(*map(tuple, found.values()))

    def _check_flows(self) -> None:
        inside: dict[str, list[str]] = {}
        for name, flow in self.flows.items():
            place = kind_of(flow), name
            _check_approval(flow.approval, f'"{name}"', (*place, "approval"))
            if isinstance(flow, Team):
                _check_names(list(flow.members), self.agents, f'team "{name}" has the member', (*place, "members"))
            if not isinstance(flow, Workflow):
                continue
            for key, step in flow.nodes.items():
                who, at = f'step "{key}" of workflow "{name}"', (*place, "nodes", key)
                _check_names(
                    names([step.target] if step.target else []),
                    self.agents if step.router else self.targets,
                    f"{who} runs",
                    at,
                )
                if step.params and not isinstance(self.targets[names([step.target])[0]], Workflow):
                    raise DefinitionError(f"{who} has params, which only a workflow takes. Use its prompt.", at)
                self._check_tools(names([step.tool] if step.tool else []), f"{who} calls the tool", at)
            check_graph(flow)
            inside[name] = [*names([step.target for step in flow.nodes.values() if step.target])]
        try:
            TopologicalSorter(inside).prepare()
        except CycleError as error:
            raise DefinitionError(
                f"workflows run each other for ever: {' -> '.join(error.args[1])}.", ("workflows", error.args[1][0])
            ) from None

    def server_of(self, tool: str) -> str | None:
        """The MCP server that a listed name stands for, or is a tool of."""
        server = tool.partition(".")[0]
        return server if server in self.config.mcp and tool not in self.tools else None

    def users_of(self, server: str) -> list[str]:
        listing = (name for name, agent in self.agents.items() if server in map(self.server_of, names(agent.tools)))
        return list(dict.fromkeys([*listing, *self.config.mcp[server].agents]))

    def _check_tools(self, listed: Sequence[str], subject: str, place: Place) -> None:
        for index, name in enumerate(listed):
            if name not in self.tools and name in self._built_in:  # Made only now, as it may need an extra.
                self.tools[name] = self._built_in[name]({}, self.folder)
            elif name not in self.tools and not self.server_of(name):
                hint = suggest(name, [*self.tools, *self._built_in, *self.config.mcp])
                raise DefinitionError(f'{subject} "{name}", which does not exist.{hint}', (*place, index))

    def provider(self, name: str) -> Provider:
        given = self.config.providers.get(name)
        fields = {key: getattr(given, key) for key in given.model_fields_set} if given else {}
        if given and given.auth is not None:  # It stands in for the built-in key.
            place = "providers", name, "auth"
            auth = given.auth if callable(given.auth) else load_function(str(given.auth), self.folder, place)
            fields = {"api_key_env": None, **fields, "auth": auth}
        return Provider.parse(PRESETS.get(name, {}) | fields)

    def plan(self, tenant: Tenant) -> Plan:
        return self.config.plans[tenant.plan] if tenant.plan else _NO_PLAN

    def quota(self, tenant: Tenant) -> Quota | None:
        return tenant.quota or self.plan(tenant).quota

    def _check(self) -> None:
        for name, provider in self.config.providers.items():
            if name == LOCAL:
                raise DefinitionError(
                    '"local" is the embedded model, so a provider needs another name.', ("providers", name)
                )
            if provider.base_url is None and name not in PRESETS:
                raise DefinitionError(f'provider "{name}" needs a base_url.', ("providers", name))
            self.provider(name)
        self.check_model(self.config.model, ("model",))
        for index, model in enumerate(self.config.fallbacks):
            self.check_model(model, ("fallbacks", index))
        if problem := templates.mistake(self.config.instructions):
            raise DefinitionError(f"the app's prompt {problem}", ("instructions",))
        for tool in self.tools.values():
            entries = [("tools", i) for i, entry in enumerate(self.config.tools) if entry.name == tool.name]
            _check_approval(tool.approval, f'tool "{tool.name}"', entries[0] if entries else ())
        self.check_model(self.config.embedder, ("embedder",))
        for name, server in self.config.mcp.items():
            _check_names(
                server.agents, self.agents, f'the MCP server "{name}" is for the agent', ("mcp", name, "agents")
            )
            for rule in (server.approval, *(tool.approval for tool in server.tools.values())):
                _check_approval(rule, f'the MCP server "{name}"', ("mcp", name))
            if name in self.tools or name in self._built_in:
                raise DefinitionError(f'the MCP server "{name}" has the name of a tool.', ("mcp", name))
        for agent in self.agents.values():
            self._check_agent(agent, self.targets, ("agents", agent.name))
        self._check_flows()
        owners: list[Target | AnyTool] = [*self.targets.values(), *self.tools.values()]
        for owner in owners:
            if owner.guards or isinstance(owner, Team):
                self._gather_guards(owner, ("tools",) if isinstance(owner, Tool) else (kind_of(owner), owner.name))
        for name, plan in self.config.plans.items():
            _check_names(
                names(plan.agents or ()), self.targets, f'plan "{name}" has the agent', ("plans", name, "agents")
            )
            self._check_tools(names(plan.tools or ()), f'plan "{name}" has the tool', ("plans", name, "tools"))
            for index, model in enumerate(plan.models or ()):
                self.check_model(model, ("plans", name, "models", index))
        for tenant in self.config.tenants.values():
            self.check_tenant(tenant)

    def check_model(self, model: str | None, place: Place = ()) -> None:
        if model is None or model == LOCAL or model.partition(":")[0] in self.own_models:
            return
        provider, _, name = model.partition(":")
        known = [LOCAL, *self.providers]
        if not name:
            hint = suggest(model, [LOCAL]) or ' Write provider:model, or "local" for the embedded one.'
            raise DefinitionError(f'"{model}" is not a model.{hint}', place)
        if provider not in known:
            hint = suggest(provider, known) or f' Add it under "providers", or use one of: {", ".join(known)}.'
            raise DefinitionError(f'the provider "{provider}" does not exist.{hint}', place)

    def _check_agent(self, agent: Agent, peers: Collection[str], place: Place) -> None:
        who, delegates, tools = f'agent "{agent.name}"', names(agent.delegates), names(agent.tools)
        self.check_model(agent.model, (*place, "model"))
        for index, model in enumerate(agent.fallbacks or ()):
            self.check_model(model, (*place, "fallbacks", index))
        if agent.memory and agent.memory.tools and (own := sorted(self._own_tools.intersection(MEMORY_TOOLS))):
            raise DefinitionError(
                f'{who} has a memory, whose tool "{own[0]}" has the name of one of yours.', (*place, "memory")
            )
        if agent.output and agent.pass_through:
            raise DefinitionError(
                f"{who} has an output, which an answer that is passed through would skip.", (*place, "output")
            )
        if agent.input and agent.input.schema.get("type", "object") != "object":
            raise DefinitionError(
                f"the input of {who} must be an object, as a call's arguments are.", (*place, "input")
            )
        self._check_tools(tools_of(agent), f"{who} lists the tool", (*place, "tools"))
        _check_names(delegates, peers, f"{who} delegates to", (*place, "delegates"))
        _check_names(names(agent.transfers), peers, f"{who} transfers to", (*place, "transfers"))
        _check_names(
            names(agent.pass_through),
            delegates,
            f"{who} passes through",
            (*place, "pass_through"),
            "is not among its delegates",
        )
        _check_approval(agent.approval, who, (*place, "approval"))
        if flow := next((name for name in names(agent.transfers) if name in self.flows), None):
            raise DefinitionError(
                f'{who} transfers to "{flow}", but only an agent can take over. Delegate to it.', (*place, "transfers")
            )
        if agent.name in names(agent.transfers):
            raise DefinitionError(f"{who} transfers to itself.", (*place, "transfers"))
        if agent.must_delegate and not (delegates or agent.transfers):
            raise DefinitionError(f"{who} must delegate, but has no delegates.", (*place, "must_delegate"))
        if clash := next((name for name in delegates if ASK + name in tools), None):
            raise DefinitionError(f'{who} has a tool named "{ASK}{clash}", as its delegate is.', (*place, "tools"))
        for key in ("persona", "role", "instructions"):
            if problem := templates.mistake(getattr(agent, key)):
                raise DefinitionError(f"the prompt of {who} {problem}", (*place, key))

    def check_tenant(self, tenant: Tenant) -> None:
        who, place = f'tenant "{tenant.name}"', ("tenants", tenant.name)
        if tenant.plan is not None:
            _check_names([tenant.plan], self.config.plans, f"{who} is on the plan", (*place, "plan"))
        if problem := templates.mistake(tenant.instructions):
            raise DefinitionError(f"the prompt of {who} {problem}", (*place, "instructions"))
        plan = self.plan(tenant)
        own = [name for name in agents_of(tenant) if name not in self.agents]
        for name, agent in agents_of(tenant).items():
            at = (*place, "agents", name)
            if name in self.agents:
                self._check_override(agent, plan, own, who, at)
            else:
                self._check_own(agent, plan, own, who, at)

    def _check_override(self, agent: Agent, plan: Plan, own: list[str], who: str, place: Place) -> None:
        allowed = [*(self.targets if plan.agents is None else names(plan.agents)), *own]
        if agent.name not in allowed:
            raise DefinitionError(f'{who} overrides "{agent.name}", which is not in its plan.', place)
        if fixed := sorted(agent.model_fields_set - {"name", *OVERRIDABLE}):
            problem = f'{who} sets "{fixed[0]}" of "{agent.name}", but may override only {", ".join(OVERRIDABLE)}.'
            raise DefinitionError(problem, (*place, fixed[0]))
        subject = f'{who} has "{agent.name}"'
        _check_names(
            names(agent.delegates), allowed, f"{subject} delegate to", (*place, "delegates"), "is not in its plan"
        )
        self.check_model(agent.model, (*place, "model"))
        # The name of a local model is a path to read or a repository to download, so "everything" does not cover it.
        if agent.model and (plan.models or agent.model.startswith(f"{LOCAL}:")):
            _check_names([agent.model], plan.models or (), f"{subject} use", (*place, "model"), "is not in its plan")

    def _check_own(self, agent: Agent, plan: Plan, own: list[str], who: str, place: Place) -> None:
        peers, by_name = [*names(plan.agents or ()), *own], names(plan.tools or ())
        if not agent.instructions:
            hint = suggest(agent.name, self.agents if plan.agents is None else names(plan.agents))
            problem = f'{who} adds the agent "{agent.name}" without instructions.{hint}'
            raise DefinitionError(problem, place)
        if agent.name in self.flows or agent.guards:
            problem = (
                "gives it guards, which only the operator can"
                if agent.guards
                else "gives it the name of a team, a workflow or a remote agent"
            )
            raise DefinitionError(f'{who} adds the agent "{agent.name}", but {problem}.', place)
        if agent.settings and agent.settings.extra:
            raise DefinitionError(f'{who} may not set "extra", which could get round its plan.', (*place, "settings"))
        if any(document.file is not None for document in agent.documents):
            raise DefinitionError(f"{who} may give documents only as text, not as files.", (*place, "documents"))
        for key, used, granted in (
            ("tools", tools_of(agent), [*by_name, *(t for t in names(agent.tools) if self.server_of(t) in by_name)]),
            ("delegates", names(agent.delegates), peers),
            ("transfers", names(agent.transfers), peers),
            ("model", [agent.model] if agent.model else [], plan.models or ()),
            ("fallbacks", agent.fallbacks or (), plan.models or ()),
        ):
            subject = f'the agent "{agent.name}" of {who} uses'
            _check_names(used, granted, subject, (*place, key), "its plan does not grant by name")
        self._check_agent(agent, peers, place)


def agents_of(tenant: Tenant) -> dict[str, Agent]:
    """A tenant's agents as they are once validated, whichever form they were given in."""
    return tenant.agents  # type: ignore[return-value]


def _check_names(
    used: Sequence[str], known: Collection[str], subject: str, place: Place, problem: str = "does not exist"
) -> None:
    for index, name in enumerate(used):
        if name not in known:
            raise DefinitionError(f'{subject} "{name}", which {problem}.{suggest(name, known)}', (*place, index))


def _check_approval(approval: object, who: str, place: Place) -> None:
    when = approval.when if isinstance(approval, Approval) else None
    if isinstance(when, str) and (problem := templates.mistake(f"{{{{ {when} }}}}", templates.CONDITION_VARIABLES)):
        raise DefinitionError(f"the approval of {who} {problem}", place)
