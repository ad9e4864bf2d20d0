"""The routes, and errors that a client's own retries cannot turn into a second run."""

from typing import Any
from urllib.parse import unquote

from starlette.requests import ClientDisconnect
from starlette.responses import Response

from retinue.errors import NotFound
from retinue.runtime.access import READS
from retinue.runtime.views import TargetView
from retinue.server.bodies import MAX_UPLOAD_BYTES, respond
from retinue.server.problems import HttpError, Problem, explain
from retinue.server.protocols.openai import asking
from retinue.server.protocols.openai.answering import Completion
from retinue.server.protocols.openai.asking import ChatRequest
from retinue.server.routing import Call, Routes
from retinue.server.streams import Stream, frame, while_wanted

routes = Routes()
UNSAFE_RETRY = (
    "this is an automatic retry of a request that may have started a run, so no other was started. "
    "With an Idempotency-Key header, a retry gets the first one's run."
)


@routes.get("/v1/models", *READS)
async def list_openai_models(call: Call) -> dict[str, Any]:
    """List the targets, as OpenAI lists models."""
    return {"object": "list", "data": [_model(target) for target in await call.access.targets()]}


@routes.get("/v1/models/{target}", *READS)
async def get_openai_model(call: Call, target: str) -> dict[str, Any]:
    """Read a target, as an OpenAI model."""
    for each in await call.access.targets():
        if each.name == target:
            return _model(each)
    raise NotFound(f"there is no agent, team or workflow {target!r:.60} to run.")


@routes.post(
    "/v1/chat/completions",
    "run",
    streams=True,
    max_bytes=MAX_UPLOAD_BYTES,
    headers=("Idempotency-Key", "Retinue-Conversation"),
)
async def create_chat_completion(call: Call, body: ChatRequest) -> dict[str, Any] | Response:
    """Run a target, as an OpenAI chat completion."""
    given, headers = call.request.headers, dict[str, str]()
    key = given.get("idempotency-key")
    try:
        # OpenAI's SDKs also retry after a timeout or a lost connection, and say nothing of which request they repeat.
        if key is None and given.get("x-stainless-retry-count", "0") != "0":
            raise HttpError(400, "unsafe_retry", UNSAFE_RETRY)
        text, options = asking.read(body, body.conversation or unquote(given.get("retinue-conversation", "")) or None)
        watch = await call.access.stream(body.model, text, key=key, **options)
        headers["retinue-run"] = watch.run_id
        completion = Completion(call.access, watch, body.model)
        if not body.stream:
            return respond(await while_wanted(call, completion.whole()), 200, headers)
        chunks = completion.chunks(bool(body.stream_options and body.stream_options.include_usage))
        return Stream(call, chunks, lambda problem: frame(_error(problem, watch.run_id)), headers)
    except ClientDisconnect:
        raise
    except Exception as error:
        return _refuse(*explain(error, call.access.audience), headers, keyed=key is not None)


def _refuse(status: int, problem: Problem, headers: dict[str, str], *, keyed: bool) -> Response:
    run_id = headers.get("retinue-run")
    if not keyed or status == 409:
        headers["x-should-retry"] = "false"
    if not keyed and run_id and status >= 500:  # Not every client heeds that header.
        status = 424
    if problem.retry_after:
        headers["retry-after"] = str(problem.retry_after)
    return respond(_error(problem, run_id), status, headers)


def _error(problem: Problem, run_id: str | None) -> dict[str, Any]:
    kind = "run_error" if run_id else "request_error"
    return {"error": {"message": problem.message, "type": kind, "param": None, "code": problem.code, "run_id": run_id}}


def _model(target: TargetView) -> dict[str, Any]:
    own = {"name": target.title, "description": target.description, "kind": target.kind, "params": target.params}
    return {"id": target.name, "object": "model", "created": 0, "owned_by": "retinue", **own}
