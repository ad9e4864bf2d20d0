"""The routes. A request starts a run, answers one's interrupts, or picks one up."""

from collections.abc import AsyncIterator
from typing import Any

from starlette.responses import Response

from retinue.errors import Forbidden, InputError, NotFound
from retinue.kernel import events as e
from retinue.runtime.access import Access
from retinue.runtime.views import RunSummary, RunView
from retinue.runtime.watch import Watch
from retinue.server.bodies import MAX_UPLOAD_BYTES
from retinue.server.problems import Problem
from retinue.server.protocols import chatting
from retinue.server.protocols.ag_ui import interrupts
from retinue.server.protocols.ag_ui.asking import OfThread, ResumeEntry, RunAgentInput
from retinue.server.protocols.ag_ui.transcript import Json, content
from retinue.server.protocols.ag_ui.translator import Translator
from retinue.server.routing import Call, Routes
from retinue.server.streams import Stream, frame

routes = Routes()
MOST_TURNS = 100
"""How far back a thread is read."""
GOING = "pending", "running", "waiting"


@routes.post("/v1/ag-ui/{target}", "run", streams=True, max_bytes=MAX_UPLOAD_BYTES)
async def run_ag_ui(call: Call, target: str, body: RunAgentInput) -> Response:
    """Run a target for an AG-UI client, or carry its thread's run on."""
    if body.resume:
        return await _resume(call, target, body, body.resume)
    if body.ends_with_the_user or body.is_only_params:
        return await _start(call, target, body)
    if not (runs := await _thread(call.access, target, body.thread_id)):
        raise InputError("the thread has no run to pick up, so the last message has to be the user's.")
    run = next((run for run in runs if run.status in GOING), runs[-1])
    past = (await call.access.events(run.id))[0]
    held = body.messages or await _history(call.access, runs[: runs.index(run)], past)
    return await _carry_on(call, body, past, held)


@routes.post("/v1/ag-ui/{target}/cancel", "run", "manage")
async def cancel_ag_ui(call: Call, target: str, body: OfThread) -> dict[str, Any]:
    """Cancel the runs of an AG-UI thread that have not ended."""
    return {"cancelled": await chatting.cancel(call.access, body.thread_id)}


async def _start(call: Call, target: str, body: RunAgentInput, *, instead: bool = False) -> Stream:
    text, options = body.turn()
    if instead:
        options["if_busy"] = "interrupt"
    if earlier := await _run_of(call.access, target, body):
        watch = await chatting.send_again(call.access, earlier, target, text, options)
    else:
        watch = await call.access.stream(target, text, key=body.key(target), **options)
    return _stream(call, body, watch, Translator(watch.run_id, body.messages))


async def _resume(call: Call, target: str, body: RunAgentInput, entries: list[ResumeEntry]) -> Stream:
    run = await _interrupted(call.access, target, body.thread_id, entries)
    if body.ends_with_the_user and not await _run_of(call.access, target, body):
        # The user has moved on. A client names its last interrupts until a run finishes, so they may be settled.
        pending = {approval.id for approval in run.approvals}
        if any(entry.interrupt_id in pending and entry.status == "resolved" for entry in entries):
            raise InputError("a new message can come only with interrupts that are cancelled. Answer them first.")
        return await _start(call, target, body, instead=any(entry.interrupt_id in pending for entry in entries))
    past = (await call.access.events(run.id))[0]
    await interrupts.answer(call.access, entries, run.approvals)
    return await _carry_on(call, body, past, body.messages)


async def _run_of(access: Access, target: str, body: RunAgentInput) -> str | None:
    """The last message's, if it was sent before. In a history that came from us, its id is that of its run."""
    if body.message_id.startswith("run_") and body.messages:
        return next((run.id for run in await access.turns(body.thread_id) if run.id == body.message_id), None)
    return await access.started_with(body.key(target))


async def _interrupted(access: Access, target: str, thread: str, entries: list[ResumeEntry]) -> RunView:
    run = await access.get(await access.run_of(entries[0].interrupt_id))
    for entry in entries:
        if (run.target, run.conversation) != (target, thread) or entry.interrupt_id.rpartition(".")[0] != run.id:
            raise NotFound(f"this thread has no interrupt {entry.interrupt_id!r:.80}.")
    if run.user and run.user != access.principal.user:
        raise Forbidden("that interrupt is in another user's thread.")
    return run


async def _carry_on(call: Call, body: RunAgentInput, past: list[e.Event], held: list[Json]) -> Stream:
    """Nothing says how much the client saw. It is set back to the run's last wait or halt, and told all since."""
    run_id = past[0].run_id
    cut = max((event.seq for event in past if isinstance(event, e.RunWaiting | e.RunHalted)), default=0)
    translator = Translator(run_id, held)
    opening = translator.catch_up(event for event in past if event.seq <= cut)
    return _stream(call, body, await call.access.watch(run_id, cut), translator, opening)


def _stream(call: Call, body: RunAgentInput, watch: Watch, translator: Translator, opening: bytes = b"") -> Stream:
    ids, about = {"threadId": body.thread_id, "runId": body.run_id}, {"runId": watch.run_id}

    async def frames() -> AsyncIterator[bytes]:
        yield frame({"type": "RUN_STARTED", **ids, "protocolVersion": "1.0", "metadata": about}) + opening
        async for events in watch:
            yield translator.read(events)
        watch.raise_if_cut()
        yield translator.finish(ids)

    def on_error(problem: Problem) -> bytes:
        return frame({"type": "RUN_ERROR", "message": problem.message, "code": problem.code, "metadata": about})

    return Stream(call, frames(), on_error, {"retinue-run": watch.run_id})


async def _thread(access: Access, target: str, thread: str) -> list[RunSummary]:
    return [run for run in await access.turns(thread) if run.target == target][-MOST_TURNS:]


async def _history(access: Access, earlier: list[RunSummary], last: list[e.Event]) -> list[Json]:
    """For a client that holds nothing: the earlier turns, and the message that began the last."""
    messages = []
    for run in earlier:
        events, translator = (await access.events(run.id))[0], Translator(run.id, [])
        translator.read(events)
        messages += [_asked(events[0]), *translator.out.messages()]
    return [*messages, _asked(last[0])]


def _asked(started: e.Event) -> Json:
    assert isinstance(started, e.RunStarted)
    said = content(started.run_id, started.input, started.attachments)
    return {"id": started.run_id, "role": "user", "content": said}
