"""The UI message that a client would make of our chunks: for a stored history, and for a sub-agent's progress."""

from io import StringIO
from typing import Any

import msgspec

Chunk = dict[str, Any]
encode = msgspec.json.Encoder(enc_hook=StringIO.getvalue).encode
_STATES = {"input-available", "output-available", "output-error", "output-denied"}


class Message:
    """`value` is changed in place, and its text grows in buffers, so that a token costs the same however late it is."""

    def __init__(self, message_id: str, **metadata: Any) -> None:
        self.metadata = metadata
        self.parts: list[dict[str, Any]] = []
        self.value = {"id": message_id, "role": "assistant", "metadata": metadata, "parts": self.parts}
        self._by_id: dict[str, dict[str, Any]] = {}

    def apply(self, chunk: Chunk) -> None:
        match kind := chunk["type"]:
            case "text-delta" | "reasoning-delta":
                self._by_id[chunk["id"]]["text"].write(chunk["delta"])
            case "text-start":
                self._add(chunk["id"], {"type": "text", "text": StringIO(), "state": "streaming"})
            case "reasoning-start":
                self._add(
                    chunk["id"], {"type": "reasoning", "id": chunk["id"], "text": StringIO(), "state": "streaming"}
                )
            case "text-end" | "reasoning-end":
                self._by_id[chunk["id"]]["state"] = "done"
            case "start-step":
                self.parts.append({"type": "step-start"})
            case "reset-step":
                while self.parts[-1]["type"] != "step-start":
                    self.parts.pop()
            case "file":
                self.parts.append(chunk)
            case "tool-approval-request":
                asked = {"state": "approval-requested", "approval": {"id": chunk["approvalId"]}}
                self._by_id[chunk["toolCallId"]].update(asked)
            case _ if (state := kind.removeprefix("tool-")) in _STATES:
                self._change_tool(state, chunk)
            case _ if kind.startswith("data-"):
                (self._by_id.get(chunk["id"]) or self._add(chunk["id"], dict(chunk)))["data"] = chunk["data"]

    def _add(self, part_id: str, part: dict[str, Any]) -> dict[str, Any]:
        self._by_id[part_id] = part
        self.parts.append(part)
        return part

    def _change_tool(self, state: str, chunk: Chunk) -> None:
        if (part := self._by_id.get(call := chunk["toolCallId"])) is None:
            name = chunk["toolName"]
            kind = {"type": "dynamic-tool", "toolName": name} if chunk.get("dynamic") else {"type": f"tool-{name}"}
            part = self._add(call, {**kind, "toolCallId": call, "providerExecuted": True})
        if part.get("state") == "approval-requested":
            if state == "output-error":  # Nobody decided.
                del part["approval"]
            else:
                part["approval"]["approved"] = state != "output-denied"
        for name in ("output", "preliminary", "errorText"):
            part.pop(name, None)
        part["state"] = state
        part.update({name: chunk[name] for name in ("input", "output", "preliminary", "errorText") if name in chunk})
