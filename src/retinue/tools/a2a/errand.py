"""One task that a remote agent does for us, from the message that starts it to its end."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from retinue.definitions.limits import seconds
from retinue.definitions.remote import RemoteAgent
from retinue.errors import OutcomeUnknown, Question, RetinueError, ToolError
from retinue.tools.a2a.line import Line, TooLarge, Unavailable
from retinue.tools.a2a.replies import Sent, Task, content
from retinue.tools.context import Answer
from retinue.tools.http.calling import EXCERPT, Unlock

Spawn = Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]
"""Starts work that may outlast the call."""
FIRST_PAUSE, LONGEST_PAUSE = 0.01, 2.0
MOST_MISSES = 25
"""Failed looks at a task, in a row: about half a minute, in which its server may restart."""
LONGEST_QUESTION = 4000
_ENDINGS = {"FAILED": "failed", "REJECTED": "rejected the task", "CANCELED": "cancelled the task"}
_VERDICT = {"type": "string", "enum": ["approve", "deny"]}


class Errand:
    """A message is sent once. The task is then polled, as every agent offers that and a lost look costs nothing."""

    def __init__(self, remote: RemoteAgent, unlock: Unlock, tenant: str, spawn: Spawn, asked: Any = None) -> None:
        """`asked` is the state of the Question that it last raised."""
        self._remote, self._line, self._spawn = remote, Line(remote, unlock, tenant), spawn
        self._asked: dict[str, Any] = asked or {"turn": 0}
        self._unfinished: str | None = self._asked.get("task")
        self._sending: asyncio.Task[Sent] | None = None

    async def run(self, text: str, key: str, answer: Answer | None) -> Any:
        """The agent's output. Raises Question, ToolError or OutcomeUnknown, as a tool does."""
        stale = None
        if answer is None:
            sent = await self._send({"messageId": key, "parts": [{"text": text}]})
        else:
            sent = Sent(task=(task := await self._look()))
            if task.mark == self._asked["mark"]:  # Otherwise the answer would go to a question that was never shown.
                if answer.value is None and not self._asked["approval"]:
                    raise ToolError("The user did not answer the agent's question.")
                if task.state == "INPUT_REQUIRED":
                    sent, stale = await self._send(self._reply(task, key, answer.value)), task.mark
        if sent.task is None:
            assert sent.message
            self._unfinished = None
            return self._line.redact(content(sent.message.parts))
        return self._outcome(await self._follow(sent.task, stale))

    async def cancel(self) -> None:
        """Ends the remote task, unless it has ended. Raises RetinueError if the agent could not be told."""
        if self._sending:  # Only its answer says which task there is to cancel.
            with suppress(RetinueError):
                await self._sending
        if self._unfinished:
            await self._line.call("CancelTask", {"id": self._unfinished}, dict)

    async def _send(self, message: dict[str, Any]) -> Sent:
        async def send() -> Sent:
            params = {"message": {"role": "ROLE_USER", **message}, "configuration": {"returnImmediately": True}}
            sent = await self._line.call("SendMessage", params, Sent, seconds(self._remote.timeout))
            if sent.task:
                self._unfinished = sent.task.id
            elif not sent.message:
                raise OutcomeUnknown("The agent answered with neither a task nor a message.")
            return sent

        await self._line.open()
        self._sending = self._spawn(send())
        return await asyncio.shield(self._sending)

    def _reply(self, task: Task, key: str, value: Any) -> dict[str, Any]:
        part: dict[str, Any] = {"text": value}
        if approval := self._asked["approval"]:
            decision = {"approved": value == "approve"}
            if approval["question"] and value is not None:
                decision = {"approved": True, "answer": value}
            part = {"data": {"approvalId": approval["id"], **decision}}
        where = {"taskId": task.id} | ({"contextId": task.context_id} if task.context_id else {})
        return {"messageId": f"{key}.{self._asked['turn']}", "parts": [part], **where}

    async def _follow(self, task: Task, stale: str | None) -> Task:
        """Until it ends or needs somebody. For a moment after an answer, it may still show the `stale` question."""
        pause = FIRST_PAUSE
        while task.mark == stale or task.state not in ("COMPLETED", "INPUT_REQUIRED", "AUTH_REQUIRED", *_ENDINGS):
            stale = stale if task.mark == stale else None
            await asyncio.sleep(pause := min(1.5 * pause, LONGEST_PAUSE))
            task = await self._look()
        return task

    async def _look(self) -> Task:
        pause = FIRST_PAUSE
        for _ in range(MOST_MISSES):
            try:
                return await self._line.call("GetTask", {"id": self._unfinished, "historyLength": 1}, Task)
            except (OutcomeUnknown, Unavailable):
                await asyncio.sleep(pause := min(1.5 * pause, LONGEST_PAUSE))
            except TooLarge:
                raise
            except ToolError:
                break
        raise OutcomeUnknown("The agent took the task, but does not say what has become of it.")

    def _outcome(self, task: Task) -> Any:
        if task.state.endswith("_REQUIRED"):
            raise self._question(task)
        self._unfinished = None
        if task.state == "COMPLETED":
            return self._line.redact(task.output())  # Again, as a secret may have come in pieces.
        raise ToolError(f"The agent {_ENDINGS[task.state]}. {self._words(task)[:EXCERPT]}".strip())

    def _question(self, task: Task) -> Question:
        text, approval, schema = self._words(task)[:LONGEST_QUESTION], None, None
        if task.state == "AUTH_REQUIRED":
            text = f"{self._remote.name} waits for permission that is given elsewhere. Answer once it has it. {text}"
        elif request := _first_approval(task):
            approval = {"id": request["approvalId"], "question": request.get("reason") == "question"}
            own = request["arguments"].get("schema")
            schema = _VERDICT if not approval["question"] else own if isinstance(own, dict) else None
        state = {"task": task.id, "mark": task.mark, "turn": self._asked["turn"] + 1, "approval": approval}
        return Question(text.strip() or f"{self._remote.name} needs more to go on.", schema=schema, state=state)

    def _words(self, task: Task) -> str:
        texts = [part.text for part in task.said if part.text] or [part.shown() for part in task.said]
        return str(self._line.redact("\n".join(texts)))


def _first_approval(task: Task) -> dict[str, Any] | None:
    """Another Retinue lists what it waits for, so that an answer can name what it is for."""
    for part in task.said:
        match part.data:
            case {"approvals": [{"approvalId": str(), "arguments": dict()} as request, *_]}:
                return dict(request)
    return None
