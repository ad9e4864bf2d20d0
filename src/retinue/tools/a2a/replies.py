"""What a remote agent answers, as far as we read it."""

from hashlib import sha256
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from retinue.kernel.messages import as_text

_STATES = "UNSPECIFIED SUBMITTED WORKING COMPLETED FAILED CANCELED INPUT_REQUIRED REJECTED AUTH_REQUIRED"
_BY_NUMBER = dict(enumerate(_STATES.split()))


class Wire(Struct, kw_only=True, rename="camel"):
    pass


class Interface(Wire):
    url: str = ""
    protocol_binding: str = ""
    protocol_version: str = ""
    tenant: str | None = None


class Card(Wire):
    supported_interfaces: list[Interface] = field(default_factory=list)


class Part(Wire):
    text: str | None = None
    data: Any | UnsetType = UNSET
    url: str | None = None
    filename: str | None = None

    def shown(self) -> str:
        if self.text is not None:
            return self.text
        if self.data is not UNSET:
            return f"\n{as_text(self.data)}\n"
        return f"\n[{self.filename or 'A file'}: {self.url or 'its bytes are left out'}]\n"


class Message(Wire):
    """Or an artifact, of which only the parts matter."""

    message_id: str = ""
    role: str | int = ""
    parts: list[Part] = field(default_factory=list)


class Status(Wire):
    state: str | int = 0
    message: Message | None = None
    timestamp: str | None = None


class Task(Wire):
    id: str
    status: Status
    context_id: str | None = None
    artifacts: list[Message] | None = None
    history: list[Message] | None = None

    @property
    def state(self) -> str:
        state = self.status.state
        return state.removeprefix("TASK_STATE_") if isinstance(state, str) else _BY_NUMBER.get(state, "")

    @property
    def said(self) -> list[Part]:
        return self.status.message.parts if self.status.message else []

    @property
    def mark(self) -> str:
        """Tells one question from the next."""
        return sha256(msgspec.json.encode([self.state, self.status.message or self.status.timestamp])).hexdigest()[:16]

    def output(self) -> Any:
        """Its artifacts. An agent that makes none answers in its last message."""
        own = [each for each in self.history or () if each.role in ("ROLE_AGENT", 2)]
        groups = [each.parts for each in self.artifacts or ()]
        return content(*groups) if any(groups) else content(self.said or (own[-1].parts if own else []))


class Sent(Wire):
    task: Task | None = None
    message: Message | None = None


def content(*groups: list[Part]) -> Any:
    """Data that stands alone stays data. The texts of one artifact are the pieces in which it was streamed."""
    parts = [part for group in groups for part in group if part.text != ""]
    if len(parts) == 1 and parts[0].data not in (UNSET, None):
        return parts[0].data
    texts = ("".join(part.shown() for part in group).strip() for group in groups)
    return "\n\n".join(filter(None, texts)) or "It finished, and said nothing."
