"""API keys, what a principal is, and a tenant's own keys for model providers."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, UnsetType, field

from retinue.runtime import management
from retinue.runtime.keys import NewKey
from retinue.runtime.management import OwnKeys
from retinue.runtime.views import View
from retinue.server.api.conversations import PageOfUser
from retinue.server.bodies import Body, OfTenant, Page, page
from retinue.server.routing import Call, Routes
from retinue.store.keys import Key
from retinue.store.provider_keys import ProviderKey

routes = Routes()
Duration = Annotated[str | float, Meta(description="Seconds, or such as 15m, 4h or 30d.")]


class KeyRequest(Body, kw_only=True):
    tenant: str | None = None
    user: str | None = None
    scopes: Annotated[list[str], Meta(max_length=50)] = field(default_factory=lambda: ["run"])
    name: str = ""
    context: Annotated[dict[str, Any], Meta(description="It overrides that of each request.")] = {}
    expires: Duration | None = None


class Rotation(Body, kw_only=True):
    grace: Duration = 0


class OwnKey(Body, kw_only=True):
    key: str


class Me(View, kw_only=True):
    """`plan` is shown to a tenant that can manage: what its own agents may use, its limits and its quota."""

    app: str
    tenant: str | None
    user: str | None
    scopes: list[str]
    key: str | None
    plan: dict[str, Any] | UnsetType = UNSET


@routes.get("/v1/me", "any")
async def get_me(call: Call) -> Me:
    """Say who the caller is."""
    who = call.access.principal
    me = Me(app=call.app.name, tenant=who.tenant, user=who.user, scopes=list(who.scopes), key=who.key)
    if who.tenant is not None and who.has("manage"):
        me.plan = await management.plan(call.access)
    return me


@routes.get("/v1/keys", "manage")
async def list_keys(call: Call, query: PageOfUser) -> Page[Key]:
    """List keys, newest first."""
    found = await OwnKeys(call.access).page(query.limit + 1, query.cursor, query.tenant, query.user)
    return page(found, query.limit, lambda key: key.id)


@routes.post("/v1/keys", "manage", status=201)
async def create_key(call: Call, body: KeyRequest) -> NewKey:
    """Create a key. Its secret is shown this once."""
    return await OwnKeys(call.access).create(body.tenant, body.user, body.scopes, body.name, body.context, body.expires)


@routes.get("/v1/keys/{key_id}", "manage")
async def get_key(call: Call, key_id: str) -> Key:
    """Read a key."""
    return await OwnKeys(call.access).get(key_id)


@routes.post("/v1/keys/{key_id}/rotate", "manage", status=201)
async def rotate_key(call: Call, key_id: str, body: Rotation) -> NewKey:
    """Replace a key. The old one works for `grace` longer."""
    return await OwnKeys(call.access).rotate(key_id, body.grace)


@routes.delete("/v1/keys/{key_id}", "manage")
async def revoke_key(call: Call, key_id: str) -> Key:
    """Revoke a key, which ends its open streams."""
    return await OwnKeys(call.access).revoke(key_id)


@routes.get("/v1/provider-keys", "manage")
async def list_provider_keys(call: Call, query: OfTenant) -> Page[ProviderKey]:
    """List the providers for which the tenant has a key of its own."""
    return Page(await call.app.provider_keys.list(await call.access.one_tenant(query.tenant)))


@routes.put("/v1/provider-keys/{provider}", "manage")
async def set_provider_key(call: Call, provider: str, query: OfTenant, body: OwnKey) -> ProviderKey:
    """Have the tenant's calls to that provider use this key. It is stored encrypted, and never shown again."""
    return await call.app.provider_keys.set(await call.access.one_tenant(query.tenant), provider, body.key)


@routes.delete("/v1/provider-keys/{provider}", "manage")
async def remove_provider_key(call: Call, provider: str, query: OfTenant) -> None:
    """Go back to the operator's key."""
    await call.app.provider_keys.remove(await call.access.one_tenant(query.tenant), provider)
