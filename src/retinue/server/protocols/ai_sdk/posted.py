"""What a client posts. Of its copy of the chat, only a new message and the answers to approvals are ever used."""

from contextlib import suppress
from hashlib import sha256
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from retinue.errors import InputError
from retinue.kernel.phrases import SEE_ATTACHED
from retinue.runtime.options import RunOptions
from retinue.server.bodies import encode, parse
from retinue.server.problems import HttpError
from retinue.tools.files import MAX_FILES, File

MAX_OBJECTS = 200_000
ASKED = ".user"
"""After a run's id, it makes the id of the user's message in a stored history."""


class Response(Struct, gc=False):
    id: str
    approved: bool | None = None
    reason: str | None = None


class Part(Struct, gc=False):
    type: str
    text: str = ""
    url: str = ""
    filename: str | None = None
    state: str | None = None
    approval: Response | None = None


class _Position(Struct):
    seq: int | None = None


class Posted(Struct, gc=False):
    role: Literal["system", "user", "assistant"]
    parts: list[Part]
    id: str = ""
    metadata: Raw = Raw(b"{}")

    @property
    def responses(self) -> dict[str, Response]:
        answered = (part.approval for part in self.parts if part.state == "approval-responded")
        return {each.id: each for each in answered if each and each.approved is not None}

    @property
    def seq(self) -> int | None:
        """How much of its run this copy shows. A false one spoils only that client's own view."""
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(self.metadata, type=_Position).seq
        return None

    def content(self) -> tuple[str, list[File]]:
        text = "\n\n".join(part.text for part in self.parts if part.type == "text")
        if len(files := [part for part in self.parts if part.type == "file"]) > MAX_FILES:
            raise InputError(f"a message may have {MAX_FILES} attachments, and this has {len(files)}.")
        return SEE_ATTACHED if files and not text.strip() else text, [File.received(f.url, f.filename) for f in files]


class Chat(Struct, rename="camel"):
    id: str
    messages: list[Posted]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    if_busy: Literal["queue", "interrupt", "reject"] | None = None
    context: Raw = Raw(b"{}")
    params: Raw = Raw(b"{}")
    limits: Raw = Raw(b"{}")

    @property
    def continued(self) -> Posted | None:
        """The assistant's message that is to go on, if it is not a new one that is wanted."""
        if self.trigger != "submit-message":
            return None
        message = next((each for each in self.messages if each.id == self.message_id), self.messages[-1])
        return message if message.role == "assistant" else None

    @property
    def key(self) -> str | None:
        """The last message's idempotency key, by which its run is also found when it is edited."""
        own = self.messages[-1].id
        return f"ai-sdk-{sha256(encode([self.id, own])).hexdigest()}" if own else None

    def options(self) -> RunOptions:
        return {
            "conversation": self.id,
            "context": parse(bytes(self.context), dict[str, Any] | None),
            "params": parse(bytes(self.params), dict[str, Any] | None),
            "limits": parse(bytes(self.limits), dict[str, int | float] | None),
        }


_decode = msgspec.json.Decoder(Chat).decode


def read_chat(body: bytes) -> Chat:
    """Tools' inputs and outputs are skipped unread: a long chat would outgrow the usual limits on a body."""
    if body.count(b"{") > MAX_OBJECTS:
        raise HttpError(413, "too_large", "the chat is too long to post whole. Send only its last two messages.")
    try:
        chat = _decode(body)
    except msgspec.ValidationError as error:
        raise HttpError(422, "invalid", f"the body does not fit: {error!s:.300}.") from None
    except RecursionError:
        raise HttpError(413, "too_large", "the body is nested too deeply.") from None
    except ValueError as error:
        raise HttpError(400, "bad_json", f"the body is not JSON: {error}.") from None
    if not chat.messages or not (chat.continued or chat.messages[-1].role == "user"):
        raise InputError("the last of the messages has to be the user's.")
    return chat
