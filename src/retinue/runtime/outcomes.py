"""What a drive came to, told once as it ends: to the log, and to whoever counts."""

import logging

from msgspec import Struct

from retinue.kernel.state import RunState, Status, Tally

log = logging.getLogger("retinue.runs")
Tallies = dict[tuple[str, str], Tally]


class Outcome(Struct, frozen=True):
    """`status` is None if the drive did not stop the run: it only delivered mail, or lost its lease or its store."""

    status: Status | None
    before: Tallies
    after: Tallies


def log_stop(state: RunState) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    total = state.total
    fields = {
        "run": state.id,
        "tenant": state.started.tenant,
        "target": state.started.target,
        "status": state.status,
        "reason": None if state.status == "cancelled" else state.reason,  # That of a cancel may be anybody's words.
        "seconds": round(state.seconds, 3),
        "calls": total.calls,
        "tokens": total.usage.total_tokens,
        "cost": None if total.cost is None else f"{total.cost:f}",
    }
    log.info("%s is %s", state.id, state.status, extra={"event": "run.stopped", "fields": fields})
