"""From a name such as "groq:llama-3.3-70b-versatile" to a model that is ready to be called."""

import asyncio
import os
from collections.abc import Mapping
from datetime import datetime
from functools import cache, cached_property
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar

from retinue.definitions.catalog import Catalog
from retinue.definitions.provider import LOCAL, PRESETS, Provider
from retinue.errors import InputError
from retinue.kernel.budget import FREE, Rates
from retinue.models.gate import Gate
from retinue.models.prices import given_rates, listing
from retinue.models.protocol import Model

if TYPE_CHECKING:
    from aiohttp import ClientSession

    from retinue.models.local import LocalServer
    from retinue.models.wire import Wire

_LISTED_AS = {
    "openai": "openai",
    "anthropic": "anthropic",
    "gemini": "google",
    "groq": "groq",
    "openrouter": "openrouter",
}
_NO_KEYS: Mapping[str, str] = {}
_OWN = Provider.model_construct()


class Models:
    forbidden: ClassVar[bool] = False
    """Set by retinue.testing."""

    def __init__(self, catalog: Catalog, own: Mapping[str, Model]) -> None:
        """`own` holds the user's own models, by the provider's name."""
        self.override: Model | None = None
        self._variables = {given.api_key_env for given in catalog.config.providers.values()}
        self._variables |= {str(preset["api_key_env"]) for preset in PRESETS.values() if "api_key_env" in preset}
        self._catalog, self._own = catalog, own
        self._provider = cache(catalog.provider)
        self.ready: dict[str, Model] = {}
        self._for_tenants: dict[str, Wire] = {}
        self._gates: dict[object, Gate] = {}
        self._servers: dict[str, LocalServer] = {}
        self._starting = asyncio.Lock()
        self._session: ClientSession | None = None

    async def get(self, name: str, keys: Mapping[str, str] = _NO_KEYS) -> Model:
        """Raises InputError if its key is missing. A local model is downloaded and started.

        `keys` are a tenant's own, by provider, and take the place of the operator's.
        """
        prefix, _, spec = name.partition(":")
        if model := self.override or self._own.get(prefix):
            return model
        if Models.forbidden:
            raise InputError(f'real model calls are forbidden here, and "{name}" is a real model.')
        if prefix in keys:
            if name not in self._for_tenants:
                self._for_tenants[name] = self.wire(name, api_key_env=None, auth=None)
            return self._connect(self._for_tenants[name], keys[prefix])
        if name in self.ready and (name not in self._servers or self._servers[name].alive):
            return self.ready[name]
        self._catalog.check_model(name)
        if prefix != LOCAL:
            self.ready[name] = self._connect(self.wire(name), self.key(name))
            return self.ready[name]
        async with self._starting:
            if name not in self._servers or not self._servers[name].alive:
                from retinue.models.local import start

                if dead := self._servers.get(name):
                    await dead.close()
                server = self._servers[name] = await start(spec or None)
                self.ready[name] = self._connect(self.wire(name, base_url=server.base_url), server.api_key)
        return self.ready[name]

    def wire(self, name: str, **changes: object) -> "Wire":
        provider = self.provider(name).model_copy(update=changes)
        module = import_module(f"retinue.models.{provider.api}")
        wire: Wire = getattr(module, f"{provider.api.capitalize()}Wire")(name, provider)
        return wire

    def provider(self, name: str) -> Provider:
        prefix = name.partition(":")[0]
        if prefix == LOCAL:
            return _local(name)
        return self._provider(prefix) if prefix in self._catalog.providers else _OWN

    def key(self, name: str) -> str | None:
        provider = self.provider(name)
        if provider.api_key_env is None or self.override:
            return None
        key = os.environ.get(provider.api_key_env, "").strip()
        if not key:
            raise InputError(f'the model "{name}" needs a key. Set {provider.api_key_env}, or use the model "local".')
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{provider.api_key_env} holds characters that an API key cannot have.")
        return key

    @cached_property
    def keys(self) -> list[str]:
        """Every provider's key, to be redacted, but not stand-ins such as "ollama"."""
        return [key for name in self._variables if name and len(key := os.environ.get(name, "").strip()) >= 16]

    def gate(self, name: str, keys: Mapping[str, str] = _NO_KEYS) -> Gate:
        """One for each endpoint and credential, whichever providers and models share them."""
        if keys and (key := keys.get(name.partition(":")[0])):
            provider = self.provider(name)
            return self._gates.setdefault((provider.base_url, hash(key)), Gate(provider.max_in_flight))
        if name not in self._gates:
            provider = self.provider(name)
            shared = (provider.base_url, provider.api_key_env, id(provider.auth)) if provider.base_url else (name,)
            self._gates[name] = self._gates.setdefault(shared, Gate(provider.max_in_flight))
        return self._gates[name]

    def facts(self, name: str, now: datetime) -> tuple[Rates | None, int | None]:
        """Its rates and its context window, where they are known."""
        prefix, _, model = name.partition(":")
        if prefix == LOCAL:  # Its requests share one window.
            return FREE, self._servers[name].context_window // 2 if name in self._servers else None
        if own := self._own.get(prefix):
            price = getattr(own, "price", None)
            return price and given_rates(price), getattr(own, "context_window", None)
        provider, hour = self.provider(name), now.replace(minute=0, second=0, microsecond=0)
        rates, window = listing(_LISTED_AS[prefix], model, hour) if prefix in _LISTED_AS else (None, None)
        return given_rates(
            provider.prices[model]
        ) if model in provider.prices else rates, provider.context_window or window

    async def close(self) -> None:
        if self._session:
            await self._session.close()
        for server in self._servers.values():
            await server.close()
        self._session, self.ready, self._gates, self._servers, self._starting = None, {}, {}, {}, asyncio.Lock()

    def _connect(self, wire: "Wire", key: str | None) -> Model:
        from retinue.models.http import HttpModel
        from retinue.models.network import new_session

        self._session = self._session or new_session()
        return HttpModel(wire, key, self._session)


@cache
def _local(name: str) -> Provider:
    # Under tool_choice, llama.cpp starts no call but only forbids an end, so the model may ramble on.
    opening = "<tool_call>\n" if name == LOCAL else ""
    return Provider(
        timeout=900, tool_choice=False, call_opening=opening, attachments=False, headers={"Connection": "close"}
    )
