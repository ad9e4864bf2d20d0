"""What the chat protocols share: a message that is sent again, edited or regenerated, an answer in words, a cancel."""

from contextlib import suppress
from typing import Any

from retinue.definitions.shape import Shape
from retinue.errors import ToolError
from retinue.kernel.events import RunStarted
from retinue.runtime.access import Access
from retinue.runtime.options import RunOptions
from retinue.runtime.views import ApprovalView
from retinue.runtime.watch import Watch
from retinue.server.bodies import parse
from retinue.server.problems import HttpError
from retinue.tools.files import unpack


async def newest(access: Access, run_id: str) -> str:
    """The run that has taken this one's place, through any number of edits."""
    while later := await access.started_with(_replacing(run_id)):
        run_id = later
    return run_id


async def replace(access: Access, run_id: str, target: str, text: str, options: RunOptions) -> Watch:
    """A run is replaced only once, so a request that is repeated starts nothing."""
    options = {**options, "replaces": run_id}
    return await access.stream(target, text, key=_replacing(run_id), **options)


async def send_again(access: Access, run_id: str, target: str, text: str, options: RunOptions) -> Watch:
    """For a message that already has a run. If it is unchanged, that is replayed, and otherwise it was edited."""
    run_id = await newest(access, run_id)
    (started,), _ = await access.events(run_id, limit=1)
    assert isinstance(started, RunStarted)
    files = unpack(options.get("attachments") or ())[0]
    if (started.target, started.attachments) == (target, files) and text in (started.input, ""):
        return await access.watch(run_id)
    return await replace(access, run_id, target, text, options)


async def cancel(access: Access, conversation: str) -> list[str]:
    """All of its runs that have not ended."""
    going = [turn.id for turn in await access.turns(conversation, unfinished=True)]
    for run_id in reversed(going):  # Or the end of one would start the next.
        await access.cancel(run_id)
    return going


def answer_to(question: ApprovalView, text: str | None) -> Any:
    """Text that does not fit the question's schema as it is, is read as JSON."""
    if text and isinstance(schema := (question.arguments or {}).get("schema"), dict):
        try:
            Shape(schema).validate(text)
        except ToolError:
            with suppress(HttpError):
                return parse(text.encode(), Any)
    return text


def _replacing(run_id: str) -> str:
    return f"replaces-{run_id}"
