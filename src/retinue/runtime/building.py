"""From what the user passed to Retinue to the host that its runs share."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from retinue.definitions.agent import MEMORY_TOOLS
from retinue.definitions.catalog import Catalog
from retinue.definitions.config import BuiltIns, Config
from retinue.definitions.remote import RemoteAgent
from retinue.definitions.team_templates import fill_in
from retinue.definitions.tool import AnyTool, Tool
from retinue.errors import DefinitionError
from retinue.models.protocol import Model
from retinue.models.registry import Models
from retinue.runtime.connectors.credentials import unlock
from retinue.runtime.host import Host
from retinue.runtime.rosters import Rosters, TenantResolver
from retinue.runtime.secrets import SecretSource
from retinue.tools import builtin, remembering
from retinue.tools.ask_user import ask_user
from retinue.tools.function import tool

OWN_MODEL = "custom"


class Parts(TypedDict, total=False):
    """What Python can give an app beside its definitions."""

    model: str | Model | None
    tools: Sequence[AnyTool]
    embedder: Any
    deps: Any
    resolve_tenant: TenantResolver | None
    secrets: SecretSource | None
    connectors: Mapping[str, Any] | None


def _fixed(name: str, config: dict[str, Any], folder: Path) -> AnyTool:
    if config:
        raise DefinitionError(f'the tool "{name}" takes no config.')
    return ask_user if name == ask_user.name else tool(idempotent=True)(getattr(remembering, name))


_BUILT_IN: BuiltIns = {
    **{name: partial(builtin.make, name) for name in builtin.NAMES},
    **{name: partial(_fixed, name) for name in (ask_user.name, *MEMORY_TOOLS)},
}


def build(fields: dict[str, Any], folder: Path, parts: Parts) -> Host:
    """`fields` are the keys of the file."""
    if unknown := sorted(parts.keys() - Parts.__annotations__.keys()):
        raise TypeError(f'Retinue has no argument "{unknown[0]}".')
    fields, tools, own = fill_in(fields), parts.get("tools", ()), {}
    if stray := [item for item in tools if not isinstance(item, Tool)]:
        raise DefinitionError(f"{getattr(stray[0], '__name__', stray[0])} is not a tool: put @tool above it.")
    if isinstance(providers := fields.get("providers"), Mapping):
        own = {name: item for name, item in providers.items() if isinstance(item, Model)}
        fields["providers"] = {name: item for name, item in providers.items() if name not in own}
    model, embedder = parts.get("model"), parts.get("embedder")
    if isinstance(model, Model):
        own[OWN_MODEL], model = model, OWN_MODEL
    if isinstance(embedder, str):
        fields["embedder"], embedder = embedder, None
    if model is not None:
        fields["model"] = model
    if rules := parts.get("connectors"):
        fields["connectors"] = rules
    config = Config.parse(fields)
    _check_allowances(config)
    catalog = Catalog(config, folder, [*tools, *_http_tools(config, lambda: host)], _BUILT_IN, own)
    rosters = Rosters(catalog, parts.get("resolve_tenant"))
    host: Host = Host(rosters, Models(catalog, own), parts.get("secrets"), parts.get("deps"), embedder)
    if any(isinstance(target, RemoteAgent) for target in catalog.targets.values()):
        from retinue.runtime.remotes import Remotes

        host.remotes = Remotes(host)
    return host


def _http_tools(config: Config, host: Callable[[], Host]) -> list[AnyTool]:
    made: dict[str, AnyTool] = {}
    for index, entry in enumerate(config.tools):
        if entry.http and entry.name is not None:
            from retinue.tools.http import http_tool

            try:
                if entry.name in made:
                    raise DefinitionError(f'two different tools are named "{entry.name}".')
                made[entry.name] = http_tool(entry, lambda *wanted: unlock(host(), *wanted))
            except DefinitionError as error:
                raise DefinitionError(str(error), ("tools", index)) from None
    return list(made.values())


def _check_allowances(config: Config) -> None:
    for index, entry in enumerate(config.connectors.allow_addresses):
        from retinue.tools.addresses import Guard

        try:
            Guard([entry])
        except ValueError as error:
            raise DefinitionError(f"{error}.", ("connectors", "allow_addresses", index)) from None
