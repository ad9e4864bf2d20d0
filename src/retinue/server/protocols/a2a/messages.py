"""What a client's message asks for: a new run, or a decision."""

from base64 import b64decode
from typing import Any, NamedTuple

from msgspec import UNSET

from retinue.errors import InputError
from retinue.runtime.views import ApprovalView
from retinue.server.bodies import Body, convert
from retinue.server.protocols.a2a.wire import Message, Part, RpcError
from retinue.server.protocols.chatting import answer_to
from retinue.tools.files import File

_VERDICTS = {"approve": True, "yes": True, "deny": False, "no": False}


class Content(NamedTuple):
    text: str
    data: list[Any]
    files: list[File]


class Decision(Body, kw_only=True):
    approval_id: str
    approved: bool | None = None
    answer: Any = None
    note: str | None = None


def read(message: Message) -> Content:
    if message.role not in ("ROLE_USER", 1):
        raise InputError("a client's message has the role ROLE_USER. What the agent said is not taken from a client.")
    texts, data, files = [], [], []
    for part in message.parts:
        if [part.text, part.raw, part.url].count(None) + (part.data is UNSET) != 3:
            raise InputError("a part has exactly one of text, raw, url and data.")
        if part.data is not UNSET:
            data.append(part.data)
        elif isinstance(found := _file(part) if part.text is None else part.text, str):
            texts.append(found)
        else:
            files.append(found)
    return Content("\n\n".join(filter(None, texts)), data, files)


def _file(part: Part) -> File | str:
    """A file of text is read as part of the message."""
    kind = (part.media_type or "").partition(";")[0].strip().lower()
    if part.raw is None:
        file = File.received(part.url or "", part.filename)
        if kind and file.attachment.media_type.partition("/")[0] != kind.partition("/")[0]:
            raise RpcError("CONTENT_TYPE_NOT_SUPPORTED", "a url leads to an image, or ends in .pdf. Send the bytes.")
        return file
    try:  # Either alphabet may be used, with or without padding.
        raw = b64decode(part.raw.rstrip("=") + "=" * (-len(part.raw.rstrip("=")) % 4), b"-_", validate=True)
    except ValueError:
        raise InputError("a part's raw is not base64.") from None
    if kind in ("text/plain", "application/json"):
        return raw.decode(errors="replace")
    try:
        return File.received(raw, part.filename)
    except InputError as error:
        raise RpcError("CONTENT_TYPE_NOT_SUPPORTED", str(error)) from None


def decision(content: Content, own: list[ApprovalView]) -> Decision:
    """Nothing is guessed: a message names its approval, or else only one can be meant."""
    text, data = content.text.strip(), content.data
    if content.files or len(data) > 1:
        raise InputError("an answer is text, or one data part.")
    if data and isinstance(data[0], dict) and "approvalId" in data[0]:
        named: Decision = convert(data[0], Decision, "answer")
        if named.approved is None and named.answer is None:
            raise InputError('say whether it is "approved", or give an "answer".')
        return named
    if not own:
        problem = "the task has asked you nothing. To say more, send a message with its contextId and no taskId."
        raise RpcError("UNSUPPORTED_OPERATION", problem)
    if len(own) > 1:
        raise InputError('the task waits for several answers. Name one in a data part, by its "approvalId".')
    if own[0].reason == "question":
        return Decision(approval_id=own[0].id, approved=True, answer=data[0] if data else answer_to(own[0], text))
    if data or (approved := _VERDICTS.get(text.lower().rstrip(".!"))) is None:
        raise InputError('answer "approve" or "deny", or with a data part that has "approvalId" and "approved".')
    return Decision(approval_id=own[0].id, approved=approved)
