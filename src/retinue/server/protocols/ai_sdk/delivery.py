"""A run's message as a client gets it: streamed, or whole."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncIterator
from time import monotonic
from typing import Any

from msgspec import Raw

from retinue.kernel import events as e
from retinue.kernel.phrases import SEE_ATTACHED
from retinue.runtime.access import Access
from retinue.runtime.watch import Watch
from retinue.server.problems import Problem
from retinue.server.protocols.ai_sdk.message import Chunk, Message, encode
from retinue.server.protocols.ai_sdk.posted import ASKED
from retinue.server.protocols.ai_sdk.reply import Reply
from retinue.server.routing import Call
from retinue.server.streams import Stream

VERSION_HEADER = "Retinue-AI-SDK"
PROGRESS_SECONDS = 0.1
PROGRESS_BYTES_A_SECOND = 100_000
"""Each report of progress repeats the last, so the longer they get, the rarer they are."""
DONE = b"data: [DONE]\n\n"


def stream(call: Call, watch: Watch, known: int = 0) -> Stream:
    """The watch is from the run's start. The client already has the parts that its events up to `known` made."""
    # A client does not say which version it is, and 6 fails on a chunk that it does not know.
    version = call.request.headers.get(VERSION_HEADER, "")
    frames = _frames(call.access, watch, known, can_reset=version == "7")
    return Stream(call, frames, _error, {"x-vercel-ai-ui-message-stream": "v1", "retinue-run": watch.run_id})


async def stored(access: Access, run_id: str) -> list[Raw]:
    """The user's message and the assistant's."""
    events, _ = await access.events(run_id)
    started, message = events[0], Message(run_id)
    assert isinstance(started, e.RunStarted)
    reply = Reply(run_id, message.apply)
    for event in events:
        reply.read(event)
    reply.show_progress()
    message.metadata |= reply.metadata
    await _fill_files(access, run_id, reply)
    parts: list[dict[str, Any]] = []
    for item in started.attachments:
        url = item.url or await _data_url(access, run_id, item.hash, started.seq)
        parts.append({"type": "file", "mediaType": item.media_type, "filename": item.name, "url": url})
    if not (parts and started.input == SEE_ATTACHED):
        parts.append({"type": "text", "text": started.input})
    return [Raw(encode(each)) for each in ({"id": run_id + ASKED, "role": "user", "parts": parts}, message.value)]


async def _frames(access: Access, watch: Watch, known: int, *, can_reset: bool) -> AsyncIterator[bytes]:
    chunks: list[Chunk] = []
    reply = Reply(watch.run_id, chunks.append, can_reset=can_reset)
    start = {"type": "start", "messageId": watch.run_id, "messageMetadata": {"status": "running", "reason": None}}
    head, batches, due = _framed([start]), aiter(watch), monotonic() + PROGRESS_SECONDS
    coming: asyncio.Future[list[e.Event] | None] | None = None
    try:
        while True:
            events: list[e.Event] | None = []
            if not (reply.stale or coming):
                events = await anext(batches, None)
            else:  # Progress that was held back goes out on time, even if the run falls silent.
                coming = coming or asyncio.ensure_future(anext(batches, None))
                if (await asyncio.wait([coming], timeout=due - monotonic() if reply.stale else None))[0]:
                    events, coming = coming.result(), None
            if events is None:
                break
            for event in events:
                reply.read(event)
                if 0 < event.seq <= known:
                    chunks.clear()
                    reply.files.clear()
            if reply.files:
                await _fill_files(access, watch.run_id, reply)
            frames, head = head + _framed(chunks), b""
            if reply.stale and monotonic() >= due:
                reply.show_progress()
                frames += (progress := _framed(chunks))
                due = monotonic() + max(PROGRESS_SECONDS, len(progress) / PROGRESS_BYTES_A_SECOND)
            yield frames
    finally:
        if coming:
            coming.cancel()
    watch.raise_if_cut()
    yield head + _framed(reply.ending()) + DONE


def _framed(chunks: list[Chunk]) -> bytes:
    """Empties the list."""
    frames = b"".join([b"data: %b\n\n" % encode(chunk) for chunk in chunks])
    chunks.clear()
    return frames


def _error(problem: Problem) -> bytes:
    return _framed([{"type": "error", "errorText": f"The stream was cut ({problem.code}): {problem.message}"}]) + DONE


async def _fill_files(access: Access, run_id: str, reply: Reply) -> None:
    while reply.files:
        chunk, content_hash, seq = reply.files.pop()
        chunk["url"] = await _data_url(access, run_id, content_hash, seq)


async def _data_url(access: Access, run_id: str, content_hash: str, seq: int) -> str:
    """An <img> could not send a key to the route that serves it."""
    item, data = await access.attachment(run_id, content_hash, seq)
    return f"data:{item.media_type};base64,{b64encode(data).decode()}"
