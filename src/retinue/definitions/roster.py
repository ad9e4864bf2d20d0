"""A roster: the agents, tools and limits that one tenant gets, as plain data that a run can pin."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from retinue.definitions.agent import Sees
from retinue.definitions.limits import TREE_DEFAULTS, Caps, seconds, tighten
from retinue.definitions.tool import Approval

GUARD_PART = "guard"


class Rule(Struct, frozen=True, omit_defaults=True):
    """An approval. Its predicate is a `condition`, or is `coded` and found in the running app."""

    by: str
    expires: float | None = None
    condition: str | None = None
    coded: bool = False


def rule_of(approval: object) -> Rule | None:
    if not isinstance(approval, Approval):
        return None
    when, expires = approval.when, None if approval.expires is None else seconds(approval.expires)
    return Rule(approval.by, expires, when if isinstance(when, str) else None, callable(when))


class Checks(Struct, frozen=True, omit_defaults=True):
    """Guards, by the name of their agent or of the tool that calls their function."""

    input: tuple[str, ...] = ()
    output: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.input or self.output)

    def __or__(self, other: "Checks") -> "Checks":
        return Checks(tuple(dict.fromkeys(self.input + other.input)), tuple(dict.fromkeys(self.output + other.output)))


NO_CHECKS = Checks()


class Part(Struct, frozen=True, omit_defaults=True):
    """What an agent is made to be in one place: a role in a team, a router or a guard."""

    role: str
    output: dict[str, Any] | None = None
    unwrap: str | None = None
    """The key of that output which is its answer."""
    tools: Literal["all", "idempotent", "none"] = "all"
    delegates: tuple[str, ...] | None = None
    """Instead of its own. If there are any, it must ask."""
    cast: dict[str, str] = {}
    """The parts that those play."""
    scratchpad: bool = False


class StepSpec(Struct, frozen=True, omit_defaults=True):
    needs: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    """The steps that its templates name."""
    when: str | None = None
    target: str | None = None
    part: str | None = None
    sees: str | None = None
    prompt: str | None = None
    tool: str | None = None
    arguments: dict[str, Any] = {}
    """A tool's, or a workflow's params."""
    paths: dict[str, str | None] = {}
    """A router's, each with its condition if it has one."""
    gate: Rule | None = None
    value: Any = None
    map: str | None = None
    until: str | None = None
    most: int = 0
    """Items at once, or rounds."""
    retries: int = 0
    timeout: float | None = None
    on_failure: str = "fail"


class Flow(Struct, frozen=True, omit_defaults=True):
    steps: dict[str, StepSpec]
    output: Any = None
    reads: tuple[str, ...] = ()


class ToolSpec(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str
    parameters: dict[str, Any]
    idempotent: bool = False
    approval: Rule | None = None
    guards: Checks = NO_CHECKS
    address: str = ""
    """For an MCP tool, a digest of its server's command or URL. For an HTTP tool or a remote agent, its URL."""


class Member(Struct, frozen=True, omit_defaults=True):
    """An agent, with everything that its tenant lacks taken out."""

    name: str
    model: str
    title: str = ""
    description: str = ""
    persona: str = ""
    role: str = ""
    instructions: str = ""
    fallbacks: tuple[str, ...] = ()
    examples: tuple[tuple[str, str], ...] = ()
    input: dict[str, Any] | None = None
    output: dict[str, Any] | None = None
    settings: dict[str, Any] = {}
    documents: tuple[dict[str, str], ...] = ()
    tools: tuple[str, ...] = ()
    mcp: tuple[str, ...] = ()
    """Servers, or single tools of them, that are added to `tools` once the server has been asked."""
    outside: str = ""
    """What those servers have for its prompt."""
    memory: dict[str, Any] = {}
    delegates: tuple[str, ...] = ()
    transfers: tuple[str, ...] = ()
    pass_through: tuple[str, ...] = ()
    must_delegate: bool = False
    sees: Sees = "request"
    approval: Rule | None = None
    limits: Caps = {}
    guards: Checks = NO_CHECKS
    flow: Flow | None = None
    """Set for a team or a workflow, whose `input` is then the schema of its params."""
    remote: bool = False
    """Its flow only calls an agent that runs elsewhere."""
    uses: tuple[str, ...] = ()
    """The agents of its steps and guards."""
    guard_only: bool = False
    """It is outside the plan, and is here because a guard cannot be taken away."""
    public: bool = False


class Roster(Struct, frozen=True, omit_defaults=True):
    tenant: str
    agents: dict[str, Member]
    tools: dict[str, ToolSpec]
    title: str = ""
    plan: str | None = None
    platform: str = ""
    instructions: str = ""
    models: tuple[str, ...] | None = None
    limits: Caps = {}
    ceilings: Caps = {}
    parts: dict[str, Part] = {}

    def encode(self) -> tuple[str, bytes]:
        """Its content hash, and the content."""
        body = msgspec.json.encode(self)
        return sha256(body).hexdigest()[:32], body

    def limits_for(self, target: str, asked: Caps) -> Caps:
        """A run's limits. The call wins over the file, the ceilings over both, and defaults fill the rest."""
        own = self.agents[target].limits
        defaults = {name: max(default, own.get(name, 0)) for name, default in TREE_DEFAULTS.items()}
        return tighten(defaults | self.limits | asked, self.ceilings)

    def is_steerable(self, target: str) -> bool:
        """A workflow has no thread to steer, and a steer would get past a guard."""
        return not self.agents[target].flow and not any(member.guards.input for member in self.reachable(target))

    def reachable(self, target: str) -> Iterator[Member]:
        seen, queue = {target}, [target]
        for name in queue:
            if (member := self.agents.get(name)) is None:
                continue
            yield member
            fresh = [
                other for other in dict.fromkeys(member.delegates + member.transfers + member.uses) if other not in seen
            ]
            seen.update(fresh)
            queue += fresh


def narrow(pinned: Roster, current: Roster) -> Roster:
    """The pinned roster, less what the tenant has lost since, and with the approvals that were added."""
    agents = {}
    for name, member in pinned.agents.items():
        if (now := current.agents.get(name)) and now.guard_only <= member.guard_only:
            agents[name] = replace(
                member,
                model=member.model if current.models is None or member.model in current.models else now.model,
                fallbacks=tuple(m for m in member.fallbacks if current.models is None or m in current.models),
                outside=member.outside if set(member.mcp) <= set(now.mcp) else now.outside,
                memory=member.memory
                if member.memory == now.memory
                else now.memory and member.memory and now.memory | {"share": "private"},
                tools=tuple(tool for tool in member.tools if tool in now.tools),
                delegates=tuple(other for other in member.delegates if other in now.delegates),
                transfers=tuple(other for other in member.transfers if other in now.transfers),
                guards=member.guards | now.guards,
                uses=tuple(other for other in member.uses + now.uses if other in current.agents),
                approval=_stricter(member.approval, now.approval),
            )
    tools = {
        name: replace(
            spec,
            idempotent=spec.idempotent and current.tools[name].idempotent,
            guards=spec.guards | current.tools[name].guards,
            approval=_stricter(spec.approval, current.tools[name].approval),
        )
        for name, spec in pinned.tools.items()
        if name in current.tools
    }
    # A guard that was added since may be an agent or a function that the run has not pinned.
    guarded: list[Member | ToolSpec] = [*agents.values(), *tools.values()]
    added = {guard for each in guarded for guard in each.guards.input + each.guards.output}
    agents |= {
        name: replace(current.agents[name], guard_only=True) for name in (added & current.agents.keys()) - agents.keys()
    }
    tools |= {name: current.tools[name] for name in (added & current.tools.keys()) - tools.keys()}
    return replace(pinned, agents=agents, tools=tools, ceilings=current.ceilings, parts=current.parts | pinned.parts)


def _stricter(pinned: Rule | None, current: Rule | None) -> Rule | None:
    if pinned is None or pinned == current:
        return current
    if current is None:
        return replace(pinned, coded=False)
    # Two predicates cannot be compared, so ask every time.
    return Rule(pinned.by if current.by == "user" else current.by, pinned.expires)
