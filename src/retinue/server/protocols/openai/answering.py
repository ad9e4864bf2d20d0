"""One run as a completion, whole or in chunks."""

import time
from collections.abc import AsyncIterator
from typing import Any

from msgspec import UNSET, UnsetType

from retinue.kernel import events as e
from retinue.kernel.messages import Usage
from retinue.runtime.access import Access
from retinue.runtime.views import ApprovalView
from retinue.runtime.watch import Watch
from retinue.server.bodies import encode
from retinue.server.problems import HttpError
from retinue.server.protocols.openai.content import Content
from retinue.server.protocols.stops import account_of, status_of
from retinue.server.streams import frame


class Completion:
    def __init__(self, access: Access, watch: Watch, model: str) -> None:
        self._access, self._watch = access, watch
        self._head = {"id": watch.run_id, "created": int(time.time()), "model": model}

    async def whole(self) -> dict[str, Any]:
        content = Content(streamed=False)
        async for events in self._watch:
            for event in events:
                content.read(event)
        _, finish, usage, about = await self._end(content)
        message = {"role": "assistant", "content": content.whole(), "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": usage, "retinue": about}

    async def chunks(self, with_usage: bool) -> AsyncIterator[bytes]:
        head, content = {**self._head, "object": "chat.completion.chunk"}, Content(streamed=True)

        def chunk(delta: dict[str, str], finish: str | None = None, **more: object) -> bytes:
            return frame({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more})

        yield chunk({"role": "assistant", "content": ""})
        before, _, after = chunk({"content": ""}).rpartition(b'""')  # Only the text differs from token to token.
        async for events in self._watch:
            yield b"".join([before + encode(text) + after for event in events if (text := content.read(event))])
        remark, finish, usage, about = await self._end(content)
        last = (chunk({"content": remark}) if remark else b"") + chunk({}, finish, retinue=about)
        if with_usage and usage:
            last += frame({**head, "choices": [], "usage": usage})
        yield last + b"data: [DONE]\n\n"

    async def _end(self, content: Content) -> tuple[str, str, dict[str, Any] | None, dict[str, Any]]:
        """Any last text, the finish reason, the usage, and what the protocol has no field for."""
        self._watch.raise_if_cut()
        stop = content.stop
        assert stop
        about: dict[str, Any] = {"status": status_of(stop)}
        if isinstance(stop, e.RunCompleted):
            return "", "stop", _usage(stop.usage), about | {"output": stop.output}
        if isinstance(stop, e.RunFailed | e.RunCancelled):
            raise HttpError(424, f"run_{status_of(stop)}", account_of(stop))
        run = await self._access.get(self._watch.run_id)
        about |= {"reason": getattr(stop, "reason", None), "approvals": run.approvals}
        told = "\n".join(map(_awaited, run.approvals)) if isinstance(stop, e.RunWaiting) else ""
        finish = "length" if isinstance(stop, e.RunHalted) else "stop"
        return content.remark(told or f"[No answer yet: {account_of(stop)}]"), finish, _usage(run.usage), about


def _awaited(approval: ApprovalView) -> str:
    if approval.reason == "question" and approval.arguments and (question := approval.arguments.get("question")):
        return str(question)
    return f"[No answer yet: {approval.tool} waits for the approval {approval.id}.]"


def _usage(usage: Usage | UnsetType) -> dict[str, Any] | None:
    if usage is UNSET:
        return None
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
