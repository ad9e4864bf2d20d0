"""What every contender is asked to do, and the targets. Plain data, in no framework's terms."""

from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import NamedTuple

MODEL = "m"
PROMPT = "hi"
# High enough that no framework's guard against runaway loops ends a workload.
MAX_STEPS = 1_000_000
# The OpenAI SDK gives a connection 5 s, which a crowd exceeds; its retries would count as extra work.
TIMEOUT_SECONDS = 600

OnToken = Callable[[str], None]


class Role(NamedTuple):
    """An agent. It looks things up, then asks all its delegates at once, then transfers or answers."""

    name: str
    lookups: int = 0
    delegates: tuple["Role", ...] = ()
    transfer: "Role | None" = None
    tokens: int = 100

    @property
    def description(self) -> str:
        return f"The {self.name} specialist."

    @property
    def instructions(self) -> str:
        """The script that the mock follows."""
        steps = [
            f"lookup*{self.lookups}" if self.lookups else "",
            "+".join(role.name for role in self.delegates),
            self.transfer.name if self.transfer else "",
        ]
        return f"[[mock name={self.name} steps={','.join(filter(None, steps))} tokens={self.tokens} expect=OK]]"

    @property
    def answer(self) -> str:
        if self.transfer:
            return self.transfer.answer
        return f"OK:{self.name}" + "".join(f" w{i}" for i in range(1, self.tokens))

    def walk(self) -> Iterator["Role"]:
        yield self
        for role in (*self.delegates, *([self.transfer] if self.transfer else [])):
            yield from role.walk()


class Setting(NamedTuple):
    """What the harness gives a contender."""

    base_url: str
    lookup: Callable[[str], Awaitable[str]]
    db: Path | None  # None turns persistence off.


class Metric(NamedTuple):
    key: str
    unit: str
    times_less: float | None = None  # The target against the best peer.
    under: float | None = None  # An absolute target.


class Workload(NamedTuple):
    root: Role
    metrics: tuple[Metric, ...]
    runs: int = 1  # Timed runs in one sample.
    together: bool = False
    warm_runs: int = 0
    rehearsal: Role | None = None  # A shorter warm-up, in a store of its own so that it adds nothing to the size.
    cold: bool = False
    durable: bool = False
    repeats: int = 3
    result_bytes: int = 16
    latency_ms: int = 0
    token_delay_ms: int = 0


def cpu(times_less: float | None = None) -> Metric:
    return Metric("cpu_ms", "CPU ms", times_less)


def delegation(tokens: int = 100) -> Role:
    delegates = tuple(Role(name, lookups=1, tokens=tokens) for name in ("alpha", "beta"))
    return Role("boss", delegates=delegates, tokens=tokens)


def workloads(scale: float = 1) -> dict[str, Workload]:
    def scaled(size: int) -> int:
        return max(1, round(size * scale))

    researcher = Role("researcher", lookups=1, transfer=Role("copywriter", tokens=scaled(100)))
    long = Workload(Role("solo", lookups=scaled(200)), (cpu(7),), rehearsal=Role("solo", lookups=10), result_bytes=1024)
    crowd = (Metric("wall_s", "wall s", 7), Metric("memory_kb", "KB a run", 2.5))
    # Samples are long enough that it matters little whether the first full garbage collection falls within one.
    return {
        "delegate": Workload(delegation(scaled(100)), (cpu(5),), runs=200, warm_runs=3),
        "paced": Workload(delegation(scaled(100)), (cpu(2.5),), runs=5, warm_runs=2, token_delay_ms=1),
        "transfer": Workload(Role("triage", transfer=researcher), (cpu(3.5),), runs=200, warm_runs=3),
        "long": long._replace(runs=5),
        "crowd": Workload(delegation(), crowd, runs=scaled(500), together=True, warm_runs=2, repeats=1, latency_ms=200),
        "cold": Workload(delegation(), (cpu(2.5),), cold=True),
        "long_durable": long._replace(durable=True, metrics=(cpu(), Metric("stored_kb", "KB stored", under=550))),
    }
