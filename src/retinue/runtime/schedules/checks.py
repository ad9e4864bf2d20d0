"""Whether what a schedule asks for could run."""

from retinue.definitions.catalog import Catalog
from retinue.definitions.roster import Roster
from retinue.definitions.schedule import Schedule
from retinue.definitions.workflow import Workflow
from retinue.errors import DefinitionError, InputError, NotFound, suggest
from retinue.runtime.options import as_params


def check_target(target: str, roster: Roster, *, only_public: bool) -> None:
    known = [name for name, each in roster.agents.items() if each.public or not (only_public or each.guard_only)]
    if target not in known:
        hint = suggest(target, known) or " Only public ones can be scheduled." * only_public
        raise NotFound(f'tenant "{roster.tenant}" has no agent, team or workflow "{target}" to run.{hint}')


def check_request(schedule: Schedule, roster: Roster, catalog: Catalog) -> None:
    member = roster.agents[schedule.target]
    takes_none = schedule.input == "" and isinstance(catalog.flows.get(schedule.target), Workflow)
    if not schedule.input.strip() and not takes_none:
        raise DefinitionError(f'the input is empty, and "{schedule.target}" needs a message.', ("input",))
    if member.flow and member.input:
        try:
            as_params(member, schedule.params)
        except InputError as error:
            unknown = [name for name in schedule.params if name not in member.input["properties"]]
            raise DefinitionError(str(error), ("params", *unknown[:1])) from None
