"""Conversations and their messages."""

from datetime import datetime

from msgspec import UNSET, UnsetType

from retinue.kernel.messages import Message
from retinue.kernel.state import Status
from retinue.runtime import management
from retinue.runtime.access import READS
from retinue.runtime.views import View
from retinue.server.bodies import OfTenant, Page, Paged, Seq, convert, page
from retinue.server.routing import Call, Routes

routes = Routes()


class OfUser(OfTenant, kw_only=True):
    user: str | None = None


class PageOfUser(Paged, kw_only=True):
    user: str | None = None


class Conversation(View, kw_only=True):
    """`runId`, `target` and `status` are those of its last run."""

    name: str
    tenant: str | UnsetType = UNSET
    user: str | UnsetType | None = UNSET
    run_id: str
    target: str
    status: Status
    updated: datetime


@routes.get("/v1/conversations", *READS)
async def list_conversations(call: Call, query: PageOfUser) -> Page[Conversation]:
    """List conversations, the latest first."""
    last = await call.access.conversations(query.limit + 1, query.cursor, tenant=query.tenant, user=query.user)
    found = [
        Conversation(
            name=run.conversation or "",
            tenant=run.tenant,
            user=run.user,
            run_id=run.id,
            target=run.target,
            status=run.status,
            updated=run.updated,
        )
        for run in last
    ]
    return page(found, query.limit, lambda each: each.run_id)


@routes.get("/v1/conversations/{name:path}/messages", *READS)
async def list_messages(call: Call, name: str, query: PageOfUser) -> Page[Message]:
    """List a conversation's messages, oldest first."""
    first = convert(query.cursor or 0, Seq, "cursor", strict=False)
    messages = await call.access.history(name, tenant=query.tenant, user=query.user)
    return page(messages[first:], query.limit, lambda _: first + query.limit)


@routes.delete("/v1/conversations/{name:path}", "run", "manage")
async def erase_conversation(call: Call, name: str, query: OfUser) -> None:
    """Erase a conversation, its forks, and what was remembered from it."""
    await call.access.history(name, tenant=query.tenant, user=query.user)
    await management.erase(call.access, query.tenant, query.user, name)
