"""Runs Retinue, its peers and two floors side by side against a mock model, and prints a Markdown table.

Each sample is a new process. Retinue's journal is always on; the peers persist only in long_durable.
The exit status is 1 if a contender failed a check; a missed target or time limit is only reported.

To profile one contender, see `python3 -m benchmarks.direct --help`.
For the HTTP server, see `.venv/bin/python -m benchmarks.served --help`.
"""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.environments import ROOT, configure_process, mock_server, prepare, python, scratch_folder
from benchmarks.report import FAILED, FORMATS, Result, figure, formats_markdown, markdown, summarize
from benchmarks.workloads import Workload, workloads


def names_from(known: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        chosen = list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in chosen if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return chosen

    return names


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for option, known in (("--workloads", workloads()), ("--contenders", CONTENDERS)):
        parser.add_argument(option, type=names_from(known), default=list(known), help=f"any of {','.join(known)}")
    parser.add_argument("--repeats", type=int, help="samples of each contender (default: 3, and 1 for crowd)")
    parser.add_argument(
        "--scale",
        type=float,
        default=1,
        help="multiplies the calls of long, the runs of crowd and the tokens of delegate, paced and transfer",
    )
    parser.add_argument("--time-limit", type=float, default=120, help="seconds for a sample's timed runs (120)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the table and every sample")
    args = parser.parse_args()
    if any(value is not None and value <= 0 for value in (args.repeats, args.scale, args.time_limit)):
        parser.error("--repeats, --scale and --time-limit must be above 0")
    return args


def add_sample(result: Result, contender: str, workload: str, port: int, args: argparse.Namespace) -> None:
    with scratch_folder() as folder:
        arguments = map(str, (contender, workload, args.scale, port, folder, args.time_limit))
        command = [python(CONTENDERS[contender].environment), "-m", "benchmarks.harness", *arguments]
        try:
            # The harness limits its timed runs; this limit is for a hang before or after them.
            process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=args.time_limit + 120)
        except subprocess.TimeoutExpired as error:
            result.problem = FAILED
            print(error, file=sys.stderr)
            return
        if process.returncode == -signal.SIGALRM:
            result.problem = f"over {args.time_limit:g} s"
        elif process.returncode:
            result.problem = FAILED
            print((process.stdout + process.stderr)[-3000:], file=sys.stderr)
        else:
            result.samples.append(json.loads((folder / "sample.json").read_text()))


def compare(name: str, workload: Workload, args: argparse.Namespace) -> dict[str, Result]:
    results = {
        contender: Result()
        for contender in args.contenders
        if not (workload.durable and CONTENDERS[contender].persists == "never")
    }
    with mock_server(workload) as port:
        # Contenders take turns, so that a slow spell of the machine falls on all of them.
        for _ in range(args.repeats or workload.repeats):
            for contender, result in results.items():
                if not result.problem:
                    add_sample(result, contender, name, port, args)
                    figures = (f"{figure(result.samples[-1][m.key])} {m.unit}" for m in workload.metrics)
                    print(f"{name}, {contender}: {result.problem or ', '.join(figures)}", file=sys.stderr)
    return results


def main() -> int:
    args = parse_arguments()
    prepare({CONTENDERS[name].environment for name in args.contenders})
    configure_process()
    defined = workloads(args.scale)
    results = {name: compare(name, defined[name], args) for name in args.workloads}
    rows = [summarize(name, metric, results[name], args.scale) for name in results for metric in defined[name].metrics]

    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    print(markdown(rows, args.contenders), end="\n\n")
    if "retinue" in args.contenders and (formats := [name for name in args.contenders if name in FORMATS]):
        print(formats_markdown(rows, formats, args.scale), end="\n\n")
    print(f"Medians at scale {args.scale:g}. {machine}.")
    if args.json:
        document = {"machine": machine, "scale": args.scale, "rows": rows, "results": results}
        args.json.write_text(json.dumps(document, indent=2, default=asdict) + "\n")
    return int(any(FAILED in row.problems.values() for row in rows))


if __name__ == "__main__":
    sys.exit(main())
