"""What a run's models were sent."""

from retinue.runtime.preview import SentPrompt
from retinue.server.bodies import Query, Seq
from retinue.server.routing import Call, Routes

routes = Routes()


class AtEvent(Query, kw_only=True):
    seq: Seq = 0


@routes.get("/console/runs/{run_id}/prompt", "operator", listed=False)
async def get_sent_prompt(call: Call, run_id: str, query: AtEvent) -> SentPrompt:
    """`seq` is that of a `model.started`."""
    return await call.access.prompt(run_id, query.seq)
