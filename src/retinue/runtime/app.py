"""The app: definitions, a store, and the runs that join them."""

import asyncio
import os
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from retinue.definitions.agent import Target
from retinue.definitions.config import find_file, kind_of
from retinue.definitions.limits import Duration
from retinue.definitions.mcp import McpServer
from retinue.definitions.provider import Provider
from retinue.definitions.resolve import resolve
from retinue.definitions.roster import Roster
from retinue.definitions.schedule import Schedule
from retinue.definitions.tenant import DEFAULT_TENANT, Plan, Tenant
from retinue.definitions.tool import AnyTool
from retinue.errors import DefinitionError, InputError, NotFound, suggest
from retinue.kernel.events import ApprovalRequested, Event, RunStopped
from retinue.kernel.messages import Message, for_people
from retinue.kernel.past import inherit
from retinue.kernel.projection import Audience
from retinue.kernel.state import Status
from retinue.models.protocol import Model
from retinue.runtime import archive, audit, dispatch, retention, review, steering, submission, usage, watch
from retinue.runtime.building import Parts, build
from retinue.runtime.connectors import Connectors
from retinue.runtime.diagram import mermaid
from retinue.runtime.forecast import Forecast, check_waiting
from retinue.runtime.host import Host
from retinue.runtime.keys import Keys
from retinue.runtime.options import LimitsLike, RunOptions, as_data, as_seconds, check_choice, check_ids
from retinue.runtime.preview import Preview, preview
from retinue.runtime.provider_keys import ProviderKeys
from retinue.runtime.run import Run, finish
from retinue.runtime.schedules import Schedules
from retinue.runtime.secrets import Secrets, gather
from retinue.runtime.stored import Applicable, Change, StoredCatalog
from retinue.runtime.usage import Per, UsageRow
from retinue.runtime.worker import SLOTS, TENANT_SLOTS, Duty, Worker, worker_for
from retinue.store import mail, runs, switches
from retinue.store.database import database_at
from retinue.store.runs import RunInfo
from retinue.store.switches import Kind, Switch

if TYPE_CHECKING:
    from retinue.memory import Memory

Location = str | os.PathLike[str]


class Retinue:
    """Use it inside `async with`. The keyword arguments up to `retention` are the keys of retinue.yaml.

    Args:
        model: The default for every agent: "provider:model", "local", or an object with a `reply` method.
        embedder: For memory: "local", "provider:model", or an Embedder.
        tools: Those that agents list by name only.
        db: The store; else $RETINUE_DB, else .retinue/retinue.db. ":memory:" keeps nothing.
        connectors: As the file's key.
        deps: What tools get as `ctx.deps`. An async context manager is entered, and lives as long as the app.
        resolve_tenant: Finds a tenant that is not among `tenants`, or returns None.
        secrets: What tools get as `ctx.secrets`, or a function of (tenant, user) that returns them.
    """

    def __init__(
        self,
        agents: Sequence[Target],
        *,
        name: str = "default",
        providers: Mapping[str, Provider | Mapping[str, Any] | Model] | None = None,
        fallbacks: Sequence[str] = (),
        instructions: str = "",
        mcp: Mapping[str, McpServer | Mapping[str, Any]] | None = None,
        limits: LimitsLike | None = None,
        plans: Mapping[str, Plan | Mapping[str, Any]] | Sequence[Plan] | None = None,
        tenants: Mapping[str, Tenant | Mapping[str, Any]] | Sequence[Tenant] | None = None,
        schedules: Mapping[str, Schedule | Mapping[str, Any]] | Sequence[Schedule] | None = None,
        retention: Duration | None = None,
        db: Location | None = None,
        **parts: Unpack[Parts],
    ) -> None:
        fields: dict[str, Any] = {
            "name": name,
            "providers": providers or {},
            "agents": [],
            "teams": [],
            "workflows": [],
        }
        for target in [agents] if isinstance(agents, Target) else agents:
            fields[kind_of(target)].append(target)
        fields |= {"fallbacks": fallbacks, "instructions": instructions, "mcp": mcp, "limits": limits}
        fields |= {"plans": plans, "tenants": tenants, "schedules": schedules, "retention": retention}
        self._adopt(build(fields, Path(), parts), db)

    @classmethod
    def load(cls, path: Location = ".", *, db: Location | None = None, **parts: Unpack[Parts]) -> Self:
        """The app in a YAML or JSON file, or in a folder's retinue.yaml. `model` replaces the file's default."""
        from retinue.definitions.source import read_source

        app, source = cls.__new__(cls), read_source(find_file(Path(path)))
        try:
            if not isinstance(source.data, dict):
                raise DefinitionError('the file should hold keys such as "model" and "agents".')
            app._adopt(build(source.data, source.path.parent, parts), db)
            if not app.host.catalog.targets:
                raise DefinitionError("there are no agents.", ("agents",))
        except DefinitionError as error:
            raise source.locate(error) from error.__cause__
        return app

    def _adopt(self, host: Host, db: Location | None) -> None:
        self.host, self.db, self.name, self.catalog = host, db, host.catalog.config.name, StoredCatalog(host)
        self.keys, self.connectors, self.schedules = Keys(host), Connectors(host), Schedules(host)
        self.provider_keys = ProviderKeys(host)
        self._exits = AsyncExitStack()

    @property
    def memory(self) -> "Memory":
        """Create, search, list, delete and index."""
        return self.host.memory

    async def __aenter__(self) -> Self:
        host = self.host
        if host.store:
            raise InputError("the app is already open.")
        db = database_at(self.db)
        await db.open()
        async with AsyncExitStack() as exits:
            exits.push_async_callback(db.close)
            host.open(db, exits)
            await host.refresh()
            if isinstance(given := host.deps, AbstractAsyncContextManager):
                entered = await exits.enter_async_context(given)
                host.deps = given if entered is None else entered
                exits.callback(setattr, host, "deps", given)
            exits.push_async_callback(self.drain)
            if (kept := host.catalog.config.retention) is not None:
                exits.callback(asyncio.create_task(retention.keep_pruned(host, as_seconds(kept))).cancel)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()

    async def drain(self) -> None:
        """Pauses the runs that this process drives, and any that it starts later, so that another can resume them."""
        host = self.host
        host.closing = True
        for driver in host.drivers.values():
            driver.notify()
        if host.worker:
            await host.worker.stop()
        while host.drivers:
            await asyncio.wait([driver.task for driver in host.drivers.values()])
        host.bulletin.poke_all()

    def worker(self, *, slots: int = SLOTS, tenant_slots: int = TENANT_SLOTS) -> Worker:
        """Inside `async with`, drives submitted runs and those of dead workers. Leaving it drains the app."""
        duties: list[Duty] = [self.host.start_local_models, partial(retention.scrub_if_needed, self.host)]
        duties += [*self.connectors.duties(), *self.schedules.duties()]
        return worker_for(self.db)(self.host, duties, self.drain, slots, tenant_slots)

    async def submit(
        self, target: str, input: str = "", *, idempotency_key: str | None = None, **options: Unpack[RunOptions]
    ) -> Run:
        """Stores a run for a worker to drive, and returns at once. The same key again gives the same run."""
        if options.get("secrets"):
            raise InputError("secrets are never stored, so a worker cannot get them. Give the app a secrets resolver.")
        return await self.get(await submission.submit(self.host, target, input, options, idempotency_key))

    async def run(self, target: str, input: str = "", **options: Unpack[RunOptions]) -> Run:
        """Runs an agent until it ends, waits or halts."""
        journal, stage = await dispatch.prepare(self.host, target, input, options)
        if steered := await steering.steer(self.host, journal):
            async for _ in self._join(*steered, "operator", options):
                pass
            return Run(
                self.host,
                await dispatch.load(self.host, await dispatch.find(self.host, steered[0])),
                options.get("secrets"),
            )
        return Run(self.host, await finish(dispatch.start(self.host, journal, stage)), options.get("secrets"))

    async def stream(
        self, target: str, input: str = "", *, audience: Audience = "operator", **options: Unpack[RunOptions]
    ) -> AsyncIterator[Event]:
        """`run`, as events, tokens among them. Leaving the loop early does not stop the run."""
        check_choice("audience", audience, Audience)
        journal, stage = await dispatch.prepare(self.host, target, input, options)
        if steered := await steering.steer(self.host, journal):
            async for event in self._join(*steered, audience, options):
                yield event
            return
        async for events in watch.drive(dispatch.start(self.host, journal, stage), audience):
            for event in events:
                yield event

    async def _join(self, run_id: str, after: int, audience: Audience, options: RunOptions) -> AsyncIterator[Event]:
        """Follows a run that was steered to its next stop, and drives it there if nobody else does."""
        run, stopped = await self.get(run_id), False
        async for event in run.watch(after=after, audience=audience):
            stopped = isinstance(event, RunStopped)
            yield event
        if not stopped:
            async for event in run.stream(secrets=options.get("secrets"), audience=audience):
                yield event

    async def create(self, target: str, input: str = "", **options: Unpack[RunOptions]) -> Run:
        """Stores a pending run, to be stepped or resumed."""
        journal, stage = await dispatch.prepare(self.host, target, input, options)
        if steered := await steering.steer(self.host, journal):
            return await self.get(steered[0])
        await dispatch.store_pending(self.host, journal)
        if stage.tracer:
            stage.tracer.close(journal.state)
        return Run(self.host, journal.state, options.get("secrets"))

    async def get_ready(self, target: str, **options: Unpack[RunOptions]) -> None:
        """Raises whatever such a run would be refused for, and starts its local model, so that the first is quick."""
        await dispatch.prepare(self.host, target, "-", options, traced=False)

    async def get(self, run_id: str, *, tenant: str | None = None, user: str | None = None) -> Run:
        """A stored run. With `tenant` or `user`, anybody else's is not found."""
        return Run(self.host, await dispatch.load(self.host, await dispatch.find(self.host, run_id, tenant, user)))

    async def get_by_approval(self, approval_id: str, *, tenant: str | None = None, user: str | None = None) -> Run:
        """The run that an approval belongs to."""
        try:
            return await self.get(approval_id.rpartition(".")[0], tenant=tenant, user=user)
        except NotFound:
            raise NotFound(f"the approval {approval_id!r:.80} does not exist.") from None

    async def approvals(self, *, tenant: str | None = None, user: str | None = None) -> list[ApprovalRequested]:
        """The pending approvals of all runs, oldest first."""
        check_ids(tenant=tenant, user=user)
        return await self.host.db.read(mail.pending_approvals(self.host.clock.now().timestamp(), None, tenant, user))

    async def runs(
        self,
        *,
        tenant: str | None = None,
        user: str | None = None,
        conversation: str | None = None,
        status: Status | None = None,
        limit: int = 50,
        before: str | None = None,
    ) -> list[RunInfo]:
        """Stored runs, newest first. For the next page, pass the last one's id as `before`."""
        check_ids(tenant=tenant, user=user, conversation=conversation, before=before)
        check_choice("status", status or "pending", Status)
        if limit < 1:
            raise InputError("limit must be 1 or more.")
        query = runs.newest(limit, before, tenant=tenant, user_id=user, conversation=conversation, status=status)
        return [row.info for row in await self.host.db.read(query)]

    async def history(self, conversation: str, *, tenant: str | None = None, user: str | None = None) -> list[Message]:
        """A conversation's messages, without those that a guard of output withholds."""
        check_ids(tenant=tenant, user=user, conversation=conversation)
        tenant = tenant or (await self.host.rosters.tenant(None)).name
        rows = await self.host.db.read(runs.in_conversation(tenant, user, conversation))
        begun = [row for row in rows if row.info.status != "pending" or row.info.tokens or row.forked_from]
        journals = (await self.host.db.read(runs.lineage(begun[-1].key)))[1] if begun else []
        return for_people(inherit(journals, to_show=True).messages)

    async def roster(self, tenant: str | None = None) -> Roster:
        """The agents, tools, models and limits that a tenant gets."""
        await self.host.refresh()
        return (await self.host.rosters.get(tenant))[1].roster

    async def apply(self, source: Applicable, *, tenant: str | None = None, dry_run: bool = False) -> list[Change]:
        """Stores the definitions of a file or a mapping in the catalog. `app.catalog` has the rest."""
        return await self.catalog.apply(source, tenant=tenant, dry_run=dry_run)

    async def mcp_tools(
        self, server: str | McpServer, *, tenant: str | None = None, secrets: Secrets | None = None
    ) -> list[AnyTool]:
        """Asks an MCP server what it offers."""
        known, tenant = self.host.catalog.config.mcp, tenant or DEFAULT_TENANT
        if isinstance(server, str) and server not in known:
            raise NotFound(f'the MCP server "{server}" does not exist.{suggest(server, known)}')
        found = await gather(self.host.secrets, tenant, None, secrets)
        return (await self.host.mcp.listing(known[server] if isinstance(server, str) else server, tenant, found)).tools

    async def preview(self, agent: str, input: str = "...", **options: Unpack[RunOptions]) -> Preview:
        """The first request that an agent would be sent. Nothing is sent."""
        return await preview(self.host, agent, input, options)

    async def diagram(self, tenant: str | None = None) -> str:
        """A Mermaid flowchart of a tenant's agents, teams and workflows, or without one, of them all."""
        return mermaid(await self.roster_or_all(tenant))

    async def roster_or_all(self, tenant: str | None) -> Roster:
        await self.host.refresh()
        return await self.roster(tenant) if tenant else resolve(self.host.catalog, Tenant(name=DEFAULT_TENANT))

    async def check(self, tenant: str | None = None) -> list[str]:
        """Warnings for one tenant, or for all that are listed and for every plan."""
        return await review.warnings(self.host, tenant)

    async def check_waiting(self) -> Forecast:
        """Which unfinished runs these definitions would break or change. It writes nothing."""
        return await check_waiting(self.host)

    async def usage(
        self,
        tenant: str | None = None,
        *,
        since: date | None = None,
        until: date | None = None,
        per: Per = "month",
        by: Collection[str] = ("agent", "model"),
    ) -> list[UsageRow]:
        """The ledger, summed by tenant, period and `by`. `since` and `until` are days in UTC, and are included."""
        check_ids(tenant=tenant)
        return await usage.report(
            self.host, tenant, since or date.min, until or date.max, per, [by] if isinstance(by, str) else by
        )

    async def kill_switch(
        self,
        on: bool,
        *,
        tenant: str | None = None,
        agent: str | None = None,
        tool: str | None = None,
        reason: str = "",
    ) -> None:
        """Turns the switch for one tenant, agent or tool, or else the one for everything, in every process."""
        check_ids(tenant=tenant, agent=agent, tool=tool)
        named: list[tuple[Kind, str | None]] = [("tenant", tenant), ("agent", agent), ("tool", tool)]
        chosen = [(kind, name) for kind, name in named if name] or [("all", "")]
        if len(chosen) > 1:
            raise InputError("a kill switch is for a tenant, an agent or a tool: name only one.")
        flip = switches.flip(*chosen[0], on, as_data("the reason", reason), self.host.clock.now())
        action = audit.action(self.host, f"kill_switch.{'on' if on else 'off'}", " ".join(chosen[0]).strip(), tenant)
        await audit.write(self.host, flip, action, every_app=True)
        for driver in self.host.drivers.values():
            driver.notify()

    async def kill_switches(self) -> list[Switch]:
        """Those that are on."""
        return await self.host.read_switches()

    async def import_run(self, document: str | bytes) -> Run:
        """Stores what `Run.export` or `export` wrote, and returns its last run. One that had not ended is halted."""
        if not (ids := await archive.load(self.host, document)):
            raise InputError("the export holds no runs.")
        run = await self.get(ids[-1])
        await audit.write(self.host, None, audit.action(self.host, "runs.imported", run.id, run.tenant))
        return run

    async def export(self, tenant: str, *, user: str | None = None, conversation: str | None = None) -> str:
        """All that `erase` would remove, as one JSON document."""
        check_ids(tenant=tenant or "", user=user, conversation=conversation)
        return await archive.export_owned(self.host, tenant, user, conversation)

    async def erase(self, tenant: str, *, user: str | None = None, conversation: str | None = None) -> int:
        """Cancels and removes, for good, the runs of a tenant, a user, or a conversation and its forks. Counts them."""
        check_ids(tenant=tenant or "", user=user, conversation=conversation)
        return await retention.erase(self.host, tenant, user, conversation)

    async def prune(self, older_than: Duration, *, tenant: str | None = None) -> int:
        """Removes the runs that ended that long ago and that no other run needs. Counts them."""
        check_ids(tenant=tenant)
        return await retention.prune(self.host, as_seconds(older_than), None, tenant)
