"""A2A's methods, as calls on Access."""

from contextlib import suppress
from hashlib import sha256
from typing import Any

from starlette.responses import Response

from retinue.errors import Conflict, InputError, NotFound
from retinue.kernel.messages import as_text
from retinue.kernel.phrases import SEE_ATTACHED
from retinue.kernel.state import ENDED
from retinue.runtime.options import RunOptions
from retinue.runtime.tasks import Reply, latest
from retinue.runtime.views import RunView
from retinue.runtime.watch import Watch
from retinue.server.bodies import convert, encode
from retinue.server.protocols.a2a import card, messages, tasks, wire
from retinue.server.protocols.a2a.messages import Content
from retinue.server.protocols.a2a.tasks import Json
from retinue.server.protocols.a2a.updates import Updates, settled
from retinue.server.protocols.a2a.wire import Configuration, Listing, OfTask, RpcError, Send
from retinue.server.routing import Call
from retinue.server.streams import Stream, frame, while_wanted

_STANDINGS = {state: standing for standing, state in tasks.STATES.items()}
_PUSH = [f"{verb}TaskPushNotificationConfig" for verb in ("Create", "Get", "Delete")]
_PUSH += ["ListTaskPushNotificationConfigs"]
_NO_PUSH = "PUSH_NOTIFICATION_NOT_SUPPORTED", "this agent sends no push notifications. Subscribe to the task."


class Methods:
    def __init__(self, call: Call, target: str, request_id: wire.RequestId) -> None:
        self._call, self._access, self._target, self._request_id = call, call.access, target, request_id

    async def answer(self, method: str, params: Any) -> Json | Response:
        match method:
            case "SendMessage" | "SendStreamingMessage":
                return await self._send(convert(params, Send, "request"), streamed=method != "SendMessage")
            case "GetTask":
                asked = convert(params, OfTask, "request")
                return tasks.task(await self._find(asked.id, asked.tenant), asked.history_length)
            case "ListTasks":
                return await self._list(convert(params, Listing, "request"))
            case "CancelTask":
                return await self._cancel(convert(params, OfTask, "request"))
            case "SubscribeToTask":
                return await self._subscribe(convert(params, OfTask, "request"))
            case "GetExtendedAgentCard":
                raise RpcError("UNSUPPORTED_OPERATION", "this agent has only the one card.")
        if method in _PUSH:
            raise RpcError(*_NO_PUSH)
        raise RpcError("METHOD_NOT_FOUND", f"A2A 1.0 has no method {method!r:.60}.")

    async def _send(self, request: Send, streamed: bool) -> Json | Response:
        access, how = self._access, request.configuration or Configuration()
        content, at_once = messages.read(request.message), how.return_immediately and not streamed
        if how.task_push_notification_config:
            raise RpcError(*_NO_PUSH)
        if task_id := request.message.task_id:
            run = await self._find(task_id, request.tenant)
            watch = None if at_once else await access.watch(run.id, None)  # First, so that it misses nothing.
            await self._reply(run, request.message, content)
            opening = tasks.task(await access.get(run.id), how.history_length)
        else:
            text, key, options = await self._new(request, content)
            if at_once:
                run = await access.get(await access.start(self._target, text, key=key, **options))
                return {"task": tasks.task(run, how.history_length)}
            watch = await access.stream(self._target, text, key=key, **options)
            status = {"state": tasks.STATES["pending"]}
            opening = {"id": watch.run_id, "contextId": options["conversation"], "status": status}
        if watch is None:
            return {"task": opening}
        if streamed:
            return self._stream(watch, opening)
        return {"task": tasks.task(await while_wanted(self._call, self._wait(watch)), how.history_length)}

    async def _new(self, request: Send, content: Content) -> tuple[str, str, RunOptions]:
        """A run's input, idempotency key and options. A new context follows from the key, so a repeat has the same."""
        key = "a2a-" + sha256(encode([self._target, request.message.message_id])).hexdigest()[:32]
        tenant, data, params = request.tenant or None, content.data, {}
        if data and (await card.find(self._access, self._target, tenant)).params:
            if not all(isinstance(each, dict) for each in data):
                raise InputError("a data part holds the workflow's params, by name.")
            data, params = [], {name: value for each in data for name, value in each.items()}
        text = "\n\n".join(filter(None, [content.text, *map(as_text, data)]))
        options = RunOptions(
            tenant=tenant, conversation=request.message.context_id or key, params=params, attachments=content.files
        )
        return text or (SEE_ATTACHED if content.files and not params else ""), key, options

    async def _reply(self, run: RunView, message: wire.Message, content: Content) -> None:
        if message.context_id and message.context_id != tasks.context_of(run):
            raise InputError("the task is not of that context.")
        reply = Reply(self._access, run.id, message.message_id)
        repeated = await reply.is_known()
        try:
            if run.status in ENDED:
                raise RpcError("UNSUPPORTED_OPERATION", "the task has ended. Start another in its context.")
            said = messages.decision(content, tasks.own_approvals(run))
            if said.approval_id.rpartition(".")[0] != run.id:
                raise InputError(f"the task has no approval {said.approval_id!r:.80}.")
        except (RpcError, InputError):
            if repeated:  # It fitted what was asked then.
                return
            raise
        if await reply.tie(said.approval_id):
            try:
                given = {"answer": said.answer, "note": said.note}
                await self._access.decide(said.approval_id, said.approved is not False, only_own=True, **given)
            except NotFound as error:
                raise InputError(str(error)) from None
            except Conflict:
                if not repeated:
                    raise

    async def _wait(self, first: Watch) -> RunView:
        watch: Watch | None = first
        while watch:
            await watch.wait()
            run, watch = await settled(self._access, watch)
        return run

    async def _list(self, asked: Listing) -> Json:
        size = asked.page_size or 50
        if asked.status == "TASK_STATE_REJECTED":  # What is refused never becomes a task.
            return {"tasks": [], "nextPageToken": "", "pageSize": size, "totalSize": 0}
        if asked.status not in (None, "", "TASK_STATE_UNSPECIFIED", *_STANDINGS):
            raise InputError(f"{asked.status!r:.60} is not a state of a task.")
        found, more, total = await latest(
            *(self._access, self._target, size, asked.page_token or None),
            tenant=asked.tenant or None,
            conversation=asked.context_id or None,
            standing=_STANDINGS.get(asked.status or ""),
            since=asked.status_timestamp_after,
        )
        shown, whole = [], asked.include_artifacts or asked.history_length
        for run in found:
            with suppress(NotFound):  # It was erased meanwhile.
                run = await self._access.get(run.id) if whole or run.status in ("waiting", "halted") else run
                shown.append(tasks.task(run, asked.history_length or 0, artifacts=bool(asked.include_artifacts)))
        return {"tasks": shown, "nextPageToken": more or "", "pageSize": size, "totalSize": total}

    async def _cancel(self, asked: OfTask) -> Json:
        if (run := await self._find(asked.id, asked.tenant)).status not in ENDED:
            await self._access.cancel(run.id)
            if (run := await self._access.get(run.id)).status == "cancelled":
                return tasks.task(run)
        raise RpcError("TASK_NOT_CANCELABLE", f"the task has ended: it is {run.status}.")

    async def _subscribe(self, asked: OfTask) -> Response:
        if (run := await self._find(asked.id, asked.tenant)).status in ENDED:
            raise RpcError("UNSUPPORTED_OPERATION", "the task has ended. GetTask has its outcome.")
        return self._stream(await self._access.watch(run.id, run.seq, "end"), tasks.task(run), lasting=True)

    def _stream(self, watch: Watch, opening: Json, *, lasting: bool = False) -> Stream:
        frames = Updates(self._access, self._request_id, opening).frames(watch, lasting=lasting)
        return Stream(
            self._call,
            frames,
            lambda problem: frame(wire.failure(self._request_id, problem)),
            {"retinue-run": watch.run_id},
        )

    async def _find(self, task_id: str, tenant: str | None) -> RunView:
        tenant = self._access.tenant(tenant or None)
        with suppress(NotFound):
            run = await self._access.get(task_id)
            if run.target == self._target and (not run.tenant or tenant in (None, run.tenant)):
                return run
        raise RpcError("TASK_NOT_FOUND", f"the task {task_id!r:.80} does not exist.")
