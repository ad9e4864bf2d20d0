"""The one loop. It records what has happened, asks the kernel what comes next, commits both, and only then acts."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator

from retinue.definitions.limits import Caps
from retinue.errors import Refused
from retinue.kernel import events as e
from retinue.kernel import stopping
from retinue.kernel.decide import next_events
from retinue.kernel.messages import as_text
from retinue.kernel.state import ENDED, Past, RunState
from retinue.kernel.world import EVERYTHING, Stop
from retinue.runtime.actions import Actions
from retinue.runtime.clock import Timer
from retinue.runtime.feed import Feed
from retinue.runtime.host import Host
from retinue.runtime.journal import Journal
from retinue.runtime.outcomes import Outcome, log_stop
from retinue.runtime.stage import Stage, log, tracer_for
from retinue.store import leases, ledger, mail, switches
from retinue.store.appends import Declined
from retinue.store.sql import Transaction

GRACE_SECONDS = 1.0
"""How long an urgent stop waits for a call whose outcome would otherwise be unknown."""
QUOTA_POLL_SECONDS = 0.05

Turn = Callable[[Journal], Awaitable[Past | e.RunPaused]]
"""Waits for the earlier runs of a conversation. Gives what they leave, or why this one cannot go yet."""


class Driver:
    """Drives one run, under its lease, until it stops. With `only_mail` it records the inbox and does no work."""

    def __init__(
        self,
        host: Host,
        journal: Journal,
        stage: Stage,
        *,
        limits: Caps | None = None,
        turn: Turn | None = None,
        only_mail: bool = False,
    ) -> None:
        self.journal, self.only_mail = journal, only_mail
        self.feeds: list[Feed] = []
        self.published = 0 if journal.opening else journal.state.seq
        self._host, self._stage, self._world, self._limits = host, stage, stage.world, limits or {}
        self._loop = asyncio.get_running_loop()
        self._actions = Actions(host, stage, self.feeds, self._wake)
        self._is_new = journal.opening is not None
        stage.blobs = journal.blobs
        if not (self._is_new or only_mail):
            stage.tracer = tracer_for(journal.state.started, journal.state.id)
        self._turn, self._queued = turn, turn is not None
        self._turn_task: asyncio.Future[Past | e.RunPaused] | None = None
        self._mail: dict[int, mail.Letter] = {}
        self._news = not self._is_new
        self._switch = -1
        self._woken = False
        self._waiter: asyncio.Future[None] | None = None
        self._deadline: Timer | None = None
        self._grace: Timer | None = None
        self._open_replies: dict[str, e.ModelStarted] = {}
        self._cancelled: str | None = None
        self._began = journal.state.seq, dict(journal.state.tallies)
        host.drivers[journal.state.id] = self
        self.task = asyncio.create_task(self._drive())
        self.task.add_done_callback(self._clean_up)
        self.accepted: asyncio.Future[None] = self._loop.create_future()
        """Done once a new run is on disk."""
        host.bulletin.driving(journal.state.id, self)
        if host.remotes:
            host.remotes.follow(self)

    def subscribe(self, feed: Feed) -> None:
        """Feeds it all that comes after `published`, led by the text so far of each open reply."""
        self.feeds.append(feed)
        for node_id, asked in self._open_replies.items():
            if text := "".join(self._world.streamed.get(node_id, ())):
                feed.put(e.NodeToken(node_id, asked.agent, text, asked.attempt, 0, run_id=asked.run_id))
        if self.task.done():
            feed.close()

    def notify(self) -> None:
        """There is mail, a switch has changed, the lease is in doubt, or the app is closing."""
        self._news = True
        self._wake()

    def cancel(self, reason: str) -> None:
        self._cancelled = reason
        self._wake()

    async def _drive(self) -> RunState:
        journal, world = self.journal, self._world
        if not self._is_new:
            self._host.keeper.keep(journal.lease, self.notify)
            if journal.state.status == "running":
                self._record([e.RunPaused("crash")])
                self._record(stopping.interrupt(journal.state, world, "crash"))
        while True:
            self._woken = world.out_of_breath = False
            await self._catch_up()
            world.now, world.closing = self._host.clock.now(), self._host.closing
            self._record(self._actions.results(journal.state))
            facts = len(journal.batch)
            self._record(self._decisions(journal.state))
            over = self.only_mail or (len(journal.batch) > facts and isinstance(journal.batch[-1], e.RunStopped))
            over = over or journal.state.status in ENDED
            if journal.batch or self._mail or over:
                try:
                    await self._commit(over)
                except Declined:
                    await self._retract(facts)
                    continue
            if over:
                return journal.state
            if not world.out_of_breath:
                await self._sleep()

    def _record(self, events: Iterable[e.Event]) -> None:
        for event in events:
            event.time = self._world.now
            if self.journal.state.sealing:
                event.sealed |= self.journal.state.is_sealed(event)
            self.journal.record(event)

    def _decisions(self, state: RunState) -> Iterator[e.Event]:
        world = self._world
        letters = [*self._mail.values(), *([mail.Cancel(self._cancelled)] if self._cancelled else [])]
        # Cancels go last, so that a message or a decision which was accepted is always recorded.
        for letter in sorted(letters, key=lambda letter: isinstance(letter, mail.Cancel)) if letters else ():
            if state.status not in ENDED:
                yield from self._read(state, letter)
        if self.only_mail or state.status in ENDED:
            return
        if self._queued:
            if world.closing:
                yield e.RunPaused("shutdown")
            elif (
                self._turn_task and self._turn_task.done() and isinstance(told := self._turn_task.result(), e.RunPaused)
            ):
                yield e.RunPaused(told.reason, told.message)
            return
        if state.status != "running" and not self._is_new:
            limits = state.bound.limits | self._limits
            ceilings = {name: cap for name, cap in world.roster.ceilings.items() if limits.get(name, cap + 1) > cap}
            yield e.RunResumed(state.status, self._limits, ceilings)
        yield from next_events(state, world)

    def _read(self, state: RunState, letter: mail.Letter) -> Iterator[e.Event]:
        match letter:
            case mail.Cancel():
                yield from stopping.cancel(state, self._world, letter.node_id, letter.reason)
            case mail.Steer():
                yield e.RunSteered(letter.input)
            case mail.Decide() if letter.approval_id in state.approvals:
                yield e.ApprovalDecided(
                    letter.approval_id, letter.approved, letter.by, letter.note, letter.arguments, letter.answer
                )

    async def _catch_up(self) -> None:
        host, journal, world = self._host, self.journal, self._world
        if (
            self._queued
            and self._turn_task
            and self._turn_task.done()
            and isinstance(past := self._turn_task.result(), Past)
        ):
            self._queued = False
            await journal.rewind(len(journal.batch), past)
        news, self._news = self._news, False
        if news:
            self._mail, host.switches = await host.db.read(_news(journal.lease.key))
            await self._confirm_lease()
        if (news or world.allowance) and (period := self._stage.period()):
            world.allowance = await host.db.read(ledger.allowance(journal.lease.key, journal.lease.tenant, period))
        if self._switch != host.switches[0]:
            self._switch, world.stops = host.switches[0], dict(self._stage.stops)
            for switch in host.switches[1]:
                if switch.kind != "tenant" or switch.name == journal.lease.tenant:
                    key = EVERYTHING if switch.kind in ("all", "tenant") else (switch.kind, switch.name)
                    world.stops[key] = killed = Stop("kill_switch", str(switch), urgent=True)
                    if switch.kind == "tool":  # An MCP server's name stands for all its tools.
                        world.stops |= {
                            ("tool", t): killed for t in self._stage.tools if t.startswith(f"{switch.name}.")
                        }
        if journal.opening and (
            stop := world.stops.get(EVERYTHING) or world.stops.get(("agent", journal.opening.target))
        ):
            if not news:  # It may have been turned off since this process last looked.
                self._news = True
                return await self._catch_up()
            raise Refused(stop.message, reason=stop.reason)
        return None

    async def _commit(self, release: bool) -> None:
        journal, was_new = self.journal, self.journal.opening is not None
        read = max(self._mail, default=0)
        events = await journal.commit(
            seen=(read, self._switch), mail=read, period=self._stage.period(), release=release
        )
        self._mail = {}
        if was_new:
            self.accepted.set_result(None)
        if not release:
            if was_new:
                self._host.keeper.keep(journal.lease, self.notify)
            await self._confirm_lease()
        self._announce(events)

    async def _retract(self, facts: int) -> None:
        """What happened stands, and is stored; what was decided is forgotten."""
        journal, world = self.journal, self._world
        if world.actions_left is not None:
            world.actions_left += sum(
                isinstance(event, e.ModelStarted | e.ToolStarted) for event in journal.batch[facts:]
            )
        await journal.rewind(facts)
        if journal.batch and not journal.opening:
            self._announce(await journal.commit(period=self._stage.period()))
        self._news = True

    async def _confirm_lease(self) -> None:
        """A process that was frozen may have been replaced since it last wrote."""
        lease = self.journal.lease
        if lease.key and time.time() > lease.until:
            lost = await self._host.db.write(leases.renew([lease]))
            if lost:
                raise lease.lost()

    def _announce(self, events: list[e.Event]) -> None:
        state = self.journal.state
        for event in events:
            for feed in self.feeds:
                if (
                    state.sealing
                    and isinstance(event, e.NodeCompleted)
                    and not event.sealed
                    and (node := state.nodes[event.node_id]).sealed
                ):
                    # Its tokens were withheld, and its answer has now passed.
                    feed.put(e.NodeToken(node.id, node.agent, as_text(event.output), node.attempts, 0, run_id=state.id))
                feed.put(event)
            if self._stage.tracer:
                self._stage.tracer.observe(state, event)
            self._actions.follow(state, event)
            if isinstance(event, e.ModelStarted):
                self._open_replies[event.node_id] = event
            self.published = event.seq

    async def _sleep(self) -> None:
        state, world = self.journal.state, self._world
        if self._queued:
            if self._turn and not self._turn_task:
                self._turn_task = asyncio.ensure_future(self._turn(self.journal))
                self._turn_task.add_done_callback(lambda _: self._wake())
        elif stopping.urgent_stop(state, world):
            self._grace = self._grace or self._loop.call_later(GRACE_SECONDS, self._lose_patience)
        else:
            if self._grace:  # The switch was turned off again.
                self._grace.cancel()
                self._grace, world.patient = None, True
            if self._deadline is None or state.timed or state.approvals:
                if self._deadline:
                    self._deadline.cancel()
                self._deadline = self._host.clock.call_later(stopping.next_deadline(state, world), self._time_is_up)
            if world.allowance and world.allowance.contended and (state.queue or state.ready):
                self._loop.call_later(QUOTA_POLL_SECONDS, self._wake)
        if not self._woken:
            self._waiter = self._loop.create_future()
            await self._waiter
        elif self._actions.unstarted:
            await asyncio.sleep(0)  # They begin before the next commit, and one that ends at once shares it.

    def _wake(self) -> None:
        self._woken = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _time_is_up(self) -> None:
        self._deadline = None
        self._wake()

    def _lose_patience(self) -> None:
        self._world.patient = False
        self._wake()

    def _clean_up(self, task: asyncio.Task[RunState]) -> None:
        run_id = self.journal.state.id
        self._actions.drop_all()
        if self._stage.tracer:
            self._stage.tracer.close(self.journal.state)
        for pending in (self._deadline, self._grace, self._turn_task):
            if pending:
                pending.cancel()
        if self._host.store:
            self._host.keeper.drop(self.journal.lease)
        if self._host.drivers.get(run_id) is self:
            del self._host.drivers[run_id]
        for feed in self.feeds:
            feed.close()
        state, (seq, tallies) = self.journal.state, self._began
        if not task.cancelled() and (error := task.exception()):
            log.info("%s was not driven to a stop: %s", run_id, error)
        if stopped := state.stopped and seq < state.stopped.seq <= self.published:
            log_stop(state)
        for count in self._host.bulletin.counters if self._host.store else ():
            count(Outcome(state.status if stopped else None, tallies, state.tallies))


def _news(key: int) -> Transaction[tuple[dict[int, mail.Letter], tuple[int, list[switches.Switch]]]]:
    return (yield from mail.unread(key)), (yield from switches.current())
