"""Measures `retinue serve --no-worker` and `retinue worker` on PostgreSQL, against a mock model. Linux only.

Run it with: .venv/bin/python -m benchmarks.cluster [NAME...]
Each benchmark starts a durable PostgreSQL, from $POSTGRES_BIN or else the PATH, with its files in $TMPDIR.
Every run's answer and tokens are checked. A failed check ends it; a missed target is only reported.
"""

import argparse

import uvloop

from benchmarks.cluster import capacity, cost, speed
from benchmarks.environments import configure_process, prepare
from tests.support.postgres import PostgresServer, find_postgres

SCENARIOS = {"latency": speed.latency, "workers": speed.workers, "cpu": cost.cpu, "capacity": capacity.capacity}


def main() -> None:
    listed = "\n".join(f"  {name:<9} {scenario.__doc__}" for name, scenario in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.cluster",
        description=f"{__doc__}\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the runs")
    parser.add_argument("--repeats", type=int, default=3, help="samples of cpu, each with new processes (3)")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in SCENARIOS]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(SCENARIOS)}")
    if min(options.scale, options.repeats) <= 0:
        parser.error("--scale and --repeats must be above 0")
    if not find_postgres():
        parser.error("PostgreSQL was not found. Set POSTGRES_BIN to the folder that has pg_ctl")
    names = options.names or list(SCENARIOS)
    prepare({"pydantic_ai"} if "cpu" in names else set())
    configure_process()
    for name in names:
        print(f"\n## {name}, at scale {options.scale:g}\n", flush=True)
        with PostgresServer(durable=True) as postgres:
            uvloop.run(SCENARIOS[name](postgres, options))


if __name__ == "__main__":
    main()
