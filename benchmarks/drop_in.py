"""What the connector costs a program that knows nothing of it."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from launch import warm_memory
from measure import Bench
from table import Cell, Table, at_most
from workloads import MIB

# What `objects` does in src/plain_program.cpp.
_OBJECTS_IN_H5PY = """
import json, sys, time, h5py, numpy
values = numpy.arange(16.0)
start = time.perf_counter()
with h5py.File(sys.argv[1], "w") as f:
    for index in range(int(sys.argv[2])):
        f.create_group(f"scan{index}").create_dataset("data", data=values).attrs["gain"] = 1.0
    worked = time.perf_counter()
print(json.dumps({"work_s": worked - start, "close_s": time.perf_counter() - worked}))
"""

Command = Sequence[str | Path]
Times = dict[str, float]


def _program(bench: Bench, kind: str) -> Command:
    return [bench.launcher.binary.with_name("vol_stream_bench_plain"), kind]


def _run(bench: Bench, program: Command, arguments: Command, sync: str | None) -> Times:
    """With no `sync`, natively."""
    launcher: Command = [bench.launcher.binary.with_name("h5stream"), "run", "--"] if sync else []
    with TemporaryDirectory(dir=bench.launcher.scratch) as folder:
        output = subprocess.check_output(
            [*launcher, *program, Path(folder, "run.h5"), *arguments],
            env=os.environ | {"VOL_STREAM_SYNC": sync or "", "OPENBLAS_NUM_THREADS": "1"},
            timeout=bench.launcher.timeout_s,
        )
        journal = [path.stat().st_size for path in Path(folder).glob("run.h5.steps/*")]
    times: Times = json.loads(output)
    return times | {
        "journal_files": len(journal),
        "journal_bytes": sum(journal),
        "total_s": times["work_s"] + times["close_s"],
    }


def _in_turn(
    bench: Bench, program: Command, runs: Mapping[str, tuple[Command, str | None]], size: int
) -> dict[str, Times]:
    """The medians of interleaved runs, which each write about `size` bytes."""
    samples: dict[str, list[Times]] = {name: [] for name in runs}
    for _ in range(bench.effort.repeats):
        for name, (arguments, sync) in runs.items():
            warm_memory(2 * size)
            samples[name].append(_run(bench, program, arguments, sync))
    return {
        name: {key: median(times[key] for times in each) for key in each[0]} for name, each in samples.items()
    }


def never_stepping(bench: Bench) -> Table:
    table = Table("Milliseconds from H5Fcreate to the end of H5Fclose, in a program that never flushes")
    objects, frames = (20, 2) if bench.effort.quick else (10_000, 128)
    cases: dict[str, tuple[Command, int, int]] = {
        f"{objects:,} groups, C": (_program(bench, "objects"), objects, 4096),
        f"{objects // 2:,} groups, h5py": ([sys.executable, "-c", _OBJECTS_IN_H5PY], objects // 2, 4096),
        f"{frames} x 4 MiB": (_program(bench, "frames"), frames, 4 * MIB),
    }
    for column, (program, count, size) in cases.items():
        runs = {sync or "native": ([str(count)], sync) for sync in (None, "off", "normal")}
        native, off, normal = _in_turn(bench, program, runs, count * size).values()
        table.add_figures(
            column,
            {
                "Native": 1e3 * native["total_s"],
                "Syncing off": 1e3 * off["total_s"],
                "Default sync": 1e3 * normal["total_s"],
                "What the default adds to H5Fclose": 1e3 * (normal["close_s"] - off["close_s"]),
            },
        )
        table.add_ratio(
            "Syncing off / native, at most", column, at_most(off["total_s"] / native["total_s"], 1.05)
        )
    return table


def commits(bench: Bench) -> Table:
    table = Table("Microseconds to append a value to some datasets and flush")
    many, flushes = (20, 2) if bench.effort.quick else (10_000, 200)
    cases = {
        "1 of 10": (20 * flushes, ["--datasets=10"]),
        f"1 of {many:,} open": (flushes, [f"--datasets={many}"]),
        f"1 of {many:,}, the rest closed": (flushes, [f"--datasets={many}", "--close-idle"]),
        f"All {many:,}": (max(flushes // 40, 1), [f"--datasets={many}", f"--dirty={many}"]),
    }
    for column, (count, options) in cases.items():
        runs: dict[str, tuple[Command, str | None]] = {
            "vol-stream": ([str(count), *options], "normal"),
            "HDF5 SWMR": ([str(count), *options, "--swmr"], None),
        }
        times = _in_turn(bench, _program(bench, "flushes"), runs, many * 8192)
        each_us = {name: 1e6 * found["work_s"] / count for name, found in times.items()}
        table.add_figures(column, each_us)
        table.add_ratio("vol-stream / SWMR", column, Cell(each_us["vol-stream"] / each_us["HDF5 SWMR"]))
    return table


def reopening(bench: Bench) -> Table:
    table = Table("Microseconds to open a file, append a value and close it")
    count = 10 if bench.effort.quick else 1000
    names = {"Native": None, "Syncing off": "off", "Default sync": "normal"}
    runs = {name: ([str(count)], sync) for name, sync in names.items()}
    for column, found in _in_turn(bench, _program(bench, "reopens"), runs, count * 4096).items():
        table.add_figures(
            column,
            {
                f"The first {count // 10:,} of {count:,}": 1e7 * found["first_s"] / count,
                f"The last {count // 10:,}": 1e7 * found["last_s"] / count,
                "Files in the journal at the end": found["journal_files"],
                "Bytes of journal for each close": found["journal_bytes"] / count,
            },
        )
        table.add_ratio("Last / first", column, Cell(found["last_s"] / found["first_s"]))
    return table
