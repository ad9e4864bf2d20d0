"""Teams that run as they are."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from retinue.errors import DefinitionError, suggest


def fill_in(document: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces each team's `template` by members, and adds their agents, named after the team."""
    filled, teams = dict(document), document.get("teams")
    for name, team in teams.items() if isinstance(teams, Mapping) else ():
        if isinstance(team, Mapping) and "template" in team:
            template, agents = _read(team["template"], name), filled.get("agents") or {}
            own = {f"{name}-{member}": dict(fields) for member, fields in template["members"].items()}
            members = {agent: fields.pop("role") for agent, fields in own.items()}
            more = team.get("members") or {}
            if not (isinstance(agents, Mapping) and isinstance(more, Mapping)):
                raise DefinitionError("with a template, agents and members are given by name.", ("teams", name))
            rest = {key: value for key, value in team.items() if key != "template"}
            filled["agents"] = {**agents, **{agent: fields for agent, fields in own.items() if agent not in agents}}
            filled["teams"] = {
                **filled["teams"],
                name: {"description": template["description"], **rest, "members": members | dict(more)},
            }
    return filled


def all_templates() -> dict[str, Any]:
    """Each one's `description` and `members`, by name."""
    return {name: _read(name, "") for name in _paths()}


def _paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def _read(template: object, team: str) -> Any:
    from retinue.definitions.source import read_source

    known = _paths()
    if not isinstance(template, str) or template not in known:
        hint = suggest(template, known) or f" There are: {', '.join(known)}."
        raise DefinitionError(f'the template "{template}" does not exist.{hint}', ("teams", team, "template"))
    return read_source(known[template]).data
