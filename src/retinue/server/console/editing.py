"""Agents, teams and workflows as YAML, and what the forms that edit them may offer."""

import asyncio
from typing import Any

from msgspec import Struct

from retinue.definitions.agent import names
from retinue.definitions.source import BadText, read_typed, write_yaml
from retinue.definitions.team_templates import all_templates
from retinue.errors import DefinitionError, NotFound
from retinue.runtime.management import Definitions
from retinue.runtime.stored import Change
from retinue.server.bodies import Body, OfTenant, Seq
from retinue.server.routing import Call, Routes

routes = Routes()
KINDS = ("agents", "teams", "workflows")


class OfVersion(OfTenant, kw_only=True):
    version: Seq | None = None


class Saving(OfTenant, kw_only=True):
    dry_run: bool = False


class Text(Body, kw_only=True):
    text: str


class Mistake(Struct):
    """It has no `line` if it is in another definition, which this one would break."""

    message: str
    line: int | None


class Outcome(Struct):
    """One or the other. Half-typed text is what an editor normally sends, so a mistake is no error of the request."""

    change: Change | None = None
    mistake: Mistake | None = None


class Choices(Struct):
    agents: list[str]
    tools: list[str]
    models: list[str]
    servers: list[str] = []
    templates: dict[str, Any] = {}


@routes.get("/console/choices", "operator", listed=False)
async def get_choices(call: Call, query: OfTenant) -> Choices:
    """For the definitions that are for all. With a tenant, what its plan grants to its own agents."""
    host = call.app.host
    await host.refresh(now=True)
    catalog = host.catalog
    if tenant := call.access.tenant(query.tenant):
        plan = catalog.plan(await host.rosters.tenant(tenant))
        return Choices(list(names(plan.agents or ())), list(names(plan.tools or ())), list(plan.models or ()))
    # A guard that is a function is kept among the tools, but no agent may list it.
    checks = [*map(catalog.guards_of, catalog.targets.values()), *map(catalog.guards_of, catalog.tools.values())]
    guards = {name for each in checks for name in (*each.input, *each.output) if name not in catalog.agents}
    used = [catalog.config.model, *catalog.config.fallbacks, *(agent.model for agent in catalog.agents.values())]
    used += [model for plan in catalog.config.plans.values() for model in plan.models or ()]
    models, tools = sorted({model for model in used if model}), sorted(catalog.tools.keys() - guards)
    return Choices(sorted(catalog.targets), tools, models, sorted(catalog.config.mcp), all_templates())


@routes.get("/console/yaml/{kind}/{name}", "manage", listed=False)
async def get_yaml(call: Call, kind: str, name: str, query: OfVersion) -> Text:
    """As it stands, or as it was. A version that removed it is empty."""
    definitions = Definitions(call.access, query.tenant)
    if query.version is None:
        body: dict[str, Any] | None = (await definitions.get(_known(kind), name)).definition
    else:
        bodies = {entry.version: entry.body for entry in await definitions.history(_known(kind), name)}
        if query.version not in bodies:
            raise NotFound(f"{name!r:.60} has no version {query.version}.")
        body = bodies[query.version]
    return Text(text=await asyncio.to_thread(write_yaml, body) if body else "")


@routes.put("/console/yaml/{kind}/{name}", "manage", listed=False)
async def put_yaml(call: Call, kind: str, name: str, query: Saving, body: Text) -> Outcome:
    definitions, here = Definitions(call.access, query.tenant), (_known(kind), name)
    if kind != "agents":
        call.access.principal.require("operator")
    try:
        source = await asyncio.to_thread(read_typed, body.text)
    except BadText as error:
        return Outcome(mistake=Mistake(error.problem, error.line))
    try:
        changes = await definitions.apply({kind: {name: source.data}}, dry_run=query.dry_run)
    except DefinitionError as error:
        line = source.line_of(error.place[2:]) if error.place[:2] == here else None
        return Outcome(mistake=Mistake(str(error).removeprefix(f"{kind}.{name}: "), line))
    return Outcome(next(change for change in changes if change.kind == kind))


def _known(kind: str) -> str:
    if kind not in KINDS:
        raise NotFound(f"only {', '.join(KINDS)} are edited as YAML.")
    return kind
