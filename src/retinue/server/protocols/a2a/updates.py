"""A run's events as a stream of updates to its task."""

from collections.abc import AsyncIterator

from retinue.kernel import events as e
from retinue.kernel.state import ENDED
from retinue.runtime.access import Access
from retinue.runtime.views import RunView
from retinue.runtime.watch import Watch
from retinue.server.bodies import encode
from retinue.server.protocols.a2a import tasks, wire
from retinue.server.protocols.a2a.tasks import Json
from retinue.server.protocols.speech import Speech
from retinue.server.streams import frame

_WORKING = {"state": tasks.STATES["running"]}


async def settled(access: Access, watch: Watch) -> tuple[RunView, Watch | None]:
    """How the run stands after a watch has ended, and another if it has moved on since."""
    watch.raise_if_cut()
    run = await access.get(watch.run_id)
    moved_on = run.seq > watch.after and run.status not in ENDED
    return run, await access.watch(run.id, watch.after) if moved_on else None


class Updates:
    """The answer is one artifact. A reply that fails, or goes on to call tools, is replaced by the next."""

    def __init__(self, access: Access, request_id: wire.RequestId, opening: Json) -> None:
        self._access, self._request_id, self._opening = access, request_id, opening
        self._ids = {"taskId": opening["id"], "contextId": opening["contextId"]}
        self._speech = Speech()
        self._shown: list[str] = []
        self._replace = True
        # Tokens are most of a stream, so all but their text is encoded once.
        self._head, _, self._tail = self._artifact("", append=True).rpartition(b'""')

    async def frames(self, first: Watch, *, lasting: bool = False) -> AsyncIterator[bytes]:
        """With `lasting` the watch goes on while the run waits, so each stop is told as it comes."""
        yield self._frame("task", self._opening)
        watch: Watch | None = first
        while watch:
            async for events in watch:
                yield b"".join([self._read(event) for event in events])
                if lasting and isinstance(events[-1], e.RunWaiting | e.RunHalted | e.RunPaused):
                    run = await self._access.get(watch.run_id)
                    yield b"" if run.status in ENDED else self._status(tasks.status(run))
            run, watch = await settled(self._access, watch)
        yield self._ending(run) + self._status(tasks.status(run))

    def _read(self, event: e.Event) -> bytes:
        text, voices = self._speech.read(event), self._speech.voices
        if isinstance(event, e.NodeToken | e.ModelCompleted):
            return self._say(text) if text and event.node_id in voices else b""
        match event:
            case e.ModelStarted() if event.node_id in voices:
                self._replace = True
            case e.ModelFailed() if event.node_id in voices:
                return self._take_back()
            case e.NodeStarted(parent_id=None) | e.RunResumed():
                return self._status(_WORKING)
            case e.NodeStarted(checks=None):
                return self._progress(event, f"{event.name} is working.")
            case e.NodeTransferred():
                return self._progress(event, f"{event.to} has taken over.")
        return b""

    def _say(self, text: str) -> bytes:
        if self._replace:
            self._shown, self._replace = [text], False
            return self._artifact(text)
        self._shown.append(text)
        return self._head + encode(text) + self._tail

    def _take_back(self) -> bytes:
        shown, self._shown, self._replace = self._shown, [], True
        return self._artifact("") if shown else b""

    def _ending(self, run: RunView) -> bytes:
        if run.status != "completed":
            return self._take_back()
        if self._shown and "".join(self._shown) == run.output:
            return self._artifact("", append=True, lastChunk=True)
        return self._artifact(run.output, lastChunk=True)

    def _progress(self, event: e.Event, text: str) -> bytes:
        said = tasks.message(self._ids["taskId"], self._ids["contextId"], f"at-{event.seq}", [{"text": text}])
        return self._status(_WORKING | {"message": said, "timestamp": event.time})

    def _artifact(self, output: object, **flags: bool) -> bytes:
        return self._frame("artifactUpdate", {**self._ids, "artifact": tasks.artifact(output), **flags})

    def _status(self, status: Json) -> bytes:
        return self._frame("statusUpdate", {**self._ids, "status": status})

    def _frame(self, kind: str, body: Json) -> bytes:
        return frame(wire.success(self._request_id, {kind: body}))
