"""The record of one request, for the log and the metrics. It never looks at a stream's frames."""

import logging
import os
import re
import time
from http import HTTPMethod

import msgspec
from starlette.responses import Response

from retinue.server.routing import Call, Route

log = logging.getLogger("retinue.requests")
HEADER = "x-request-id"
UNLOGGED = "/healthz", "/readyz"
SWITCHED, CLIENT_LEFT = 101, 499
_METHODS = {"WS", *HTTPMethod.__members__}
_REQUEST_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")
_RUN_ID = re.compile(r"run_[0-9a-f]{23}\b")


class _Identified(msgspec.Struct):
    id: str = ""


class Visit:
    """Of the URL it keeps only the route's template and a run's id, as the rest may hold anything."""

    def __init__(self, call: Call, template: str, route: Route | None) -> None:
        self._call, self._template, self._route = call, template, route
        self._began = time.perf_counter()
        method, given = call.connection.scope.get("method", "WS"), call.connection.headers.get(HEADER, "")
        self._method = method if method in _METHODS else "other"
        self._id = given if _REQUEST_ID.fullmatch(given) else os.urandom(8).hex()
        self._status: int | None = None
        self._response: Response | None = None

    def answer(self, response: Response | None) -> None:
        """With None, it was a WebSocket, and has closed."""
        self._response = response
        if response:
            response.headers[HEADER] = self._id
            self._count(response.status_code, time.perf_counter() - self._began)
        else:
            self._count(SWITCHED, None)

    def end(self) -> None:
        if self._status is None:
            self._count(CLIENT_LEFT, None)
        if self._template in UNLOGGED or not log.isEnabledFor(logging.INFO):
            return
        principal = self._call.access.principal if hasattr(self._call, "access") else None
        fields = {
            "method": self._method,
            "route": self._template,
            "status": self._status,
            "seconds": round(time.perf_counter() - self._began, 4),
            "tenant": principal and principal.tenant,
            "key": principal and principal.key,
            "run": self._run_id(),
            "request": self._id,
        }
        log.info("%s %s %s", self._method, self._template, self._status, extra={"event": "request", "fields": fields})

    def _count(self, status: int, seconds: float | None) -> None:
        self._status = status
        self._call.server.metrics.answered(self._method, self._template, status, seconds)

    def _run_id(self) -> str | None:
        """The run that was started or forked, or else the one that was asked about."""
        response, asked = self._response, self._call.connection.path_params
        named = response.headers.get("retinue-run") if response else None
        starts = self._route and self._route.streams and self._method == "POST"
        if not named and starts and response and response.media_type == "application/json":
            named = msgspec.json.decode(response.body, type=_Identified).id
        found = _RUN_ID.match(named or asked.get("run_id") or asked.get("approval_id") or "")
        return found[0] if found else None
