"""What is read of a client's request: its last message, its answers to interrupts, and its options."""

from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct

from retinue.errors import InputError
from retinue.kernel.phrases import SEE_ATTACHED
from retinue.runtime.options import RunOptions
from retinue.server.bodies import convert, encode
from retinue.tools.files import File


class PartSource(Struct):
    type: str
    value: str


class ContentPart(Struct):
    type: str
    text: str = ""
    source: PartSource | None = None
    metadata: Any = None

    def attachment(self) -> File:
        source = self.source
        if self.type not in ("image", "document") or not source or source.type not in ("data", "url"):
            raise InputError("a part is text, or an image or a document whose source is data or a url.")
        name = self.metadata.get("filename") if isinstance(self.metadata, dict) else None
        value = f"data:;base64,{source.value}" if source.type == "data" else source.value
        return File.received(value, name if isinstance(name, str) else None)


class UserMessage(Struct):
    id: str
    content: str | list[ContentPart]


class ResumeEntry(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class ForwardedProps(Struct, rename="camel"):
    params: dict[str, Any] | None = None
    context: dict[str, Any] = {}
    limits: dict[str, int | float] = {}
    if_busy: Literal["queue", "interrupt", "reject"] = "queue"


class OfThread(Struct, kw_only=True, rename="camel"):
    thread_id: str


class RunAgentInput(OfThread, kw_only=True):
    """Other fields, such as `tools`, `context` and `state`, are ignored."""

    run_id: str
    messages: list[dict[str, Any]] = []
    resume: list[ResumeEntry] | None = None
    forwarded_props: ForwardedProps | None = None

    @property
    def ends_with_the_user(self) -> bool:
        return bool(self.messages) and self.messages[-1].get("role") == "user"

    @property
    def is_only_params(self) -> bool:
        return not self.messages and self.forwarded_props is not None and self.forwarded_props.params is not None

    @property
    def message_id(self) -> str:
        return str(self.messages[-1].get("id")) if self.messages else self.run_id

    def key(self, target: str) -> str:
        """The last message's idempotency key, by which its run is also found when it is edited."""
        return f"ag-ui-{sha256(encode([target, self.thread_id, self.message_id])).hexdigest()}"

    def turn(self) -> tuple[str, RunOptions]:
        message = convert(self.messages[-1], UserMessage, "message") if self.messages else UserMessage(self.run_id, "")
        parts = [ContentPart("text", message.content)] if isinstance(message.content, str) else message.content
        text = "\n".join(part.text for part in parts if part.type == "text")
        files = [part.attachment() for part in parts if part.type != "text"]
        props = self.forwarded_props or ForwardedProps()
        options = RunOptions(
            conversation=self.thread_id,
            attachments=files,
            params=props.params,
            context=props.context,
            limits=props.limits,
            if_busy=props.if_busy,
        )
        return text if text.strip() or not files else SEE_ATTACHED, options
