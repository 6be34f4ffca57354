"""The Python counterpart of vol_stream_bench: plays one role, flat out, and prints a line of JSON."""

import argparse
import ctypes
import json
import signal
import time
from pathlib import Path

from python_payload import Source, consume
from python_transports import READERS, WRITERS, Meeting, await_file
from workloads import Workload


def play_writer(transport: str, meeting: Meeting, steps: int) -> dict[str, float]:
    source = Source(meeting.workload)
    with WRITERS[transport](meeting) as write:
        for reader in range(meeting.readers):
            await_file(meeting.folder / f"ready.{reader}")
        start_ns = time.monotonic_ns()
        for step in range(steps):
            write(source.make(step))
        return {"start_ns": start_ns, "end_ns": time.monotonic_ns()}


def play_reader(transport: str, meeting: Meeting, steps: int, index: int) -> dict[str, float]:
    with READERS[transport](meeting) as read:
        (meeting.folder / f"ready.{index}").touch()
        total = 0.0
        start_ns = time.monotonic_ns()
        for step in range(steps):
            total += consume(meeting.workload, step, read())
        return {"start_ns": start_ns, "end_ns": time.monotonic_ns(), "sum": total}


def _keep_freed_memory() -> None:
    """As in src/main.cpp."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(m_mmap_max, 0)
    libc.mallopt(m_trim_threshold, 2**31 - 1)


def _lengths(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The options are those of vol_stream_bench.")
    parser.add_argument("role", choices=("writer", "reader"))
    parser.add_argument("transport", choices=WRITERS)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--variables", type=int, default=1)
    parser.add_argument("--bytes", type=int, default=4)
    parser.add_argument("--append", action="store_true")
    parser.add_argument("--element", default="float")
    parser.add_argument("--form", default="plain")
    parser.add_argument("--dims", type=_lengths, default=())
    parser.add_argument("--chunk", type=_lengths, default=())
    parser.add_argument("--readers", type=int, default=1)
    parser.add_argument("--index", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--timeout-s", type=int, default=120)
    arguments = parser.parse_args()
    signal.alarm(arguments.timeout_s)  # the one bound on every wait and spin in this program
    _keep_freed_memory()

    shape = (arguments.element, arguments.form, arguments.dims, arguments.chunk)
    workload = Workload("", arguments.variables, arguments.bytes, arguments.append, *shape)
    settings = dict(setting.split("=", 1) for setting in arguments.set)
    meeting = Meeting(workload, arguments.folder, arguments.readers, settings, 1000 * arguments.timeout_s)
    if arguments.role == "writer":
        report = play_writer(arguments.transport, meeting, arguments.steps)
    else:
        report = play_reader(arguments.transport, meeting, arguments.steps, arguments.index)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
