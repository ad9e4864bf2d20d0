"""A message for a run that is already going."""

from retinue.errors import Conflict, InputError
from retinue.kernel.state import RunState
from retinue.runtime import dispatch, secrets
from retinue.runtime.host import Host
from retinue.runtime.journal import Journal
from retinue.runtime.options import as_message
from retinue.runtime.secrets import Secrets
from retinue.store import runs
from retinue.store.mail import Steer


async def steer(host: Host, new: Journal) -> tuple[str, int] | None:
    """If the message went into its conversation's last run, gives that run's id, and its seq from just before."""
    started, opening = new.state.started, new.opening
    if not opening or opening.if_busy != "steer" or started.conversation is None or started.attachments:
        return None
    rows = await host.db.read(runs.in_conversation(started.tenant, started.user, started.conversation, unfinished=True))
    if (
        not rows
        or (last := rows[-1].info).status == "halted"
        or (last.app, last.target) != (opening.app, opening.target)
    ):
        return None
    seq = await host.db.read(runs.last_seq(rows[-1].key))
    return (last.id, seq) if await dispatch.send(host, rows[-1], Steer(started.input), opening.request) else None


async def tell(host: Host, state: RunState, message: str, given: Secrets | None) -> None:
    started, row = state.started, await dispatch.find(host, state.id)
    if not (await host.db.read(runs.roster(state.roster))).is_steerable(started.target):
        raise InputError(f'"{started.target}" is a workflow, or its input is guarded, so it cannot be steered.')
    redact = host.redactor(await secrets.gather(host.secrets, started.tenant, started.user, given))
    if not await dispatch.send(host, row, Steer(redact(as_message(message)))):
        raise Conflict(f"{state.id} has ended. Start a new run in its conversation.")
