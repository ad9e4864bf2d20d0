"""A target's agent card."""

import re
from functools import cache
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from starlette.requests import Request

from retinue.errors import NotFound
from retinue.kernel.messages import as_text
from retinue.runtime.access import Access
from retinue.runtime.views import TargetView
from retinue.server.routing import Call

SAID = "text/plain", "application/json"
FILES = "image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"
_version = cache(version)


async def find(access: Access, name: str, tenant: str | None) -> TargetView:
    for target in await access.targets(tenant):
        if target.name == name:
            return target
    raise NotFound(f"there is no agent, team or workflow {name!r:.60} to run.")


async def describe(call: Call, name: str, tenant: str | None) -> dict[str, Any]:
    target = await find(call.access, name, tenant)
    about = target.description or f"The {target.kind} {target.title}."
    takes = f" Give its params in a data part, which fits: {as_text(target.params)}" if target.params else ""
    interface = {"url": f"{_base(call.request)}/v1/a2a/{name}", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    card = {
        "name": target.title,
        "description": about,
        "version": _version("retinue"),
        "supportedInterfaces": [interface | ({"tenant": tenant} if tenant else {})],
        "capabilities": {"streaming": True, "pushNotifications": False},
        "defaultInputModes": SAID + FILES,
        "defaultOutputModes": SAID,
        "skills": [{"id": name, "name": target.title, "description": about + takes, "tags": [target.kind]}],
    }
    if call.server.auth is None:  # What the app's own sign-in needs, only the app knows.
        card["securitySchemes"] = {"key": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
        card["securityRequirements"] = [{"schemes": {"key": {"list": []}}}]
    return card


def _base(request: Request) -> str:
    """The server's address, as its client wrote it. Forged headers mislead only their sender, as no card is cached."""
    forwarded = request.headers.get("forwarded", "").partition(",")[0].lower()
    standard = dict(re.findall(r'(\w+)="?([^";]*)', forwarded[:1000]))

    def told(name: str, pattern: str) -> str:
        value = standard.get(name) or request.headers.get(f"x-forwarded-{name}", "").partition(",")[0].strip()
        return value if re.fullmatch(pattern, value, re.ASCII) else ""

    scheme = told("proto", "https?") or request.url.scheme
    host = told("host", r"[\w.:\[\]-]+") or request.url.netloc
    prefix, root = told("prefix", r"/[\w./~%-]*").rstrip("/"), quote(request.scope.get("root_path", "")).rstrip("/")
    return f"{scheme}://{host}{root if f'{root}/'.startswith(f'{prefix}/') else prefix + root}"
