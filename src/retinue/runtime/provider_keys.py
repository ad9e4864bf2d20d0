"""A tenant's own keys for the app's providers. Its model calls go to the same endpoints, on its own account."""

from retinue.errors import InputError, NotFound, suggest
from retinue.runtime import audit
from retinue.runtime.host import Host
from retinue.store import provider_keys
from retinue.store.provider_keys import ProviderKey

SHORTEST, LONGEST = 16, 4096


class ProviderKeys:
    def __init__(self, host: Host) -> None:
        self._host, self._app = host, host.catalog.config.name

    async def set(self, tenant: str, provider: str, key: str) -> ProviderKey:
        """It holds from each run's next drive, and can never be read back."""
        host, key = self._host, key.strip()
        await host.refresh(now=True)
        tenant = (await host.rosters.tenant(tenant)).name
        if provider not in host.catalog.providers:
            raise NotFound(f"the provider {provider!r:.60} does not exist.{suggest(provider, host.catalog.providers)}")
        if not (SHORTEST <= len(key) <= LONGEST and key.isascii() and key.isprintable()):
            raise InputError(f"a provider's key is {SHORTEST} to {LONGEST} printable ASCII characters.")
        listed, sealed = (
            ProviderKey(provider, key[-4:], host.clock.now()),
            host.vault.seal(key, _purpose(tenant, provider)),
        )
        change = provider_keys.put(self._app, tenant, listed, sealed)
        await audit.write(host, change, audit.action(host, "provider_key.set", provider, tenant))
        await host.refresh(now=True)
        return listed

    async def list(self, tenant: str) -> list[ProviderKey]:
        return await self._host.db.read(provider_keys.of(self._app, tenant))

    async def remove(self, tenant: str, provider: str) -> None:
        """Its calls go back to the operator's key."""
        host = self._host
        if all(key.provider != provider for key in await self.list(tenant)):
            raise NotFound(f'tenant "{tenant}" has no key for {provider!r:.60}.')
        change = provider_keys.remove(self._app, tenant, provider)
        await audit.write(host, change, audit.action(host, "provider_key.removed", provider, tenant))
        await host.refresh(now=True)


def keys_of(host: Host, tenant: str) -> dict[str, str]:
    """By provider. If one cannot be opened this raises, rather than spend the operator's money."""
    sealed = host.provider_keys[1].get(tenant, {})
    return {provider: host.vault.open(each, _purpose(tenant, provider)) for provider, each in sealed.items()}


def _purpose(tenant: str, provider: str) -> str:
    return f"the {provider} key of tenant {tenant}"
