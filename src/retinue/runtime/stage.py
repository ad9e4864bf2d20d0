"""Everything that one drive needs, checked before it starts: agents, models, prices, tools and secrets."""

import asyncio
import logging
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import TYPE_CHECKING

from retinue.definitions.limits import Caps, Quota
from retinue.definitions.roster import Roster, narrow
from retinue.definitions.tenant import Tenant
from retinue.definitions.tool import AnyTool
from retinue.errors import InputError, ModelError, NotReady, RetinueError, ToolError
from retinue.kernel.events import RunStarted, Values
from retinue.kernel.state import RunState
from retinue.kernel.world import EVERYTHING, Stop, World
from retinue.runtime import secrets
from retinue.runtime.equipment import equip
from retinue.runtime.host import Host
from retinue.runtime.provider_keys import keys_of
from retinue.runtime.rosters import Cast
from retinue.runtime.secrets import Redactor, Secrets
from retinue.runtime.usage import billing_period, day_number
from retinue.store import runs
from retinue.store.ledger import Period
from retinue.tools.results import plain_text

if TYPE_CHECKING:
    from retinue.runtime.tracing import Tracer

log = logging.getLogger("retinue")
MAX_ERROR_CHARACTERS = 2000
_NOBODY = Cast(Roster("", {}, {}))


@dataclass
class Stage:
    world: World
    secrets: dict[str, str] = field(default_factory=dict)
    redact: Redactor = field(default_factory=lambda: Redactor(()))
    quota: Quota | None = None
    billing_day: int = 1
    tools: Mapping[str, AnyTool] = field(default_factory=dict)
    stops: dict[tuple[str, str], Stop] = field(default_factory=dict)
    """Those that hold for the whole drive, unlike kill switches."""
    blobs: dict[str, bytes] = field(default_factory=dict)
    """Attachments that are yet to be stored."""
    tracer: "Tracer | None" = None
    keys: Mapping[str, str] = field(default_factory=dict)
    """The tenant's own, by provider."""

    def describe(self, error: BaseException, *, quiet: bool = False) -> str:
        """What the user's code raised, fit to store. If it was we who cancelled it, that is raised again."""
        task = asyncio.current_task()
        if isinstance(error, KeyboardInterrupt | GeneratorExit) or (task and task.cancelling()):
            raise asyncio.CancelledError if isinstance(error, Exception) else error
        expected = quiet or isinstance(error, ToolError | ModelError)
        if not expected and log.isEnabledFor(logging.WARNING):
            log.warning("%s", self.redact(plain_text("".join(traceback.format_exception(error)).rstrip())))
        text = (
            str(error)
            if expected or isinstance(error, RetinueError)
            else "".join(traceback.format_exception_only(error))
        )
        return str(self.redact(plain_text(text.strip() or type(error).__name__)))[:MAX_ERROR_CHARACTERS]

    def period(self) -> Period | None:
        """The quota of tokens and cost that holds now, if there is one."""
        quota = self.quota
        if quota is None or (quota.tokens is None and quota.cost is None):
            return None
        start, end = billing_period(self.world.now.date(), quota.per, self.billing_day)
        cost = None if quota.cost is None else Decimal(str(quota.cost))
        return Period(day_number(start), day_number(end), quota.tokens, cost)


@contextmanager
def operators_concern() -> Iterator[None]:
    """What goes wrong inside is not the caller's doing, and may name variables, files and hosts."""
    try:
        yield
    except InputError as error:
        if isinstance(error, NotReady):
            raise
        raise NotReady(str(error)) from error.__cause__


def empty_stage(host: Host, stop: Stop | None = None) -> Stage:
    """For a drive that only reads its mail, or only halts."""
    world = World(_NOBODY.roster, _NOBODY.briefings(Values({}, {})), host.clock.now())
    return Stage(world, stops={EVERYTHING: stop} if stop else {})


async def set_stage(
    host: Host, tenant: Tenant, cast: Cast, started: RunStarted, limits: Caps, found: dict[str, str], holders: list[str]
) -> Stage:
    """Raises InputError for what would otherwise fail halfway: a missing key, variable or price."""
    world = World(cast.roster, cast.briefings(Values(started.context, started.params)), host.clock.now())
    quota = host.catalog.quota(tenant)
    costs = "max_cost" in limits or (quota is not None and quota.cost is not None)
    members = [
        world.briefing(agent).member for agent in dict.fromkeys(n for holder in holders for n in cast.reach(holder))
    ]
    first = dict.fromkeys(member.model for member in members if member.model)
    models = first | dict.fromkeys(model for member in members for model in member.fallbacks)
    costs = costs or any("max_cost" in member.limits for member in members)
    keys = keys_of(host, tenant.name)
    with operators_concern():
        for name in models:
            if name not in host.models.ready and name.partition(":")[0] not in keys:
                host.models.key(name)  # Before any download.
        for name in models:
            if name in first:
                await host.models.get(name, keys)
            world.rates[name], world.windows[name] = host.models.facts(name, world.now)
            if costs and world.rates[name] is None:
                raise NotReady(f'there is a cost limit, but "{name}" has no known price. Give its provider "prices".')
    world.is_down = lambda name: host.models.gate(name, keys).is_down(world.now.timestamp())
    if any(member.memory for member in members):
        await host.memory.ready()
    tools = {**host.catalog.tools, **cast.tools} if cast.tools or host.stand_ins else host.catalog.tools
    tools |= {name: replace(tools[name], invoke=invoke) for name, invoke in host.stand_ins.items() if name in tools}
    return Stage(world, found, host.redactor(found, *keys.values()), quota, tenant.billing_day, tools, keys=keys)


async def reset_stage(
    host: Host, state: RunState, asked: Caps, given: Secrets | None, *, can_retry: bool = False
) -> Stage:
    """For a run that was stored: its pinned roster, narrowed to what its tenant has now.

    With `can_retry`, a resolver that fails raises, instead of halting the run.
    """
    started = state.started
    try:
        await host.refresh(now=True)
        tenant, cast = await host.rosters.get(started.tenant, state.model)
    except RetinueError as error:
        if can_retry and not isinstance(error, InputError):
            raise
        return empty_stage(host, Stop("tenant_unresolved", str(error)))
    found = await secrets.gather(host.secrets, started.tenant, started.user, given)
    if missing := [name for name in started.secrets if name not in found]:
        message = f"it was started with secrets that it now lacks: {', '.join(missing)}. Resume it with them."
        return empty_stage(host, Stop("secrets_missing", message))
    live = [node for node in state.nodes.values() if node.status == "running"]
    holders = [started.target, *(node.agent for node in live)]
    cast = await equip(host, cast, holders, found)
    pinned = current = cast.roster
    if cast.hash != state.roster:
        pinned = await host.db.read(runs.roster(state.roster))
        cast = Cast(narrow(pinned, current), cast.tools, cast.servers)
    stage = await set_stage(
        host, tenant, cast, started, state.bound.limits | asked | cast.roster.ceilings, found, holders
    )
    for job in (job for node in live for job in (*node.todo, *node.open.values())):
        withdrawn = (server := host.catalog.server_of(job.call.name)) is not None and server not in cast.servers
        if job.call.name in pinned.tools and job.call.name not in stage.tools and not withdrawn:
            message = f'the tool "{job.call.name}" no longer exists. Restore it, or cancel the run.'
            stage.stops["call", job.call.id] = Stop("tool_changed", message)
    for name, spec in pinned.tools.items():
        if spec.address and name in current.tools and current.tools[name].address != spec.address:
            message = f'the server of "{name}" has another command or URL now. Restore it, or cancel the run.'
            stage.stops["tool", name] = Stop("tool_changed", message)
    return stage


def tracer_for(started: RunStarted, run_id: str) -> "Tracer | None":
    if "opentelemetry.trace" not in sys.modules:  # Then nobody has set up tracing, and its import is spared.
        return None
    from retinue.runtime import tracing

    return tracing.Tracer(started, run_id) if tracing.is_on() else None
