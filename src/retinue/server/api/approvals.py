"""Calls that wait for a person."""

from functools import partial
from typing import Annotated, Any

from msgspec import Meta
from starlette.responses import Response

from retinue.runtime.access import READS, Access
from retinue.runtime.views import ApprovalView, RunView
from retinue.server.api.runs import Answer, carry_on
from retinue.server.bodies import Body, Page, Paged
from retinue.server.routing import Call, Routes

routes = Routes()


class ApprovalFilter(Paged, kw_only=True):
    user: str | None = None


class Decision(Body, kw_only=True):
    approved: bool
    arguments: Annotated[dict[str, Any] | None, Meta(description="In place of those that the model gave.")] = None
    note: str | None = None
    answer: Annotated[Any, Meta(description="For a question.")] = None
    by: Annotated[str | None, Meta(description="Who decided, if the key is bound to no user.")] = None

    async def record(self, access: Access, approval_id: str) -> str:
        return await access.decide(
            approval_id, self.approved, arguments=self.arguments, note=self.note, answer=self.answer, by=self.by
        )


@routes.get("/v1/approvals", *READS)
async def list_approvals(call: Call, query: ApprovalFilter) -> Page[ApprovalView]:
    """List the pending approvals, oldest first. `limit` counts their runs."""
    found = await call.access.approvals(query.limit + 1, query.cursor, tenant=query.tenant, user=query.user)
    run_ids = list(dict.fromkeys(each.run_id for each in found))
    if len(run_ids) <= query.limit:
        return Page(found)
    return Page([each for each in found if each.run_id != run_ids[-1]], run_ids[-2])


@routes.post("/v1/approvals/{approval_id}", "any", streams=True)
async def decide(call: Call, approval_id: str, query: Answer, body: Decision) -> RunView | Response:
    """Approve, deny or answer. The run carries on by itself.

    It needs the scope that the approval names, and someone other than the run's user, unless it is that user's own.
    """
    run_id = await call.access.run_of(approval_id)
    return await carry_on(call, query, run_id, partial(body.record, call.access, approval_id))
