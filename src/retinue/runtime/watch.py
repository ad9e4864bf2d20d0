"""Reading a run's events as they happen."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Literal

from msgspec.structs import replace

from retinue.errors import NotFound
from retinue.kernel import events as e
from retinue.kernel.projection import Audience, project
from retinue.runtime.bulletin import Source
from retinue.runtime.driver import Driver
from retinue.runtime.feed import Feed
from retinue.runtime.host import Host
from retinue.runtime.options import check_choice
from retinue.store import due, runs
from retinue.store.runs import Mark

MOST_UNREAD = 4096
PAGE = 256
Until = Literal["stop", "end"]


def shown(events: Iterable[e.Event], audience: Audience) -> list[e.Event]:
    check_choice("audience", audience, Audience)
    return [seen for event in events if (seen := project(event, audience))]


async def drive(driver: Driver, audience: Audience) -> AsyncIterator[list[e.Event]]:
    """The events of one drive from now on, in batches. Leaving early leaves the run going."""
    driver.subscribe(feed := Feed())
    try:
        while events := await feed.take():
            yield events if audience == "operator" else shown(events, audience)
    finally:
        driver.feeds.remove(feed)
    driver.task.result()


class Watch:
    """The events after a seq, in batches: the stored ones, and then new ones, each once, whoever drives the run.

    It goes on until the run stops with nobody due to drive it, or until it ends, or until this process drains. Tokens
    are among the events, but on SQLite only where this process is the driver. It listens from when it is made.
    """

    def __init__(
        self, host: Host, run_id: str, after: int = 0, audience: Audience = "operator", until: Until = "stop"
    ) -> None:
        check_choice("audience", audience, Audience)
        self.run_id, self.after = run_id, after
        self.finished = False
        """It has read all that it was to read, and was not cut short by a drain."""
        self.asleep_at: tuple[int, Mark] | None = None
        self._host, self._audience, self._until = host, audience, until
        self._next: tuple[Source, Feed, int] | None = None
        self._poked = asyncio.Event()
        self._said: dict[str, tuple[int, int]] = {}
        self._bulletin = host.bulletin
        self._enrolment = host.bulletin.enrol(run_id, self)
        if driver := host.drivers.get(run_id):
            self.attach(driver)

    def attach(self, driver: Source) -> None:
        self._detach(self._next)
        driver.subscribe(feed := Feed(MOST_UNREAD))
        self._next = driver, feed, driver.published
        self._poked.set()

    def poke(self) -> None:
        self._poked.set()

    async def is_over(self) -> bool:
        """Whether it would end at once, with nothing read."""
        mark = (await self._page(0))[1]
        return self.after >= mark.seq and self._is_last(mark)

    async def wait(self) -> None:
        async for _ in self:
            pass

    def raise_if_cut(self) -> None:
        """For a protocol in which a stream that only ends would look like success."""
        if not self.finished:
            self._host.refuse_if_closing()

    async def __aiter__(self) -> AsyncIterator[list[e.Event]]:
        try:
            while not self.finished:
                self._poked.clear()
                async for events in self._live() if self._next else self._stored():
                    if events := events if self._audience == "operator" else shown(events, self._audience):
                        yield events
                if self._host.closing and not self._next:
                    return
        finally:
            self._detach(self._next)
            self._enrolment = self._next = None
            self._bulletin.withdraw(self)

    async def _live(self) -> AsyncIterator[list[e.Event]]:
        attached, self._next = self._next, None
        assert attached
        driver, feed, upto = attached
        try:
            while self.after < upto and (page := (await self._page(min(PAGE, upto - self.after)))[2]):
                yield self._fresh(page)
            while events := await feed.take():
                last = events[-1]
                yield self._fresh(events)
                if isinstance(last, e.RunStopped) and not (due.stays_due(last) or driver.only_mail):
                    stopped_short = isinstance(last, e.RunPaused | e.RunWaiting | e.RunHalted)
                    self.finished = self._until == "stop" or not stopped_short
        finally:
            self._detach(attached)
        if feed.lagged and not self._next and (again := self._host.drivers.get(self.run_id)):
            self.attach(again)

    async def _stored(self) -> AsyncIterator[list[e.Event]]:
        key, mark, page = await self._page(PAGE)
        if self._next:  # Its feed may hold tokens from before the end of this page.
            return
        yield self._fresh(page)
        if self.after < mark.seq:
            self._poked.set()
        elif self._is_last(mark):
            self.finished = True
        elif not self._host.closing:
            self.asleep_at = key, mark
            self._host.bulletin.keep_polling()
            await self._poked.wait()
            self.asleep_at = None

    def _is_last(self, mark: Mark) -> bool:
        return mark.ended or (self._until == "stop" and not mark.going)

    async def _page(self, size: int) -> tuple[int, Mark, list[e.Event]]:
        if found := await self._host.db.read(runs.page(self.run_id, self.after, size)):
            return found
        raise NotFound(f"the run {self.run_id!r:.80} does not exist.")

    def _fresh(self, events: list[e.Event]) -> list[e.Event]:
        """A feed opens with the text so far, some of which an earlier feed may have brought."""
        fresh, said = [], self._said
        for event in events:
            if isinstance(event, e.NodeToken):
                attempt, known = said.get(event.node_id, (0, 0))
                said[event.node_id] = event.attempt, (end := event.offset + len(event.token))
                if attempt == event.attempt and event.offset < known:
                    if end <= known:
                        continue
                    event = replace(event, token=event.token[known - event.offset :], offset=known)
            elif event.seq > self.after:
                self.after = event.seq
            elif event.seq:
                continue
            fresh.append(event)
        return fresh

    def _detach(self, attached: tuple[Source, Feed, int] | None) -> None:
        if attached:
            attached[0].feeds.remove(attached[1])
