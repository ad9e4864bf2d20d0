"""What all the runs of an open app share."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retinue.definitions.catalog import Catalog
from retinue.definitions.provider import LOCAL
from retinue.errors import InputError, Refused, RetinueError
from retinue.kernel.state import Past
from retinue.models.registry import Models
from retinue.runtime.bulletin import Bulletin
from retinue.runtime.clock import Clock
from retinue.runtime.rosters import Rosters
from retinue.runtime.secrets import Redactor, Secrets, SecretSource
from retinue.runtime.vault import Vault
from retinue.store import entries, provider_keys, switches
from retinue.store.database import Database
from retinue.store.entries import Entry, Stamp
from retinue.store.keys import Key
from retinue.store.leases import Keeper
from retinue.store.provider_keys import Sealed
from retinue.store.sql import Transaction
from retinue.store.sqlite import MEMORY
from retinue.store.switches import Switch

if TYPE_CHECKING:
    from retinue.memory import Memory
    from retinue.runtime.driver import Driver
    from retinue.runtime.remotes import Remotes
    from retinue.runtime.worker import Worker
    from retinue.tools.mcp import Pool

CATALOG_SECONDS = 0.25
"""How long another process's change to the catalog may go unseen."""


@dataclass
class Host:
    rosters: Rosters
    models: Models
    secrets: SecretSource | None
    deps: Any
    embedder: Any
    clock: Clock = field(default_factory=Clock)
    stand_ins: dict[str, Callable[[Any, dict[str, Any]], Awaitable[Any]]] = field(default_factory=dict)
    """Set by retinue.testing: what to invoke instead of a tool's own code."""
    drivers: dict[str, "Driver"] = field(default_factory=dict)
    """The runs that this process is driving, by id."""
    switches: tuple[int, list[Switch]] = field(default_factory=lambda: (0, []))
    """As last read. An append is declined if they have changed since, so they are never acted on when stale."""
    pasts: dict[int, Past] = field(default_factory=dict)
    """What recent conversations inherit, by the key of their last run that has ended."""
    keys_seen: dict[tuple[str, str], Key] = field(default_factory=dict)
    """API keys, as they were a moment ago."""
    provider_keys: tuple[Stamp, Sealed] = field(default_factory=lambda: ((0, 0), {}))
    closing: bool = False
    store: tuple[Database, Keeper, Bulletin] | None = None
    worker: "Worker | None" = None
    remotes: "Remotes | None" = None
    _fresh_until: float = 0

    def open(self, db: Database, exits: AsyncExitStack) -> None:
        self.store = db, Keeper(db), Bulletin(db, self.drivers)
        self.closing, self.switches, self.pasts, self._fresh_until, self.rosters.stamp = False, (0, []), {}, 0, None
        self.provider_keys, self.keys_seen, self._refreshing = ((0, 0), {}), {}, asyncio.Lock()
        exits.callback(setattr, self, "store", None)
        exits.push_async_callback(self._close)

    async def _close(self) -> None:
        if self.remotes:
            await self.remotes.close()
        self.bulletin.close()
        for name in ("mcp", "memory"):  # Each is made when it is first wanted.
            if made := vars(self).pop(name, None):
                await made.close()
        vars(self).pop("vault", None)
        await self.models.close()

    @property
    def catalog(self) -> Catalog:
        """The file's definitions and the stored ones together."""
        return self.rosters.overlay.catalog

    @property
    def db(self) -> Database:
        return self._opened()[0]

    @property
    def keeper(self) -> Keeper:
        return self._opened()[1]

    @property
    def bulletin(self) -> Bulletin:
        return self._opened()[2]

    def _opened(self) -> tuple[Database, Keeper, Bulletin]:
        if self.store is None:
            raise InputError('the app is not open. Use it inside "async with app:".')
        return self.store

    @cached_property
    def mcp(self) -> "Pool":
        from retinue.tools.mcp import Pool

        return Pool(self.catalog.folder)

    @cached_property
    def memory(self) -> "Memory":
        from retinue.memory import Memory, embedder_for

        async def tenant_name(name: str | None) -> str:
            await self.refresh()
            return (await self.rosters.tenant(name)).name

        name = self.catalog.config.embedder
        provider = None if name.partition(":")[0] == "local" else self.models.provider(name)
        embedder = self.embedder or embedder_for(name, provider, lambda: self.models.key(name))
        return Memory(self.db, embedder, tenant_name, lambda: self.clock.now())

    @cached_property
    def vault(self) -> Vault:
        if self.db.dialect == "postgres":  # A file would not reach the other machines.
            return Vault(None, lasting=True)
        return Vault(None if self.db.location == MEMORY else Path(f"{self.db.location}.key"))

    def refuse_if_closing(self) -> None:
        if self.closing:
            raise Refused("this process is shutting down. Try again.", reason="draining", retry_after=1)

    async def refuse_if_switched_off(self, tenant: str, target: str) -> None:
        for switch in await self.read_switches():
            if (switch.kind, switch.name) in (("all", ""), ("tenant", tenant), ("agent", target)):
                raise Refused(str(switch), reason="kill_switch")

    def redactor(self, secrets: Secrets, *others: str) -> Redactor:
        return Redactor([*secrets.values(), *others, *self.models.keys])

    async def refresh(self, *, now: bool = False) -> None:
        """Reads the stored definitions and provider keys, if the app is open and they may have changed."""
        if self.store and (now or time.monotonic() > self._fresh_until):
            async with self._refreshing:  # Or an older reading could be the last to arrive.
                if now or time.monotonic() > self._fresh_until:
                    reading = self.db.read(self._latest(self.catalog.config.name, self.rosters.stamp))
                    (stamp, changed, whole), self.provider_keys = await reading
                    if stamp != self.rosters.stamp:
                        self.rosters.lay_over(changed, stamp, whole=whole)
                    self._fresh_until = time.monotonic() + CATALOG_SECONDS

    def _latest(
        self, app: str, known: Stamp | None
    ) -> Transaction[tuple[tuple[Stamp, list[Entry], bool], tuple[Stamp, Sealed]]]:
        definitions = yield from entries.latest(app, known)
        return definitions, (yield from provider_keys.latest(app, self.provider_keys))

    async def start_local_models(self) -> float:
        """A worker's duty, so that no customer's run waits for a download."""
        named = {
            self.catalog.config.model if agent.model is None else agent.model for agent in self.catalog.agents.values()
        }
        try:
            for name in named:
                if name and name.partition(":")[0] == LOCAL:
                    await self.models.get(name)
        except RetinueError as error:
            logging.getLogger("retinue").warning("A local model did not start: %s", error)
        return 3600

    async def read_switches(self) -> list[Switch]:
        self.switches = await self.db.read(switches.current())
        return self.switches[1]
