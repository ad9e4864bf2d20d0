"""A roster as a graph, or a Mermaid flowchart. Only names are drawn, and none holds what Mermaid reads as markup."""

from collections.abc import Iterator
from itertools import count

from msgspec import Struct

from retinue.definitions.roster import Flow, Member, Roster, StepSpec


class Box(Struct, frozen=True):
    id: str
    detail: str


class Edge(Struct, frozen=True):
    source: str
    target: str
    kind: str


class Graph(Struct):
    nodes: list[Box]
    edges: list[Edge]


def graph_of(roster: Roster, target: str) -> Graph:
    """A flow's steps, or an agent with all whom it can reach."""
    if flow := roster.agents[target].flow:
        # Only the steps that a team expands to have a dot in their name, as in "editor.review-1".
        boxes = [Box(name, name.partition(".")[2] or _does(step)) for name, step in flow.steps.items()]
        expanded = any("." in name for name in flow.steps)
        edges = [
            Edge(need, name, "may lead to" if name in flow.steps[need].paths or step.when else "leads to")
            for name, step in flow.steps.items()
            for need in (_nearest(flow, step) if expanded else step.needs)
        ]
        for name, step in flow.steps.items():
            asked = (roster.parts[step.part].delegates or ()) if step.part else ()
            if "." in name:  # A revision asks those whom the first attempt did.
                asked = tuple(other for other in asked if all(box.id != other for box in boxes))
            boxes += [Box(other, "agent") for other in asked if all(box.id != other for box in boxes)]
            edges += [Edge(name, other, "asks") for other in asked]
        return Graph(boxes, edges)
    reached, edges = [target], []
    for name in reached:
        for kind, others in (("asks", roster.agents[name].delegates), ("transfers", roster.agents[name].transfers)):
            edges += [Edge(name, other, kind) for other in others]
            reached += [other for other in others if other not in reached]
    return Graph([Box(name, _has(roster.agents[name])) for name in reached], edges)


def _nearest(flow: Flow, step: StepSpec) -> list[str]:
    """The needs that no other need leads back to. A team's steps need all the earlier ones, which draws as a tangle."""
    implied, queue = set[str](), list(step.needs)
    for name in queue:
        fresh = set(flow.steps[name].needs) - implied
        implied |= fresh
        queue += fresh
    return [need for need in step.needs if need not in implied]


def _does(step: StepSpec) -> str:
    does = "router" if step.paths else "approval" if step.gate else step.tool or step.target or "value"
    return does + (" (map)" if step.map else " (loop)" if step.until else "")


def _has(member: Member) -> str:
    count = len(member.tools) + len(member.mcp)
    return "flow" if member.flow else f"agent, {count} tool{'s' * (count > 1)}" if count else "agent"


def mermaid(roster: Roster) -> str:
    ids: dict[object, str] = {}
    serial = count(1)

    def at(*key: str) -> str:
        return ids.get(key) or ids.setdefault(key, f"n{next(serial)}")

    def lines(member: Member) -> Iterator[str]:
        if member.remote:
            yield f'{at(member.name)}[["{member.name}"]]'
        elif member.flow:
            yield f'subgraph {at(member.name)} ["{member.name}"]'
            for name, step in member.flow.steps.items():
                yield f"  {at(member.name, name)}{_box(name, step)}"
                for need in step.needs:
                    arrow = "-.->" if name in member.flow.steps[need].paths or step.when else "-->"
                    yield f"  {at(member.name, need)} {arrow} {at(member.name, name)}"
            yield "end"
        else:
            yield f'{at(member.name)}(["{member.name}"])'
        guards = [
            guard for guard in dict.fromkeys(member.guards.input + member.guards.output) if guard in roster.agents
        ]
        parts = [roster.parts[step.part] for step in member.flow.steps.values() if step.part] if member.flow else []
        asked = dict.fromkeys([*member.delegates, *(other for part in parts for other in part.delegates or ())])
        for label, others in (("asks", asked), ("transfers", member.transfers), ("guarded by", guards)):
            yield from (f"{at(member.name)} -->|{label}| {at(other)}" for other in others)

    return "\n  ".join(["flowchart TD", *(line for member in roster.agents.values() for line in lines(member))])


def _box(name: str, step: StepSpec) -> str:
    does = step.tool or step.target
    label = name + (f": {does}" if does and does != name and not step.paths else "")
    label += " (map)" if step.map else " (loop)" if step.until else ""
    return f'{{"{label}"}}' if step.paths else f'{{{{"{label}"}}}}' if step.gate else f'["{label}"]'
