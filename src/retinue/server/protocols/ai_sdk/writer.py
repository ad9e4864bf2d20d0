"""The chunks of one message, in an order that clients accept."""

from collections.abc import Callable
from typing import Any, Literal

from retinue.server.protocols.ai_sdk.message import Chunk

Kind = Literal["text", "reasoning"]
_DISCARDED = {"providerMetadata": {"retinue": {"discarded": True}}}


class Writer:
    """A step begins only once it has something in it. `can_reset` says that the reader knows `reset-step`."""

    def __init__(self, send: Callable[[Chunk], None], *, can_reset: bool = True) -> None:
        self.send, self._can_reset = send, can_reset
        self.running: dict[str, bool] = {}
        """For each tool part, whether its outcome is still to come."""
        self.step: dict[str, Chunk] = {}
        """The calls of the current step."""
        self.said: dict[Kind, int] = {}
        """The length of the current reply's open parts."""
        self.failed = False
        """What those hold is void if the model is asked again."""
        self._steps, self._in_step, self._wants_step, self._only_words = 0, False, True, True

    def say(self, kind: Kind, delta: str) -> None:
        if not delta:
            return
        if kind not in self.said:
            self._enter_step()
            self.said[kind] = 0
            self.send({"type": f"{kind}-start", "id": f"{kind}-{self._steps}"})
        self.said[kind] += len(delta)
        self.send({"type": f"{kind}-delta", "id": f"{kind}-{self._steps}", "delta": delta})

    def say_rest(self, kind: Kind, whole: str) -> None:
        self.say(kind, whole[self.said.get(kind, 0) :])

    def end_reply(self) -> None:
        void = self.failed and bool(self.said)
        for kind in self.said:
            self.send({"type": f"{kind}-end", "id": f"{kind}-{self._steps}", **(_DISCARDED if void else {})})
        if void and self._can_reset and self._only_words:
            self.send({"type": "reset-step"})
        self.said, self.failed = {}, False

    def next_step(self) -> None:
        """A reply that is tried again stays in its step."""
        self._wants_step |= not self.failed
        self.end_reply()

    def end_step(self) -> None:
        self.end_reply()
        if self._in_step:
            self._in_step = False
            self.send({"type": "finish-step"})

    def call(self, call: str, name: str, arguments: Any, **more: Any) -> None:
        """Opens a tool part, unless the call has one."""
        if call not in self.running:
            self._enter_step()
            self.running[call], self._only_words = True, False
            # Without providerExecuted, the client would take the call for one that it has to make.
            named = {"toolCallId": call, "toolName": name, "input": arguments, "providerExecuted": True}
            self.step[call] = {"type": "tool-input-available", **named, **more}
            self.send(self.step[call])

    def go_ahead(self, call: str) -> None:
        """Takes a part out of `approval-responded`, in which the client would post its answer again and again."""
        if call in self.step:
            self.send(self.step[call])
        else:  # There, its input would open a second part.
            self.progress(call, None)

    def progress(self, call: str, output: Any) -> None:
        self.send({"type": "tool-output-available", "toolCallId": call, "output": output, "preliminary": True})

    def settle(self, call: str, outcome: Literal["available", "error", "denied"], **fields: Any) -> None:
        self.running[call] = False
        self.send({"type": f"tool-output-{outcome}", "toolCallId": call, **fields})

    def add(self, chunk: Chunk) -> None:
        """A data part or a file."""
        self._only_words = False
        self.send(chunk)

    def _enter_step(self) -> None:
        if self._wants_step:
            self.end_step()
            self.send({"type": "start-step"})
            self._steps, self.step = self._steps + 1, {}
            self._in_step, self._wants_step, self._only_words = True, False, True
