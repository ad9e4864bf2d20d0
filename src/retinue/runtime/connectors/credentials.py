"""Which credential an HTTP tool gets, for a tenant."""

from collections.abc import Callable
from typing import Any

from retinue.definitions.http import CredentialUse, HttpRequest
from retinue.definitions.remote import RemoteAgent
from retinue.errors import RetinueError, ToolError
from retinue.runtime.connectors import sealing
from retinue.runtime.host import Host
from retinue.runtime.secrets import Redactor
from retinue.runtime.stage import log
from retinue.store import connectors
from retinue.store.connectors import Connector

_OPERATOR = ""


async def unlock(host: Host, use: CredentialUse, tenant: str, origin: str) -> tuple[str, Callable[[Any], Any]]:
    """The secret, and what redacts it. Read at each call, so that a rotation or a removal holds at once."""
    for owner in {"tenant": [tenant], "operator": [_OPERATOR], "either": [tenant, _OPERATOR]}[use.owner]:
        query = connectors.find(app=host.catalog.config.name, tenant=owner, name=use.name, kind="credential")
        if stored := await host.db.read(query):
            break
    else:
        whose = "the operator" if use.owner == "operator" else f'tenant "{tenant}"'
        raise ToolError(f'Nothing was sent: {whose} has no credential "{use.name}".')
    if stored.connector.disabled or stored.connector.origin != origin:
        problem = "is disabled" if stored.connector.disabled else "is for another origin"
        raise ToolError(f'Nothing was sent: the credential "{use.name}" {problem}.')
    try:
        secret = sealing.opened(host, stored)[0]
    except RetinueError as error:
        log.error("A credential was not used: %s", error)
        raise ToolError(f'Nothing was sent: the credential "{use.name}" could not be read.') from None
    return secret, Redactor([secret, secret.replace("/", "\\/")])  # Some encoders of JSON escape a slash.


async def review(host: Host, credential: Connector) -> tuple[bool, str]:
    """Whether any tool would be given it, and which or why not. A tenant hears only of the tools that it has."""
    await host.refresh()
    tools = (await host.rosters.get(credential.tenant))[1].roster.tools if credential.tenant else host.catalog.tools
    wrong_owner, users = "operator" if credential.tenant else "tenant", []
    problem = f'No HTTP tool names the credential "{credential.name}".'
    callers: list[tuple[str | None, HttpRequest | RemoteAgent]] = []
    callers += [(entry.name, entry.http) for entry in host.catalog.config.tools if entry.http]
    callers += [(each.tool, each) for each in host.catalog.targets.values() if isinstance(each, RemoteAgent)]
    for name, caller in callers:
        if name in tools and (use := caller.credential) and use.name == credential.name:
            if use.owner == wrong_owner:
                problem = f'The tool "{name}" takes only the {wrong_owner}\'s, as its "owner" says.'
            elif caller.origin != credential.origin:
                problem = f'It is for {credential.origin}, and the tool "{name}" calls another origin.'
            else:
                users.append(str(name))
    return (True, f"It is used by: {', '.join(users)}.") if users else (False, problem)
