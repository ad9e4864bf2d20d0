"""Sessions over HTTP, for the revisions that have a handshake. None is stored, so any process can serve any of them.

A session's id says what its client can do. A call is found again by its idempotency key, and a form by its approval.
"""

import asyncio
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Self

import mcp_types as t
from pydantic import ValidationError

from retinue.runtime.access import Access
from retinue.runtime.views import ApprovalView
from retinue.server.protocols.mcp import forms

HEADER = "mcp-session-id"
_ID = re.compile(r"(forms|plain)-[0-9a-f]{32}")
_open_forms: dict[tuple[object, ...], asyncio.Future[t.ElicitResult]] = {}
"""Those that calls in this process wait for."""


@dataclass(frozen=True)
class Session:
    """Its id is no credential: every request has a principal of its own."""

    id: str
    access: Access

    @staticmethod
    def new_id(has_forms: bool) -> str:
        return f"{'forms' if has_forms else 'plain'}-{secrets.token_hex(16)}"

    @classmethod
    def named(cls, session_id: str, access: Access) -> Self | None:
        return cls(session_id, access) if _ID.fullmatch(session_id) else None

    @property
    def capabilities(self) -> dict[str, Any]:
        return {"elicitation": {}} if self.id.startswith("forms") else {}

    def key(self, request_id: object) -> str:
        return f"mcp-{sha256(ascii((self.id, request_id)).encode()).hexdigest()}"

    async def cancel(self, request_id: object) -> None:
        if run_id := await self.access.started_with(self.key(request_id)):
            await self.access.cancel(run_id)

    async def ask(self, send: Callable[[dict[str, Any]], None], approval: ApprovalView) -> t.ElicitResult:
        """It returns only if the reply reaches this process."""
        form_id = f"{approval.id}#{secrets.token_hex(8)}"
        reply = _open_forms[self._place(form_id)] = asyncio.Future[t.ElicitResult]()
        params = forms.form(approval).model_dump(by_alias=True, exclude_none=True)
        send({"id": form_id, "method": "elicitation/create", "params": params})
        try:
            return await reply
        finally:
            if _open_forms.pop(self._place(form_id), None):
                send({"method": "notifications/cancelled", "params": {"requestId": form_id}})

    async def take_reply(self, form_id: str, result: object) -> None:
        reply = t.ElicitResult(action="cancel")  # As which an error counts, and whatever cannot be read.
        with suppress(ValidationError):
            reply = t.ElicitResult.model_validate(result)
        if (waiting := _open_forms.pop(self._place(form_id), None)) and not waiting.done():
            waiting.set_result(reply)
            return
        approval_id = form_id.partition("#")[0]
        for approval in (await self.access.get(await self.access.run_of(approval_id))).approvals:
            if approval.id == approval_id:
                await forms.settle(self.access, approval, reply)

    def _place(self, form_id: str) -> tuple[object, ...]:
        who = self.access.principal
        return who.tenant, who.user, who.key, self.id, form_id
