"""The routes, and what each kind of post means."""

from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta
from starlette.responses import Response

from retinue.errors import Conflict, NotFound
from retinue.runtime.access import Access
from retinue.runtime.options import IfBusy
from retinue.runtime.views import RunView
from retinue.server.bodies import MAX_UPLOAD_BYTES, Page, Query, encode, respond
from retinue.server.protocols import chatting
from retinue.server.protocols.ai_sdk import delivery
from retinue.server.protocols.ai_sdk.posted import ASKED, Chat, Posted, read_chat
from retinue.server.routing import Call, Routes

routes = Routes()
CHAT = "/v1/ai-sdk/{target}/{chat_id:path}"
STREAMS: dict[str, Any] = {"streams": True, "headers": (delivery.VERSION_HEADER,)}


class ChatTurns(Query, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000, description="In turns, each of two messages.")] = 100
    cursor: Annotated[str | None, Meta(description="The `next` of a page, for the turns before it.")] = None


@routes.post("/v1/ai-sdk/{target}", "run", max_bytes=MAX_UPLOAD_BYTES, **STREAMS)
async def send_ai_sdk_message(call: Call, target: str, body: bytes) -> Response:
    """Send, edit or regenerate a chat's message, or answer its approvals, as `useChat` does."""
    access, chat = call.access, read_chat(body)
    if message := chat.continued:
        return await _carry_on(call, chat, message)
    options = chat.options()
    text, options["attachments"] = chat.messages[-1].content()
    if chat.trigger == "regenerate-message" and chat.message_id not in (None, chat.messages[-1].id):
        return delivery.stream(call, await chatting.replace(access, chat.message_id or "", target, text, options))
    if earlier := await _run_of(access, chat):
        if chat.trigger == "submit-message":
            return delivery.stream(call, await chatting.send_again(access, earlier, target, text, options))
        earlier = await chatting.newest(access, earlier)
        return delivery.stream(call, await chatting.replace(access, earlier, target, text, options))
    options["if_busy"] = await _make_way(access, chat)
    return delivery.stream(call, await access.stream(target, text, key=chat.key, **options))


@routes.get(f"{CHAT}/stream", "run", **STREAMS)
async def resume_ai_sdk_stream(call: Call, chat_id: str) -> Response:
    """Stream a chat's reply in progress, from its start.

    If there is none, the answer is 204.
    """
    turns = await call.access.turns(chat_id, unfinished=True)
    if not turns or turns[0].status in ("waiting", "halted") or turns[0].reason == "step":
        return respond(None)
    latest = next((turn for turn in reversed(turns) if turn.reason != "queued"), turns[0])
    return delivery.stream(call, await call.access.watch(latest.id))


@routes.get(f"{CHAT}/messages", "run")
async def list_ai_sdk_messages(call: Call, chat_id: str, query: ChatTurns) -> Page[Any]:
    """List a chat's latest messages, oldest first, as `useChat` takes them."""
    ids = [turn.id for turn in await call.access.turns(chat_id)]
    if query.cursor is not None:
        if query.cursor not in ids:
            raise NotFound(f"the chat has no turn {query.cursor!r:.80}.")
        ids = ids[: ids.index(query.cursor)]
    messages, size, oldest = list[Any](), 0, None
    for oldest in reversed(ids[-query.limit :]):
        messages[:0] = turn = await delivery.stored(call.access, oldest)
        if (size := size + len(encode(turn))) > MAX_UPLOAD_BYTES:  # Files are inline.
            break
    return Page(messages, None if oldest in (None, *ids[:1]) else oldest)


@routes.post(f"{CHAT}/cancel", "run")
async def cancel_ai_sdk_chat(call: Call, chat_id: str) -> None:
    """Cancel all of a chat's runs that have not ended."""
    await chatting.cancel(call.access, chat_id)


async def _carry_on(call: Call, chat: Chat, message: Posted) -> Response:
    """Records the message's answers, and streams what its run has done since the client last heard."""
    access = call.access
    if message.id not in {turn.id for turn in await access.turns(chat.id)}:
        raise NotFound(f"the chat has no message {message.id!r:.80}.")
    run = await access.get(message.id)
    await _decide(access, run, message)
    if run.status == "halted":
        await access.resume(run.id)
    known = run.seq if message.seq is None else min(message.seq, run.seq)
    return delivery.stream(call, await access.watch(run.id), known)


async def _decide(access: Access, run: RunView, message: Posted) -> bool:
    """Whether it answered any. An answer that comes too late is passed over, and the stream shows what happened."""
    responses = message.responses
    answered = [(each, responses[each.id]) for each in run.approvals if each.id in responses]
    for request, response in answered:
        with suppress(Conflict):
            if request.reason == "question" and response.approved:
                await access.decide(
                    request.id, True, answer=chatting.answer_to(request, response.reason), only_own=True
                )
            else:
                await access.decide(request.id, bool(response.approved), note=response.reason, only_own=True)
    return bool(answered)


async def _run_of(access: Access, chat: Chat) -> str | None:
    """The last message's, if it was sent before and not refused."""
    last = chat.messages[-1]
    if last.id.startswith("run_") and last.id.endswith(ASKED):
        return last.id.removesuffix(ASKED)
    return await access.started_with(chat.key) if chat.key else None


async def _make_way(access: Access, chat: Chat) -> IfBusy:
    """A user who writes instead of answering has moved on: their message would otherwise wait for their own answer."""
    turns = await access.turns(chat.id, unfinished=True) if len(chat.messages) > 1 else []
    if len(turns) == 1 and turns[0].status == "waiting":
        run = await access.get(turns[0].id)
        copy = next((message for message in chat.messages if message.id == run.id), None)
        answered = copy and await _decide(access, run, copy)
        if not answered and run.approvals and all(each.by == "user" for each in run.approvals):
            return chat.if_busy or "interrupt"
    return chat.if_busy or "queue"
