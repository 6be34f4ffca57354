"""Measures vol-stream against its peers, and prints each ratio with its target in brackets.

The status is 1 if a run failed or lost a step. A missed target does not change it.
"""

import argparse
import json
import os
import signal
import sys
from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path

from launch import Launcher
from measure import Bench, Effort
from plan import TRANSPORTS, Plan
from sections import MPI_SECTIONS, SECTIONS
from workloads import NAMED, SHAPES, Workload, parse_workload

SLOW_SHAPES = ("deflate-1M", "deflate-18M", "direct-18M", "datasets")  # which --quick leaves out


def _names_from(valid: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        for name in names:
            if name not in valid:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(valid)}")
        return names

    return parse


def _workloads(text: str) -> list[Workload]:
    try:
        return [parse_workload(each) for each in text.split(",")]
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Lists are joined with commas.")
    add = parser.add_argument
    add("binary", type=Path, help="the path of vol_stream_bench")
    add(
        "--workloads",
        type=_workloads,
        help=f"{', '.join(NAMED | SHAPES)}, or as 8x256K:append, 1x16M:rewrite",
    )
    add(
        "--scale",
        type=int,
        default=1,
        help="multiplies a step's bytes, or its variables where it has several",
    )
    add("--transports", type=_names_from(TRANSPORTS), default=list(TRANSPORTS), help=", ".join(TRANSPORTS))
    add(
        "--sections",
        type=_names_from(SECTIONS | MPI_SECTIONS),
        default=list(SECTIONS),
        help=f"{', '.join(SECTIONS)} (default: all)",
    )
    add(
        "--policy",
        choices=("matched", "block", "default"),
        default="matched",
        help="the stream-only writer's queue policy; matched blocks where SST has QueueLimit=2 (the default)",
    )
    add("--repeats", type=int, default=3, help="runs that each median is taken over (default: 3)")
    add("--seconds", type=float, default=0.4, help="how long one run should last (default: 0.4)")
    add("--timeout", type=int, default=60, help="seconds after which a run fails (default: 60)")
    add("--scratch", type=Path, help="where runs keep their files, 4 GB a second (default: TMPDIR)")
    add("--json", type=Path, metavar="FILE", help="also write the tables to this file")
    add("--verbose", action="store_true", help="print each process's command, to run or profile it alone")
    add("--quick", action="store_true", help="only check, in a few seconds, that everything runs")
    arguments = parser.parse_args()
    if not (arguments.binary.is_file() and os.access(arguments.binary, os.X_OK)):
        parser.error(f"{arguments.binary} is not a program")
    if arguments.scratch and not arguments.scratch.is_dir():
        parser.error(f"{arguments.scratch} is not a folder")
    if min(arguments.repeats, arguments.seconds, arguments.timeout, arguments.scale) <= 0:
        parser.error("--repeats, --seconds, --timeout and --scale must be positive")
    return arguments


def main() -> int:
    arguments = _parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that the current run is cleaned up

    effort = Effort(arguments.seconds, 1 if arguments.quick else arguments.repeats, arguments.quick)
    bench = Bench(
        Launcher(arguments.binary.resolve(), arguments.scratch, arguments.timeout, arguments.verbose), effort
    )
    workloads = arguments.workloads or [NAMED[name] for name in (("tick", "tail") if effort.quick else NAMED)]
    workloads = [each if each.dims else each.scaled(arguments.scale) for each in workloads]
    shapes = arguments.workloads or [
        each for each in SHAPES.values() if not effort.quick or each.name not in SLOW_SHAPES
    ]
    plan = Plan(bench, workloads, shapes, arguments.transports, arguments.policy)

    overrides = {name: value for name, value in os.environ.items() if name.startswith("VOL_STREAM_")}
    for name, value in overrides.items():
        print(f"Not the defaults: {name}={value}\n")
    if effort.quick:
        print("Quick mode: the figures mean nothing.\n")

    tables = {}
    for name in arguments.sections:
        table = (SECTIONS | MPI_SECTIONS)[name](plan)
        if table.figures or table.ratios:
            print(table, flush=True)
            tables[name] = asdict(table)

    if arguments.json:
        results = {"effort": asdict(effort), "environment": overrides, "failures": bench.failures, **tables}
        arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    if bench.failures:
        print(f"{len(bench.failures)} of the runs failed.", file=sys.stderr)
    return 1 if bench.failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
