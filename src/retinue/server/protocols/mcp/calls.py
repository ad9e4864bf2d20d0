"""The server's methods, for every transport and revision. A call starts a run, and follows it until it stops."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any, cast

import anyio
import mcp_types as t
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from retinue.errors import InputError, NotFound, RetinueError, suggest
from retinue.kernel import events as e
from retinue.runtime.access import Access
from retinue.runtime.views import ApprovalView, RunView
from retinue.runtime.watch import Watch
from retinue.server.problems import Problem, explain
from retinue.server.protocols.mcp import forms, tools
from retinue.server.protocols.mcp.progress import Progress

ASK_SECONDS = 600.0
"""How long a call stays open for a form. The run waits for longer."""
Result = t.CallToolResult | t.InputRequiredResult


@dataclass
class Peer:
    """What a transport knows of its client."""

    access: Access
    key: str | None = None
    """An idempotency key for the run that this request starts."""
    cancels: bool = True
    """Whether it is at the client's word that a call is given up."""
    follows: Callable[[str], None] = lambda _: None
    """Told of each run that a call waits for."""
    ask: Callable[[ApprovalView], Awaitable[t.ElicitResult]] | None = None
    """In place of the SDK's way to put a form within a call."""


Context = ServerRequestContext[Peer]


@cache
def sdk_server(name: str) -> Server[Peer]:
    """It holds nothing of any client: each request brings its Peer, as the lifespan's state."""
    return Server(name, version=version("retinue"), on_list_tools=_list_tools, on_call_tool=_call_tool)


def can_fill_forms(capabilities: t.ClientCapabilities | None) -> bool:
    """A client that names no mode has forms."""
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


def cut_short(problem: Problem, run_id: str | None) -> MCPError:
    message = f"{problem.message} The run {run_id} is kept. {tools.later(run_id)}" if run_id else problem.message
    return MCPError(t.INTERNAL_ERROR, message, {"code": problem.code, "runId": run_id})


async def _list_tools(ctx: Context, params: t.PaginatedRequestParams | None) -> t.ListToolsResult:
    access = ctx.lifespan_context.access
    if params and params.cursor is not None:
        raise MCPError(t.INVALID_PARAMS, "the list has one page, so it takes no cursor.")
    try:
        return t.ListToolsResult(tools=await tools.listed(access), ttl_ms=0, cache_scope="private")
    except Exception as error:
        status, problem = explain(error, access.audience)
        raise MCPError(t.INVALID_PARAMS if status == 422 else t.INTERNAL_ERROR, problem.message) from None


async def _call_tool(ctx: Context, params: t.CallToolRequestParams) -> Result:
    call = _ToolCall(ctx, params)
    try:
        return await call.result()
    except MCPError:
        raise
    except Exception as error:
        status, problem = explain(error, call.access.audience)
        if status >= 500:
            raise cut_short(problem, call.run_id) from None
        return tools.refusal(
            problem.message, {"retinue/error": {"code": problem.code, "retryAfter": problem.retry_after}}
        )


class _ToolCall:
    def __init__(self, ctx: Context, params: t.CallToolRequestParams) -> None:
        self.ctx, self.params, self.peer = ctx, params, ctx.lifespan_context
        self.access = self.peer.access
        self.run_id: str | None = None
        self._stateless = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        self._progress = Progress(ctx.session.report_progress)

    async def result(self) -> Result:
        # Shielded, or a cancel that came while the run was being stored would not learn its id.
        opening = asyncio.create_task(self._open())
        try:
            opened = await asyncio.shield(opening)
            return await self._follow(opened) if isinstance(opened, Watch) else opened
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True), suppress(RetinueError, MCPError):
                await opening
                if self.run_id and self._may_cancel():
                    await self.access.cancel(self.run_id)
            raise

    def _may_cancel(self) -> bool:
        """Whoever only came to fetch a result does not end the run by leaving, and neither does a drain."""
        return self.peer.cancels and self.params.name != tools.GET_RUN.name and not self.access.app.host.closing

    async def _open(self) -> Watch | Result:
        name, arguments = self.params.name, self.params.arguments or {}
        if name == tools.GET_RUN.name:
            return await self._rejoin(tools.texts(name, tools.GET_RUN.input_schema, arguments)["runId"])
        if self._stateless and self.params.request_state is not None:
            return await self._rejoin(self.params.request_state, name)
        targets = {target.name: target for target in await self.access.targets()}
        if name not in targets:
            raise MCPError(t.INVALID_PARAMS, f"there is no tool {name!r:.60}.{suggest(name, targets)}")
        text, options = tools.request(targets[name], arguments)
        watch = await self.access.stream(name, text, key=self.peer.key, **options)
        self._note(watch.run_id)
        return watch

    def _note(self, run_id: str) -> None:
        self.run_id = run_id
        self.peer.follows(run_id)

    async def _rejoin(self, run_id: str, target: str | None = None) -> Watch | Result:
        """The state is only a run's id, so it gives a client nothing that its principal does not have."""
        run = await self.access.get(run_id)
        if target not in (None, run.target):
            raise NotFound(f"the run {run.id} is not one of {target!r:.60}.")
        self._note(run.id)
        watch = await self.access.watch(run.id, run.seq)
        given = (self.params.input_responses or {}) if self._stateless else {}
        replies = [(each, reply) for each in run.approvals if isinstance(reply := given.get(each.id), t.ElicitResult)]
        return await self._settle(run.id, replies) or watch

    async def _settle(self, run_id: str, replies: list[tuple[ApprovalView, t.ElicitResult]]) -> Result | None:
        """The call's result, if one of them leaves its approval pending. To ask again could go on for ever."""
        remark = ""
        for approval, reply in replies:
            try:
                if not await forms.settle(self.access, approval, reply):
                    remark = "The user gave no answer."
            except InputError as error:
                remark = f"The reply was refused: {explain(error, self.access.audience)[1].message}"
        return tools.result(await self.access.get(run_id), remark) if remark else None

    async def _follow(self, watch: Watch) -> Result:
        while True:
            last = None
            async for events in watch:
                await self._progress.read(events)
                last = events[-1]
            if isinstance(last, e.RunCompleted):
                return tools.answer(watch.run_id, last.output)
            watch.raise_if_cut()
            run = await self.access.get(watch.run_id)
            if run.seq > watch.after and run.status in ("running", "pending"):
                pass  # It was woken since the watch ended.
            elif not (own := self._to_ask(run)):
                return tools.result(run)
            elif self._stateless:
                asked: dict[str, Any] = {each.id: t.ElicitRequest(params=forms.form(each)) for each in own}
                return t.InputRequiredResult(input_requests=asked, request_state=run.id)
            elif unsettled := await self._ask(run, own[0]):
                return unsettled
            watch = await self.access.watch(run.id, watch.after)

    def _to_ask(self, run: RunView) -> list[ApprovalView]:
        return (
            forms.own(run) if run.status == "waiting" and can_fill_forms(self.ctx.session.client_capabilities) else []
        )

    async def _ask(self, run: RunView, approval: ApprovalView) -> Result | None:
        """Before 2026 a form is put within the call. Its reply may reach another process, so the run is watched too."""
        asking = asyncio.ensure_future((self.peer.ask or self._elicit)(approval))
        moving = asyncio.create_task(self._moved_on(run, approval))
        either: list[asyncio.Future[Any]] = [asking, moving]
        try:
            done, _ = await asyncio.wait(either, timeout=ASK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            asking.cancel()
            moving.cancel()
        if moving in done:
            return moving.result()
        return await self._settle(run.id, [(approval, asking.result() if done else t.ElicitResult(action="cancel"))])

    async def _elicit(self, approval: ApprovalView) -> t.ElicitResult:
        form = forms.form(approval)
        try:
            return await self.ctx.session.elicit_form(form.message, form.requested_schema, self.ctx.request_id)
        except (MCPError, ValidationError):
            return t.ElicitResult(action="cancel")

    async def _moved_on(self, run: RunView, approval: ApprovalView) -> None:
        """Returns once the run has ended, or has been taken up with that approval decided."""
        watch, decided, driven = await self.access.watch(run.id, run.seq, "end"), False, False
        async with aclosing(cast(Any, aiter(watch))) as batches:
            async for events in batches:
                for event in events:
                    decided |= isinstance(event, e.ApprovalDecided) and event.approval_id == approval.id
                    driven = isinstance(event, e.RunResumed) or (driven and not isinstance(event, e.RunStopped))
                    if decided and driven:
                        return
        watch.raise_if_cut()
