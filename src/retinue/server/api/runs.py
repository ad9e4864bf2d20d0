"""Starting runs, reading them, and acting on them."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, cast

from msgspec import Meta
from starlette.responses import Response

from retinue.kernel.state import Status
from retinue.runtime.access import READS
from retinue.runtime.options import IfBusy, RunOptions
from retinue.runtime.search import DEPTH
from retinue.runtime.views import ListedRun, RunView, TargetView
from retinue.runtime.watch import Until, Watch
from retinue.server import streams
from retinue.server.bodies import (
    HEADERS,
    MAX_UPLOAD_BYTES,
    Body,
    OfTenant,
    Page,
    Paged,
    Query,
    Seq,
    convert,
    page,
    respond,
)
from retinue.server.routing import Call, Routes
from retinue.tools.files import File

routes = Routes()
Limits = Annotated[
    dict[str, int | float], Meta(description="By name, as in the file. Only the operator can raise one.")
]
SEARCH = (
    "Words that must all be in a run's id, target, user, conversation or the start of its input (about 2 kB), in any "
    f"case. It looks at the {DEPTH:,} newest runs that pass the filters and the cursor. A whole id is always found."
)
GOES_ON: dict[str, Any] = {"status": 202, "streams": True}
STARTS = GOES_ON | {"max_bytes": MAX_UPLOAD_BYTES, "headers": ("Idempotency-Key",)}


class Upload(Body, kw_only=True):
    """An image or a PDF: `data` in base64, or a `url` that the model's provider fetches."""

    data: bytes | None = None
    url: str | None = None
    name: str | None = None


class RunRequest(Body, kw_only=True):
    input: str = ""
    params: dict[str, Any] = {}
    tenant: str | None = None
    user: str | None = None
    conversation: str | None = None
    if_busy: IfBusy = "queue"
    context: dict[str, Any] = {}
    limits: Limits = {}
    attachments: list[Upload] = []
    model: str | None = None

    def options(self) -> RunOptions:
        given: Any = {name: getattr(self, name) for name in RunRequest.__struct_fields__ if name != "input"}
        given["attachments"] = [File.received(each.data or each.url or "", each.name) for each in self.attachments]
        return cast(RunOptions, given)


class NewRun(RunRequest, kw_only=True):
    target: str


class Answer(Query, kw_only=True):
    wait: Annotated[bool, Meta(description="Answer when the run stops.")] = False
    stream: Annotated[bool, Meta(description="Answer with its events, until it stops.")] = False


class RunFilter(Paged, kw_only=True):
    user: str | None = None
    conversation: str | None = None
    target: str | None = None
    status: Status | None = None
    search: Annotated[str, Meta(max_length=200, description=SEARCH)] = ""


class EventFilter(Query, kw_only=True):
    after: Annotated[Seq, Meta(description="A seq. The header Last-Event-ID wins over it.")] = 0
    until: Annotated[Until, Meta(description="With `end`, the stream stays open while the run waits.")] = "stop"
    stream: Annotated[bool, Meta(description="With false, a page of the stored events.")] = True
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000


class Cancel(Body, kw_only=True):
    node_id: str | None = None


class Resume(Body, kw_only=True):
    limits: Limits = {}


class Fork(Body, kw_only=True):
    at: Annotated[Seq | None, Meta(description="The seq of the last event to keep.")] = None
    message: str | None = None
    model: str | None = None
    resume: Annotated[bool, Meta(description="With false it stays pending, to be stepped.")] = True


class Steer(Body, kw_only=True):
    input: str


@routes.get("/v1/targets", *READS)
async def list_targets(call: Call, query: OfTenant) -> Page[TargetView]:
    """List the agents, teams and workflows that can be run."""
    return Page(await call.access.targets(query.tenant))


@routes.post("/v1/runs", "run", **STARTS)
async def start_run(call: Call, query: Answer, body: NewRun) -> RunView | Response:
    """Start a run."""
    return await start(call, query, body.target, body.input, body.options())


@routes.post("/v1/workflows/{name}/run", "run", **STARTS)
async def run_workflow(call: Call, name: str, query: Answer, body: RunRequest) -> RunView | Response:
    """Start a run of a workflow."""
    return await start(call, query, name, body.input, body.options())


@routes.get("/v1/runs", *READS)
async def list_runs(call: Call, query: RunFilter) -> Page[ListedRun]:
    """List runs, newest first."""
    filters = {name: getattr(query, name) for name in ("tenant", "user", "conversation", "target", "status")}
    found = await call.access.runs(query.limit + 1, query.cursor, words=query.search, **filters)
    return page(found, query.limit, lambda run: run.id)


@routes.get("/v1/runs/{run_id}", *READS)
async def get_run(call: Call, run_id: str) -> RunView:
    """Read a run."""
    return await call.access.get(run_id)


@routes.get("/v1/runs/{run_id}/events", *READS, streams=True, headers=("Last-Event-ID",))
async def get_events(call: Call, run_id: str, query: EventFilter) -> Page[Any] | Response:
    """Stream a run's events.

    If the run has stopped and there is nothing new, the answer is 204, on which an EventSource stops asking.
    """
    after = convert(call.request.headers.get("last-event-id") or query.after, Seq, "Last-Event-ID", strict=False)
    if not query.stream:
        events, more = await call.access.events(run_id, after, query.limit)
        return Page(events, None if more is None else str(more))
    watch = await call.access.watch(run_id, after, query.until)
    return respond(None) if await watch.is_over() else streams.of_events(call, watch)


@routes.get("/v1/runs/{run_id}/attachments/{content_hash}", *READS)
async def get_attachment(call: Call, run_id: str, content_hash: str) -> Response:
    """Download an attachment that one of the run's events names."""
    attachment, data = await call.access.attachment(run_id, content_hash)
    return Response(data, 200, HEADERS | {"content-security-policy": "sandbox"}, attachment.media_type)


@routes.post("/v1/runs/{run_id}/cancel", "run", "manage")
async def cancel_run(call: Call, run_id: str, body: Cancel) -> RunView:
    """Cancel a run, or one of its nodes."""
    await call.access.cancel(run_id, body.node_id)
    return await call.access.get(run_id)


@routes.post("/v1/runs/{run_id}/resume", "run", **GOES_ON)
async def resume_run(call: Call, run_id: str, query: Answer, body: Resume) -> RunView | Response:
    """Carry on a run that is halted or pending."""
    return await carry_on(call, query, run_id, partial(call.access.resume, run_id, limits=body.limits))


@routes.post("/v1/runs/{run_id}/step", "run", **GOES_ON)
async def step_run(call: Call, run_id: str, query: Answer, body: Resume) -> RunView | Response:
    """Make one model call or one tool call."""
    return await carry_on(call, query, run_id, partial(call.access.resume, run_id, limits=body.limits, step=True))


@routes.post("/v1/runs/{run_id}/messages", "run", **GOES_ON)
async def steer_run(call: Call, run_id: str, query: Answer, body: Steer) -> RunView | Response:
    """Give a run a further message, which its root agent reads before its next reply."""
    return await carry_on(call, query, run_id, partial(call.access.steer, run_id, body.input))


@routes.post("/v1/runs/{run_id}/fork", "run", **GOES_ON)
async def fork_run(call: Call, run_id: str, query: Answer, body: Fork) -> RunView | Response:
    """Start a new run from the first events of this one."""
    fork = await call.access.fork(run_id, body.at, message=body.message, model=body.model)
    if not body.resume:
        return await call.access.get(fork)
    return await carry_on(call, query, fork, partial(call.access.resume, fork))


async def start(call: Call, query: Answer, target: str, text: str, options: RunOptions) -> RunView | Response:
    key = call.request.headers.get("idempotency-key")
    if query.stream or query.wait:
        return await _answer(call, query, await call.access.stream(target, text, key=key, **options))
    return await call.access.get(await call.access.start(target, text, key=key, **options))


async def carry_on(call: Call, query: Answer, run_id: str, act: Callable[[], Awaitable[object]]) -> RunView | Response:
    """Acts on a run, and answers as was asked. The watch comes first, so that it misses nothing."""
    watch = await call.access.watch(run_id, None) if query.stream or query.wait else None
    await act()
    return await _answer(call, query, watch) if watch else await call.access.get(run_id)


async def _answer(call: Call, query: Answer, watch: Watch) -> Response:
    if query.stream:
        return streams.of_events(call, watch)
    await streams.while_wanted(call, watch.wait())
    run = await call.access.get(watch.run_id)
    unsettled = run.status == "running" or (run.status == "pending" and run.reason != "step")
    return respond(run, 202 if unsettled else 200)
