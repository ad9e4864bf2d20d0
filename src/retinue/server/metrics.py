"""Prometheus metrics. No label holds anything that a client chose."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import Response

from retinue.kernel.state import Tally
from retinue.runtime.host import Host
from retinue.runtime.outcomes import Outcome
from retinue.server.bodies import HEADERS
from retinue.server.routing import Call, Routes
from retinue.store import due

routes = Routes()
BUCKETS = 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60
MOST_MODELS = 100
"""A request may name a model, so those after the first so many are counted together."""
STOPS = "completed", "failed", "cancelled", "waiting", "halted", "pending"
_NOTHING = Tally()


class Metrics:
    """Counters are this process's own. What is read from the store is the whole app's, and is read at each scrape."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, labels, namespace="retinue", registry=registry)

        def gauge(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(name, about, labels, namespace="retinue", registry=registry)

        self._requests = counter("requests", "Requests answered.", "method", "route", "status")
        self._latency = Histogram(
            "retinue_request_seconds",
            "Until an answer begins.",
            ("method", "route"),
            registry=registry,
            buckets=BUCKETS,
        )
        streams = gauge("open_streams", "Streams that clients hold open.", "kind")
        self.event_streams, self.sockets = streams.labels("sse"), streams.labels("websocket")
        self._driven = gauge("runs_driven", "Runs that this process is driving.")
        self._backlog = gauge("backlog_runs", "Runs that wait for a worker.")
        self._oldest = gauge("backlog_oldest_seconds", "How long the first of those has been due.")
        self._approvals = gauge("approvals_pending", "Approvals and questions that wait for a person.")
        stopped = counter("runs_stopped", "Stops of runs, by the status that they were left in.", "status")
        self._stopped = {status: stopped.labels(status) for status in STOPS}
        self._calls = counter("model_calls", "Model calls, failed ones included.", "model")
        self._tokens = counter("model_tokens", "Input includes cached tokens.", "model", "kind")
        self._cost = counter("model_cost_dollars", "What priced calls cost.", "model")
        self._models: set[str] = set()

    def answered(self, method: str, route: str, status: int, seconds: float | None) -> None:
        self._requests.labels(method, route, status).inc()
        if seconds is not None:
            self._latency.labels(method, route).observe(seconds)

    def count(self, outcome: Outcome) -> None:
        if outcome.status:
            self._stopped[outcome.status].inc()
        for (agent, model), now in outcome.after.items():
            was = outcome.before.get((agent, model), _NOTHING)
            if now.calls <= was.calls:
                continue
            if len(self._models) < MOST_MODELS:
                self._models.add(model)
            name = model if model in self._models else "other"
            self._calls.labels(name).inc(now.calls - was.calls)
            self._tokens.labels(name, "input").inc(now.usage.input_tokens - was.usage.input_tokens)
            self._tokens.labels(name, "output").inc(now.usage.output_tokens - was.usage.output_tokens)
            if now.cost is not None and was.cost is not None:
                self._cost.labels(name).inc(float(now.cost - was.cost))

    async def scrape(self, host: Host) -> bytes:
        app, now = host.catalog.config.name, time.time()
        waiting, since = await host.db.read(due.unclaimed(app, now))
        self._approvals.set(await host.db.read(due.undecided(app, host.clock.now().timestamp())))
        self._backlog.set(waiting)
        self._oldest.set(0 if since is None else now - since)
        self._driven.set(len(host.drivers))
        return generate_latest(self.registry)


@routes.get("/metrics", "operator")
async def get_metrics(call: Call) -> Response:
    """Read the metrics, in Prometheus's text format."""
    return Response(await call.server.metrics.scrape(call.app.host), 200, HEADERS, CONTENT_TYPE_PLAIN_0_0_4)
