"""What may be said about a new connector, and its validation."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypedDict

import msgspec
from msgspec.structs import replace

from retinue.definitions import templates
from retinue.definitions.base import slug_of
from retinue.definitions.http import origin_of
from retinue.definitions.limits import Duration
from retinue.errors import InputError, ToolError, suggest
from retinue.runtime.connectors import launch, sending
from retinue.runtime.host import Host
from retinue.runtime.options import as_data, as_seconds, check_choice, check_ids, new_id
from retinue.store import outbox
from retinue.store.connectors import Auth, Connector, Kind

MOST_TEMPLATES = 16
HOOKS = "/v1/hooks"
MOST_BYTES = 20_000
USUAL_EVENTS = "approval.requested", "run.halted", "run.completed", "run.failed", "run.cancelled"
_KEYS: dict[Kind, tuple[str, ...]] = {  # The first of each is required.
    "inbound": ("target", "auth", "user", "conversation", "context", "expires", "when", "input", "params"),
    "outbound": ("url", "events", "allow_addresses"),
    "credential": ("origin",),
}


class Settings(TypedDict, total=False):
    target: str | None
    auth: Auth | None
    user: str | None
    conversation: str | None
    context: Mapping[str, Any] | None
    expires: Duration | datetime | None
    when: str | None
    input: str | None
    params: Mapping[str, Any] | None
    url: str | None
    events: Sequence[str] | None
    allow_addresses: Sequence[str] | None
    origin: str | None


async def checked(host: Host, kind: Kind, name: str, tenant: str | None, settings: Settings) -> Connector:
    check_choice("kind", kind, Kind)
    check_ids(name=name, tenant=tenant)
    if name != (slug := slug_of(name)):
        raise InputError(f'{name!r:.60} is not a name: use up to 48 of a-z, 0-9, _ and -, such as "{slug}".')
    settings = {**settings, "expires": end_of(host, settings.get("expires"))}
    given, keys = as_data("the settings", {key: v for key, v in settings.items() if v is not None}), _KEYS[kind]
    if stray := [key for key in given if key not in keys]:
        raise InputError(f'a connector of the kind {kind} has no "{stray[0]}". It takes: {", ".join(keys)}.')
    if keys[0] not in given:
        raise InputError(f'a connector of the kind {kind} needs its "{keys[0]}".')
    if len(msgspec.json.encode(given)) > MOST_BYTES:
        raise InputError(f"a connector's settings may be {MOST_BYTES // 1000} KB long.")
    if tenant is not None or kind == "inbound":
        await host.refresh(now=True)
        tenant = (await host.rosters.tenant(tenant)).name
    given |= {"id": new_id("conn"), "kind": kind, "name": name, "tenant": tenant, "created": host.clock.now()}
    encoded = dict(zip(Connector.__struct_fields__, Connector.__struct_encode_fields__, strict=True))
    try:
        new = msgspec.convert({encoded[key]: value for key, value in given.items()}, Connector)
        if kind == "outbound":
            return _outbound(host, replace(new, events=new.events if "events" in given else USUAL_EVENTS))
        return await _inbound(host, new) if kind == "inbound" else _credential(new)
    except (ValueError, ToolError) as error:
        raise InputError(f'connector "{name}": {str(error).rstrip(".")}.') from None


def end_of(host: Host, expires: Duration | datetime | None) -> datetime | None:
    if isinstance(expires, datetime | None):
        return expires and expires.astimezone(UTC)
    return host.clock.now() + timedelta(seconds=as_seconds(expires))


async def _inbound(host: Host, new: Connector) -> Connector:
    check_ids(user=new.user, conversation=new.conversation)
    member = await launch.target_of(host, new)
    condition = new.when and f"{{{{ {templates.bare(new.when)} }}}}"
    sources = {"when": condition, "input": new.input, "conversation": new.conversation, "params": new.params}
    if len([*templates.texts_in(new.params)]) > MOST_TEMPLATES:  # Each may cost as much as the payload is long.
        raise ValueError(f"its params hold more than {MOST_TEMPLATES} texts")
    for key, source in sources.items():
        for text in templates.texts_in(source):
            if problem := templates.mistake(text, ("payload",)):
                raise ValueError(f"its {key} {problem}")
    declared = launch.declared_params(member)
    if declared and (unknown := [name for name in new.params if name not in declared]):
        raise InputError(f'"{member.name}" has no param "{unknown[0]}".{suggest(unknown[0], declared)}')
    return replace(new, auth=new.auth or "token", path=f"{HOOKS}/{new.id}")


def _outbound(host: Host, new: Connector) -> Connector:
    if not new.events or set(new.events) - outbox.TYPES.keys():
        raise ValueError(f"its events are one or more of {', '.join(outbox.TYPES)}")
    origin_of(new.url or "")
    sending.guard_for(host, new).check(new.url or "")
    return replace(new, events=tuple(dict.fromkeys(new.events)))


def _credential(new: Connector) -> Connector:
    origin = origin_of(text := new.origin or "")
    if any(mark in text.partition("://")[2].removesuffix("/") for mark in "/?#"):
        raise ValueError(f"an origin has no path, and covers every path. Write {origin}")
    return replace(new, origin=origin)
