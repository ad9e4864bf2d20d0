"""Measures `retinue serve` over HTTP, at its defaults but for limits, against a mock model. Linux only.

Run it with: .venv/bin/python -m benchmarks.served [NAME...]
Every run's answer and tokens are checked. A failed check ends it; a missed target is only reported.
"""

import argparse

import uvloop

from benchmarks.environments import configure_process, prepare
from benchmarks.served import load, stored

SCENARIOS = {
    "crowd": load.crowd,
    "fairness": load.fairness,
    "reads": stored.reads,
    "cpu": load.cpu,
    "unread": load.unread,
    "waiting": stored.waiting,
}


def main() -> None:
    listed = "\n".join(f"  {name:<9} {scenario.__doc__}" for name, scenario in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.served",
        description=f"{__doc__}\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the runs, the events or the tokens")
    parser.add_argument("--repeats", type=int, default=3, help="samples of crowd and cpu, each a new server (3)")
    parser.add_argument("--alone", action="store_true", help="leave AgentOS out of crowd")
    parser.add_argument(
        "--under",
        default="",
        metavar="COMMAND",
        help="start Retinue's Python under a profiler. CPU and MB are then the profiler's",
    )
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in SCENARIOS]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(SCENARIOS)}")
    if min(options.scale, options.repeats) <= 0:
        parser.error("--scale and --repeats must be above 0")
    names = options.names or list(SCENARIOS)
    prepare({"agentos"} if "crowd" in names and not options.alone else set())
    configure_process()
    for name in names:
        print(f"\n## {name}, at scale {options.scale:g}\n", flush=True)
        uvloop.run(SCENARIOS[name](options))


if __name__ == "__main__":
    main()
