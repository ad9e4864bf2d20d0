"""An app's runs, as one principal may use them. Every protocol goes through this, so the rules are the same in each."""

import time
from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import Any, Self, Unpack

from msgspec import UNSET

from retinue.definitions.limits import NODE_DEFAULTS, Caps, tighten
from retinue.definitions.provider import LOCAL
from retinue.definitions.roster import Roster
from retinue.definitions.workflow import Team
from retinue.errors import Conflict, Forbidden, InputError, NotFound, suggest
from retinue.kernel.events import Event
from retinue.kernel.messages import Attachment, Message
from retinue.kernel.projection import project_messages
from retinue.kernel.state import Status
from retinue.runtime import decisions, dispatch, submission, views, watch
from retinue.runtime.app import Retinue
from retinue.runtime.options import LimitsLike, RunOptions, as_caps, check_ids
from retinue.runtime.preview import SentPrompt, sent_prompt
from retinue.runtime.principal import Principal
from retinue.runtime.run import Run
from retinue.runtime.search import search
from retinue.runtime.views import ApprovalView, ListedRun, RunSummary, RunView, TargetView
from retinue.runtime.watch import Until, Watch
from retinue.store import blobs, due, ledger, mail, runs
from retinue.store.runs import RunRow

READS = "run", "approve", "manage"
"""The scopes of which any one may read runs."""


class Access:
    """Whatever is not the principal's to see is NotFound, and what it sees but may not do is Forbidden."""

    def __init__(self, app: Retinue, principal: Principal) -> None:
        self.app, self.principal, self.audience, self._host = app, principal, principal.audience, app.host

    @classmethod
    async def open(cls, app: Retinue, principal: Principal) -> Self:
        """A principal without a tenant, but for the operator, is the default tenant's."""
        if principal.is_operator:
            return cls(app, principal)
        await app.host.refresh()
        try:
            tenant = await app.host.rosters.tenant(principal.tenant)
        except InputError:  # Its text names other tenants.
            gone = f'the tenant "{principal.tenant}" does not exist.'
            raise Forbidden(gone if principal.tenant else "this app has tenants, and none is named.") from None
        return cls(app, principal if principal.tenant else replace(principal, tenant=tenant.name))

    def tenant(self, named: str | None = None) -> str | None:
        """The tenant that a request is about. It is None only for an operator who names none."""
        check_ids(tenant=named)
        if self.principal.tenant is not None and named not in (None, self.principal.tenant):
            raise Forbidden("that is another tenant's name.")
        return self.principal.tenant or named

    async def one_tenant(self, named: str | None = None) -> str:
        return self.tenant(named) or (await self.app.roster()).tenant

    def user(self, named: str | None = None) -> str | None:
        """The user whose things are asked for."""
        check_ids(user=named)
        return self.principal.user if self.principal.is_end_user else named

    async def targets(self, tenant: str | None = None) -> list[TargetView]:
        """What it may run."""
        roster = await self.app.roster(self.tenant(tenant))
        teams = {name for name, flow in self._host.catalog.flows.items() if isinstance(flow, Team)}
        return [views.target(roster.agents[name], name in teams) for name in self._runnable(roster)]

    async def start(self, target: str, input: str, *, key: str | None = None, **options: Unpack[RunOptions]) -> str:
        """The id of a run that is on disk, and that a worker will drive. `key` is an idempotency key."""
        return await submission.submit(self._host, target, input, await self._allowed(target, options), key)

    async def stream(
        self, target: str, input: str, *, key: str | None = None, until: Until = "stop", **options: Unpack[RunOptions]
    ) -> Watch:
        """The same, with all its events and tokens."""
        watches: list[Watch] = []

        def joined(run_id: str, after: int) -> None:
            watches.append(Watch(self._host, run_id, after, self.audience, until))

        await submission.submit(self._host, target, input, await self._allowed(target, options), key, joined)
        return watches[-1]

    async def watch(self, run_id: str, after: int | None = 0, until: Until = "stop") -> Watch:
        """With None for `after`, only what happens from now on."""
        last = await self._host.db.read(runs.last_seq((await self._find(run_id)).key))
        return Watch(self._host, run_id, last if after is None else min(after, last), self.audience, until)

    async def get(self, run_id: str) -> RunView:
        row, state = await dispatch.snapshot(self._host, (await self._find(run_id)).info.id)
        return views.whole(row, Run(self._host, state), state, self.audience)

    async def summary(self, run_id: str) -> RunSummary:
        return views.summary(await self._find(run_id), self.audience)

    async def events(self, run_id: str, after: int = 0, limit: int = 2**31) -> tuple[list[Event], int | None]:
        """Those that it may see of the next so many, and the seq to go on from if there may be more."""
        stored = await self._host.db.read(runs.journal((await self._find(run_id)).key, run_id, after, limit))
        return watch.shown(stored, self.audience), stored[-1].seq if len(stored) == limit else None

    async def prompt(self, run_id: str, seq: int) -> SentPrompt:
        """What the model call that starts at that event was sent."""
        row = await self._find(run_id)
        if not self.principal.is_operator:
            raise Forbidden("only the operator may read prompts.")
        return await sent_prompt(self._host, row, seq)

    async def attachment(self, run_id: str, content_hash: str, seq: int | None = None) -> tuple[Attachment, bytes]:
        """With the `seq` of the event that names it, the others are not read."""
        info = (await self._find(run_id)).info
        for event in (await (self.events(run_id, seq - 1, 1) if seq else self.events(run_id)))[0]:
            for item in getattr(event, "attachments", None) or ():
                if item.hash == content_hash and not item.url:
                    stored = await self._host.db.read(blobs.get((info.tenant, info.user or ""), [item.hash]))
                    return item, stored[item.hash]
        raise NotFound(f"{run_id} has no such attachment.")

    async def runs(
        self,
        limit: int,
        before: str | None = None,
        *,
        tenant: str | None = None,
        user: str | None = None,
        conversation: str | None = None,
        target: str | None = None,
        status: Status | None = None,
        words: str = "",
    ) -> list[ListedRun]:
        """Newest first."""
        check_ids(cursor=before, conversation=conversation, target=target)
        whose = {"app": self.app.name, "tenant": self.tenant(tenant), "user_id": self.user(user)}
        filters = whose | {"conversation": conversation, "target": target, "status": status}
        found = await search(self._host, words, limit, before, **filters)
        return [views.listed(row, input, self.audience) for row, input in found]

    async def conversations(
        self, limit: int, before: str | None = None, *, tenant: str | None = None, user: str | None = None
    ) -> list[RunSummary]:
        """The last run of each."""
        check_ids(cursor=before)
        query = runs.conversations(self.app.name, self.tenant(tenant), self.user(user), limit, before)
        return [views.summary(row, self.audience) for row in await self._host.db.read(query)]

    async def history(self, conversation: str, *, tenant: str | None = None, user: str | None = None) -> list[Message]:
        tenant, user = await self.one_tenant(tenant), self.user(user) or self.principal.user
        check_ids(conversation=conversation)
        if not await self._host.db.read(runs.in_conversation(tenant, user, conversation)):
            raise NotFound(f"the conversation {conversation!r:.80} does not exist.")
        return list(project_messages(await self.app.history(conversation, tenant=tenant, user=user), self.audience))

    async def turns(self, conversation: str, *, unfinished: bool = False) -> list[RunSummary]:
        """The runs of a conversation of its own, oldest first: those of its history, or all that have not ended."""
        check_ids(conversation=conversation)
        whose = await self.one_tenant(), self.principal.user, conversation
        query = runs.in_conversation(*whose, unfinished=True) if unfinished else runs.turns(*whose)
        rows = await self._host.db.read(query)
        return [views.summary(row, self.audience) for row in rows if row.info.app == self.app.name]

    async def started_with(self, key: str) -> str | None:
        """The id of the run that it started under that idempotency key."""
        request_id = submission.request_id(self._host, await self.one_tenant(), self.principal.user, key)
        row = await self._host.db.read(runs.of_request(request_id))
        return row.info.id if row else None

    async def approvals(
        self, limit: int, after: str | None = None, *, tenant: str | None = None, user: str | None = None
    ) -> list[ApprovalView]:
        """Oldest first, for so many runs after that one."""
        check_ids(cursor=after)
        whose, now = (self.app.name, self.tenant(tenant), self.user(user)), self._host.clock.now().timestamp()
        pending = await self._host.db.read(mail.pending_approvals(now, *whose, limit, after))
        seen = [views.approval(request, self.audience) for request in pending]
        if self.audience != "user":
            owners = await self._host.db.read(runs.owners({each.run_id for each in seen}))
            for each in seen:
                each.tenant, each.user = owners.get(each.run_id, (UNSET, UNSET))
        return seen

    async def run_of(self, approval_id: str) -> str:
        try:
            return (await self._find(approval_id.rpartition(".")[0])).info.id
        except NotFound:
            raise NotFound(f"the approval {approval_id!r:.80} does not exist.") from None

    async def decide(
        self,
        approval_id: str,
        approved: bool,
        *,
        arguments: Mapping[str, Any] | None = None,
        note: str | None = None,
        answer: Any = None,
        by: str | None = None,
        only_own: bool = False,
    ) -> str:
        """Records it, and has a worker carry the run on. Returns the run's id.

        `by` names the person, where the principal does not. With `only_own`, as for a chat client, it decides nothing
        but what was put to the run's own user.
        """
        who = self.principal
        state = await dispatch.load(self._host, row := await self._find(await self.run_of(approval_id)))
        if (request := state.approvals.get(approval_id)) and request.by == "user":
            who.require("run")
        elif request and only_own:
            raise Forbidden(f"{approval_id} is not for the user to decide.")
        by = who.user or by or (None if who.is_operator and not only_own else who.key or "auth")
        scopes = None if who.has("admin") else who.scopes
        given: dict[str, Any] = {"note": note, "arguments": arguments, "answer": answer, "given": None}
        try:
            await decisions.decide(self._host, state.id, approval_id, approved, by=by, scopes=scopes, **given)
        except Conflict:
            if who.is_end_user or not any(map(who.has, READS)):  # It is not told who decided.
                raise Conflict(f"the approval {approval_id} is no longer pending.") from None
            raise
        if state.status == "waiting":
            await self._host.db.write(due.adopt(row.key, time.time()))
        self._host.bulletin.work_is_due()
        return state.id

    async def cancel(self, run_id: str, node: str | None = None) -> None:
        await (await self._own(run_id, to_stop=True)).cancel(node)

    async def steer(self, run_id: str, message: str) -> None:
        run = await self._own(run_id)
        await self._roster_to_run(run.tenant, run.target)
        await run.steer(message)

    async def resume(self, run_id: str, *, limits: LimitsLike | None = None, step: bool = False) -> None:
        """Has a worker carry it on."""
        run = await self._own(run_id)
        caps = as_caps(limits)
        if caps and not self.principal.is_operator:
            roster = await self._roster_to_run(run.tenant, run.target)
            caps = _within(caps, roster, run.target)
            for agent in {run.target, run.agent} & roster.agents.keys():  # A resume raises the root's own limits too.
                caps = {name: min(cap, roster.agents[agent].limits.get(name, inf)) for name, cap in caps.items()}
            if self.principal.is_end_user:  # Its backend may have set them.
                caps = {name: min(cap, run.limits.get(name, inf)) for name, cap in caps.items()}
        await run.submit(limits=caps, step=step)

    async def fork(
        self, run_id: str, at: int | None = None, *, message: str | None = None, model: str | None = None
    ) -> str:
        """The id of the fork, which is pending."""
        run = await self._own(run_id)
        self._check_model(await self._roster_to_run(run.tenant, run.target), model)
        await self._admit(run.tenant, run.target)
        return (await run.fork(at, message=message, model=model)).id

    async def _admit(self, name: str, target: str) -> None:
        """Refuses a fork where a new run would be refused."""
        host = self._host
        host.refuse_if_closing()
        await host.refuse_if_switched_off(name, target)
        await host.db.read(due.refuse_backlog(self.app.name, name, submission.MOST_QUEUED))
        if quota := host.catalog.quota(await host.rosters.tenant(name)):
            now = host.clock.now().timestamp()
            await host.db.write(ledger.admit(name, now, quota.runs_per_minute, quota.runs_at_once))

    async def _find(self, run_id: str) -> RunRow:
        row = await dispatch.find(self._host, run_id, self.principal.tenant, self.user())
        if row.info.app != self.app.name:
            raise NotFound(f"the run {run_id!r:.80} does not exist.")
        return row

    async def _own(self, run_id: str, *, to_stop: bool = False) -> Run:
        """A run that it may act on, and not only read."""
        who, row = self.principal, await self._find(run_id)
        who.require(*(("run", "manage") if to_stop else ("run",)))
        if who.user not in (None, row.info.user):
            who.require("manage")
        state = await dispatch.load(self._host, row)
        if not to_stop and not who.agrees_with(state.started.context):
            raise Forbidden(f"{run_id} has another context than the one that you are bound to.")
        return Run(self._host, state)

    async def _allowed(self, target: str, options: RunOptions) -> RunOptions:
        who = self.principal
        who.require("run")
        roster = await self._roster_to_run(self.tenant(options.get("tenant")), target)
        self._check_model(roster, options.get("model"))
        allowed: RunOptions = {**options, "tenant": roster.tenant, "user": who.user or options.get("user")}
        if who.context:
            allowed["context"] = {**(options.get("context") or {}), **who.context}
        if (limits := options.get("limits")) and not who.is_operator:
            allowed["limits"] = _within(as_caps(limits), roster, target)
        return allowed

    async def _roster_to_run(self, tenant: str | None, target: str) -> Roster:
        roster = await self.app.roster(tenant)
        if target not in (runnable := self._runnable(roster)):
            hint = suggest(target, runnable) or ("" if self.principal.is_operator else " Only public ones can be run.")
            raise NotFound(f"there is no agent, team or workflow {target!r:.60} to run.{hint}")
        return roster

    def _runnable(self, roster: Roster) -> list[str]:
        any_of_them = self.principal.is_operator
        return [
            name for name, member in roster.agents.items() if member.public or (any_of_them and not member.guard_only)
        ]

    def _check_model(self, roster: Roster, model: str | None) -> None:
        """A local model's name is a path on this machine, or something to download."""
        if model is None or model in (roster.models or ()):
            return
        known = any(model == member.model for member in roster.agents.values())
        if not self.principal.is_operator or (model.startswith(f"{LOCAL}:") and not known):
            raise Forbidden(f"the model {model!r:.60} is not one that the plan grants by name.")


def _within(asked: Caps, roster: Roster, target: str) -> Caps:
    """No more than the run would get unasked. A node's default is not set here, as an agent's own may be higher."""
    usual = roster.limits_for(target, {})
    kept = {name: cap for name, cap in asked.items() if name in usual or cap < NODE_DEFAULTS.get(name, inf)}
    return {name: cap for name, cap in tighten(kept, usual).items() if name in kept}
