"""A roster as a Mermaid flowchart. Only names are drawn, and a name holds nothing that Mermaid would read as markup."""

from collections.abc import Iterator
from itertools import count

from retinue.definitions.roster import Member, Roster, StepSpec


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
