"""The frames that make a run's messages, and a record of what a client holds once it has them."""

from dataclasses import dataclass, field
from typing import Any

from retinue.kernel.messages import Attachment, as_text
from retinue.server.bodies import encode
from retinue.server.streams import frame

Json = dict[str, Any]
Owner = dict[str, str]
"""The `subagentRunId` that a frame carries, or nothing for the run's own agent."""


@dataclass(slots=True)
class Passage:
    """A message of text or of reasoning."""

    head: Json
    owner: Owner
    prefix: bytes
    """All of a content frame that comes before its text."""
    pieces: list[str] = field(default_factory=list)
    size: int = 0
    is_open: bool = False


class Transcript:
    def __init__(self) -> None:
        self.frames: list[bytes] = []
        self._messages: dict[str, Json | Passage] = {}

    def emit(self, kind: str, owner: Owner, **fields: object) -> None:
        self.frames.append(frame({"type": kind, **owner, **fields}))

    def take(self) -> bytes:
        frames, self.frames = self.frames, []
        return b"".join(frames)

    def begin(self, message_id: str, role: str, owner: Owner, **more: str) -> Passage:
        kind = "REASONING_MESSAGE_CONTENT" if role == "reasoning" else "TEXT_MESSAGE_CONTENT"
        prefix = frame({"type": kind, **owner, "messageId": message_id, "delta": ""}).removesuffix(b'""}\n\n')
        passage = self._messages[message_id] = Passage({"id": message_id, "role": role, **more}, owner, prefix)
        return passage

    def write(self, passage: Passage, text: str) -> None:
        if not passage.is_open:
            passage.is_open, head = True, passage.head
            if head["role"] == "reasoning":
                self.emit("REASONING_START", passage.owner, messageId=head["id"])
                self.emit("REASONING_MESSAGE_START", passage.owner, messageId=head["id"], role="reasoning")
            else:
                self.emit(
                    "TEXT_MESSAGE_START", passage.owner, messageId=head["id"], role="assistant", name=head["name"]
                )
        passage.pieces.append(text)
        passage.size += len(text)
        self.frames.append(b"%b%b}\n\n" % (passage.prefix, encode(text)))

    def close(self, passage: Passage | None) -> None:
        if passage and passage.is_open:
            passage.is_open, thought = False, passage.head["role"] == "reasoning"
            for kind in ("REASONING_MESSAGE_END", "REASONING_END") if thought else ("TEXT_MESSAGE_END",):
                self.emit(kind, passage.owner, messageId=passage.head["id"])

    def drop(self, passage: Passage) -> None:
        del self._messages[passage.head["id"]]

    def has(self, message_id: str) -> bool:
        return message_id in self._messages

    def call(self, call_id: str, tool: str, arguments: Json, owner: Owner) -> None:
        """Said again with other arguments, it replaces them."""
        text = as_text(arguments)
        call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": text}}
        message = {"id": call_id, "role": "assistant", "toolCalls": [call], **owner}
        if self._messages.get(call_id) != message:
            self._messages[call_id] = message
            self.emit("TOOL_CALL_START", owner, toolCallId=call_id, toolCallName=tool)
            self.emit("TOOL_CALL_ARGS", owner, toolCallId=call_id, delta=text)
            self.emit("TOOL_CALL_END", owner, toolCallId=call_id)

    def result(self, call_id: str, told: str | list[Json], owner: Owner, error: str | None = None) -> None:
        fields: Json = {"role": "tool", "toolCallId": call_id, "content": told}
        if error:
            fields["metadata"] = {"error": error}
        message_id = f"{call_id}.result"
        self._messages[message_id] = {"id": message_id, **fields, **owner}
        self.emit("TOOL_CALL_RESULT", owner, messageId=message_id, **fields)

    def messages(self) -> list[Json]:
        return [
            {**each.head, **each.owner, "content": "".join(each.pieces)} if isinstance(each, Passage) else each
            for each in self._messages.values()
        ]


def content(run_id: str, text: str, attachments: tuple[Attachment, ...]) -> str | list[Json]:
    return [{"type": "text", "text": text}, *(_part(run_id, item) for item in attachments)] if attachments else text


def _part(run_id: str, item: Attachment) -> Json:
    url = item.url or f"/v1/runs/{run_id}/attachments/{item.hash}"
    source = {"type": "url", "value": url, "mimeType": item.media_type}
    return {"type": "image" if item.media_type.startswith("image/") else "document", "source": source}
