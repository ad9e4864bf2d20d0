"""A whole app's definitions: the file, or the arguments of Retinue()."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from traceback import extract_tb
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field, WrapValidator

from retinue.definitions.agent import Agent, Document, Names, Target, named
from retinue.definitions.base import Definition, Slug
from retinue.definitions.http import ConnectorRules
from retinue.definitions.limits import Duration, Limits
from retinue.definitions.mcp import McpServer
from retinue.definitions.provider import Provider
from retinue.definitions.remote import RemoteAgent, or_remote
from retinue.definitions.schedule import Schedule
from retinue.definitions.source import read_text
from retinue.definitions.tenant import Plan, Tenant
from retinue.definitions.tool import AnyTool, Tool, ToolEntry
from retinue.definitions.workflow import Team, Workflow
from retinue.errors import DefinitionError, NotFound, Place, RetinueError, suggest

BuiltIns = Mapping[str, Callable[[dict[str, Any], Path], AnyTool]]
"""By name, what makes each from its config and the definitions' folder."""

FILE_NAMES = ("retinue.yaml", "retinue.yml", "retinue.json")
_SETTINGS = "approval", "guards", "timeout", "idempotent"

if TYPE_CHECKING:
    AnyAgent = Agent | RemoteAgent
else:
    AnyAgent = Annotated[Agent, WrapValidator(or_remote)]


class Config(Definition):
    name: Slug = "default"
    model: str | None = None
    fallbacks: Names = ()
    instructions: str = ""
    providers: dict[Slug, Provider] = Field(default_factory=dict)
    tools: tuple[ToolEntry, ...] = ()
    mcp: Annotated[dict[str, McpServer], BeforeValidator(named)] = Field(default_factory=dict)
    connectors: ConnectorRules = Field(default_factory=ConnectorRules.model_construct)
    embedder: str = "local"
    limits: Limits | None = None
    retention: Duration | None = None
    agents: Annotated[dict[str, AnyAgent], BeforeValidator(named)] = Field(default_factory=dict)
    teams: Annotated[dict[str, Team], BeforeValidator(named)] = Field(default_factory=dict)
    workflows: Annotated[dict[str, Workflow], BeforeValidator(named)] = Field(default_factory=dict)
    plans: Annotated[dict[str, Plan], BeforeValidator(named)] = Field(default_factory=dict)
    tenants: Annotated[dict[str, Tenant], BeforeValidator(named)] = Field(default_factory=dict)
    schedules: Annotated[dict[str, Schedule], BeforeValidator(named)] = Field(default_factory=dict)


def find_file(path: Path) -> Path:
    """The definition file that a path stands for: itself, or the one in that folder."""
    for candidate in [path / name for name in FILE_NAMES] if path.is_dir() else [path]:
        if candidate.exists():
            return candidate
    missing = path / FILE_NAMES[0] if path.is_dir() else path
    raise NotFound(f'{missing} does not exist. "retinue init" writes one to start from.')


def gather_targets(config: Config, tools: Iterable[AnyTool], folder: Path) -> dict[str, Target]:
    """The listed agents, teams and workflows, and all that they refer to as objects, with their documents read."""
    found: dict[str, Target] = {}
    queue: list[Any] = [*config.agents.values(), *config.teams.values(), *config.workflows.values(), *tools]
    for item in queue:
        if isinstance(item, Target):
            if item.name in found:
                if found[item.name] is not item and found[item.name] != item:
                    problem = f'two different agents, teams or workflows are named "{item.name}".'
                    raise DefinitionError(problem, (kind_of(item), item.name))
                continue
            found[item.name] = item
        queue += [other for other in referred_to(item) if isinstance(other, Target | Tool)]
    return {name: with_documents(item, folder) if isinstance(item, Agent) else item for name, item in found.items()}


def referred_to(item: Target | AnyTool) -> list[Any]:
    """What it names or holds: agents, teams, workflows, tools and guards."""
    guards = [*item.guards.input, *item.guards.output] if item.guards else []
    if isinstance(item, Agent):
        return [*item.delegates, *item.transfers, *item.tools, *guards]
    if isinstance(item, Workflow):
        return [*(step.target or step.tool for step in item.nodes.values()), *guards]
    return [*item.agents, *guards] if isinstance(item, Team) else guards


def kind_of(target: Target) -> str:
    return "teams" if isinstance(target, Team) else "workflows" if isinstance(target, Workflow) else "agents"


def with_documents(agent: Agent, folder: Path) -> Agent:
    documents = list(agent.documents)
    for index, document in enumerate(documents):
        if document.file is not None:
            try:
                text = read_text(folder / document.file)
            except DefinitionError as error:
                raise DefinitionError(str(error), ("agents", agent.name, "documents", index)) from None
            documents[index] = Document(title=document.title or Path(document.file).name, text=text)
    return agent.model_copy(update={"documents": tuple(documents)}) if documents else agent


def gather_tools(config: Config, given: list[AnyTool], built_in: BuiltIns, folder: Path) -> dict[str, AnyTool]:
    """Every tool by name, with the settings that the file gives it."""
    found: dict[str, AnyTool] = {}
    sources: list[tuple[Place, AnyTool]] = [((), tool) for tool in given]
    for index, entry in enumerate(config.tools):
        if (entry.module is None) == (entry.name is None) or (entry.module and len(entry.model_fields_set) > 1):
            raise DefinitionError(
                'an item of "tools" is either a "module", or a "name" with settings.', ("tools", index)
            )
        if entry.module is not None:
            sources += [(("tools", index), tool) for tool in _tools_in(folder / entry.module, ("tools", index))]
    for place, tool in sources:
        if found.setdefault(tool.name, tool) is not tool:
            raise DefinitionError(f'two different tools are named "{tool.name}".', place)
    for index, entry in enumerate(config.tools):
        if entry.name is not None:
            if entry.name in built_in and entry.name not in found:
                try:
                    found[entry.name] = built_in[entry.name](entry.config or {}, folder)
                except DefinitionError as error:
                    raise DefinitionError(
                        f'tool "{entry.name}": {error}', ("tools", index, "config", *error.place)
                    ) from None
            elif entry.name not in found:
                problem = f'the tool "{entry.name}" does not exist.{suggest(entry.name, [*found, *built_in])}'
                raise DefinitionError(problem, ("tools", index))
            elif entry.config is not None:
                raise DefinitionError(
                    f'"{entry.name}" is already defined, so it takes no config here.', ("tools", index)
                )
            settings: dict[str, Any] = {key: value for key, value in entry if value is not None and key in _SETTINGS}
            if "approval" in entry.model_fields_set:
                settings["approval"] = entry.approval
            found[entry.name] = replace(found[entry.name], **settings)
    return found


def _tools_in(path: Path, place: Place) -> Iterator[AnyTool]:
    return (value for value in load_module(path, place).values() if isinstance(value, Tool))


def load_function(reference: str, folder: Path, place: Place) -> Any:
    """What "file.py:name" stands for."""
    file, _, name = reference.rpartition(":")
    found = load_module(folder / file, place).get(name) if file else None
    if not callable(found):
        raise DefinitionError(f'"{reference}" is not a function. Write file.py:name.', place)
    return found


def load_module(path: Path, place: Place) -> dict[str, Any]:
    """Runs a file once for each version of it."""
    path = path.resolve()
    name = f"retinue_module_{abs(hash((path, path.read_bytes()))):x}" if path.is_file() else ""
    spec = spec_from_file_location(name, path) if name else None
    if spec is None or spec.loader is None:
        raise DefinitionError(f"there is no Python file at {path}.", place)
    if name in sys.modules:
        return vars(sys.modules[name])
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # So that it can import its neighbours, as a script can.
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        raise DefinitionError(f"{path.name} failed to load{import_failure(error, str(path))}", place) from error
    return vars(module)


def import_failure(error: Exception, file: str) -> str:
    """The end of a sentence on why the user's module could not be imported."""
    lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == file]
    cause = str(error) if isinstance(error, RetinueError) else f"{type(error).__name__}: {error}"
    return f"{f' at line {lines[-1]}' if lines else ''}: {cause}"
