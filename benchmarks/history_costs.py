"""What history costs: its size on disk, and the time to open it."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import volstream
from table import Cell, Table, at_most

# A plain h5py program, with HDF5's default format, fill settings and chunk cache.
_UNMODIFIED = """
import sys, h5py, numpy
variables, elements, rows_per_chunk, steps = map(int, sys.argv[2:])
random = numpy.random.default_rng(0)
with h5py.File(sys.argv[1], "w") as f:
    shape = {"shape": (0, elements), "maxshape": (None, elements), "chunks": (rows_per_chunk, elements)}
    datasets = [f.create_dataset(f"v{n}", dtype="f4", **shape) for n in range(variables)]
    for step in range(steps):
        for dataset in datasets:
            dataset.resize(step + 1, 0)
            dataset[step] = random.random(elements, "f4")
        f.flush()
"""

# Goes on until its standard input closes.
_LIVE_WRITER = """
import select, sys, numpy, volstream
row = numpy.ones(1, "f4")
with volstream.create(sys.argv[1]) as out:
    while not select.select([0], [], [], float(sys.argv[2]))[0]:
        with out.step():
            for name in ("/v0", "/v1", "/v2"):
                out.append(name, row)
        if out.steps == 1:
            print(flush=True)
"""


def _history_bytes(path: Path) -> int:
    return sum(part.stat().st_size for part in Path(f"{path}.steps").iterdir())


def _write(path: Path, variables: int, elements: int, steps: int, append: bool) -> None:
    random = np.random.default_rng(0)
    with volstream.create(path) as out:
        for _ in range(steps):
            with out.step():
                for n in range(variables):
                    (out.append if append else out.write)(f"/v{n}", random.random(elements, np.float32))


def sizes(folder: Path, h5stream: Path, quick: bool) -> Table:
    table = Table("The size of history")
    path = folder / "run.h5"
    steps = 50 if quick else 4000
    for column, rows in (("volstream.create", 0), ("h5py, 1 row a chunk", 1), ("h5py, 8 rows a chunk", 8)):
        for variables, elements in ((1, 8192), (3, 1)):
            if rows:
                shape = map(str, (variables, elements, rows, steps))
                subprocess.run(
                    [h5stream, "run", "--", sys.executable, "-c", _UNMODIFIED, path, *shape], check=True
                )
            else:
                _write(path, variables, elements, steps, append=True)
            if variables == 1:
                percent = 100 * _history_bytes(path) / path.stat().st_size
                table.add_ratio("32 KiB appended: % of the file, at most", column, at_most(percent, 2))
            else:
                each = _history_bytes(path) / steps
                table.add_ratio("3 scalars appended: bytes a step, at most", column, at_most(each, 300))
    steps, elements = (10, 1 << 16) if quick else (100, 1 << 20)
    _write(path, 1, elements, steps, append=False)
    times = _history_bytes(path) / (4 * elements * steps)
    table.add_ratio(
        "4 MiB rewritten: times the bytes written, at most", "volstream.create", at_most(times, 1.25)
    )
    return table


def _opening_ms(open_it: Callable[..., Any], *arguments: Any) -> float:
    samples = []
    for _ in range(7):
        start = time.perf_counter()
        opened = open_it(*arguments)
        samples.append(1000 * (time.perf_counter() - start))
        opened.close()
    return median(samples)


def _opening_live_ms(path: Path, pause_s: float, count: int) -> list[float]:
    """Opens are spread over several checkpoints, since each reads the log from the last one on."""
    samples = []
    command = [sys.executable, "-c", _LIVE_WRITER, str(path), str(pause_s)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout is not None
        writer.stdout.readline()
        for _ in range(count):
            time.sleep(0.025)
            start = time.perf_counter()
            with volstream.snapshot(path):
                samples.append(1000 * (time.perf_counter() - start))
    return samples


def opening(folder: Path, quick: bool) -> Table:
    table = Table("Milliseconds to open a stream of three appended scalars, from Python")
    path = folder / "run.h5"
    for steps in (100, 1000) if quick else (1000, 1_000_000):
        column = f"{steps:,} steps"
        _write(path, 3, 1, steps, append=True)
        table.add_ratio("The newest step, at most", column, at_most(_opening_ms(volstream.snapshot, path), 2))
        table.add_ratio("To append, at most", column, at_most(_opening_ms(volstream.create, path, "a"), 2))
        old = max(_opening_ms(volstream.snapshot, path, step) for step in range(0, steps, steps // 25 + 1))
        table.add_ratio("The slowest of 25 old steps, at most", column, at_most(old, 100))
    for column, pause_s in (("Live, 1,000 steps a second", 0.001), ("Live, flat out", 0)):
        samples = _opening_live_ms(path, pause_s, 3 if quick else 100)
        table.add_ratio("The newest step, at most", column, at_most(median(samples), 2))
        table.add_ratio("The slowest of those opens", column, Cell(max(samples)))
    return table
