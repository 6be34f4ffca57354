"""`h5stream` beside the nearest stock commands, and what it costs to start."""

import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

from launch import warm_memory
from measure import Bench
from python_payload import check_last_step
from table import Cell, Table
from workloads import MIB, NAMED, SHAPES, Workload

GROWTH = 10

# With the steps of the smaller size.
STREAMS = {
    Workload("scalars", 3, 4, appended=True): 10_000,
    NAMED["frame"]: 8,
    Workload("rewritten", 1, 4 * MIB, appended=False): 8,
    SHAPES["groups"]: 500,
}


class Job(NamedTuple):
    """Commands for a folder that has the same steps in file/, swmr/ and bp5/."""

    ours: str
    peer: str
    result: str = ""  # a file that must then hold the last step
    crashed: bool = False


JOBS = {
    "export / cp, sync": Job("export file/run.h5 out.h5", "cp file/run.h5 out.h5 && sync out.h5", "out.h5"),
    "verify / cksum": Job("verify file/run.h5", "cksum file/run.h5 file/run.h5.steps/*"),
    "list / bpls": Job("list file/run.h5", "bpls -D bp5/run.bp"),
    "tail / bpls": Job("tail file/run.h5 --from-step 0", "bpls -D bp5/run.bp"),
    "schema / h5ls": Job("schema file/run.h5", "h5ls -r file/run.h5"),
    "recover / h5clear, sync": Job(
        "recover file/run.h5", "h5clear -s swmr/run.h5 && sync swmr/run.h5", "file/run.h5", crashed=True
    ),
}

# A process inherits the peak memory of the one that starts it, so a small one does that.
_TIMER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp("sh", ["sh", "-c", sys.argv[1] + " > /dev/null"], os.environ), 0)
print(1e3 * (time.perf_counter() - start), usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    ms: float
    peak_mib: float


def _cost(bench: Bench, command: str, folder: Path) -> Cost:
    timer = [sys.executable, "-SI", "-c", _TIMER, command]
    done = subprocess.run(timer, cwd=folder, capture_output=True, text=True, timeout=bench.launcher.timeout_s)
    if done.returncode != 0:
        raise RuntimeError(f"{command} failed: {done.stderr}")
    return Cost(*map(float, done.stdout.split()))


def _median(costs: list[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def _h5stream(bench: Bench) -> str:
    return shlex.quote(str(bench.launcher.binary.with_name("h5stream")))


def _write(bench: Bench, folder: Path, transport: str, stream: Workload, steps: int, *options: str) -> None:
    shutil.rmtree(folder / transport, ignore_errors=True)
    (folder / transport).mkdir()
    role = ["writer", transport, f"--folder={folder / transport}", f"--steps={steps}", "--readers=0"]
    subprocess.run([bench.launcher.binary, *role, *stream.options, *options], check=True, capture_output=True)


def _beside_peer(bench: Bench, folder: Path, job: Job, stream: Workload, steps: int) -> tuple[Cost, Cost]:
    ours: list[Cost] = []
    peer: list[Cost] = []
    for _ in range(bench.effort.repeats):
        for transport, command, costs in (
            ("file", f"{_h5stream(bench)} {job.ours}", ours),
            ("swmr", job.peer, peer),
        ):
            (folder / "out.h5").unlink(missing_ok=True)
            if job.result:
                warm_memory((2 if job.crashed else 1) * steps * stream.stored_bytes)
            if job.crashed:
                _write(bench, folder, transport, stream, steps, "--die")
            costs.append(_cost(bench, command, folder))
            if job.result and costs is ours:
                check_last_step(stream, folder / job.result, steps - 1)
    return _median(ours), _median(peer)


def commands(bench: Bench, folder: Path) -> Table:
    table = Table(
        f"Milliseconds and peak MiB of h5stream, on a stream and on one {GROWTH} times as long", turned=True
    )
    for stream, steps in [(SHAPES["groups"], 2)] if bench.effort.quick else STREAMS.items():
        table.notes.append(f"{stream.name}: {steps:,} and {GROWTH * steps:,} steps of {stream}")
        costs: dict[str, list[tuple[Cost, Cost]]] = {name: [] for name in JOBS}
        for size in steps, GROWTH * steps:
            for transport in "file", "bp5":
                _write(bench, folder, transport, stream, size)
            for name, job in JOBS.items():
                costs[name].append(_beside_peer(bench, folder, job, stream, size))
        for name, ((short, short_peer), (long, long_peer)) in costs.items():
            figures = {
                "Short": short.ms,
                "Long": long.ms,
                "MiB, short": short.peak_mib,
                "MiB, long": long.peak_mib,
                "Peer / ours, short": short_peer.ms / short.ms,
                "Peer / ours, long": long_peer.ms / long.ms,
            }
            table.add_figures(f"{stream.name}: {name}", figures)
    return table


def _call_ms(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - start)


def start_up(bench: Bench, folder: Path) -> Table:
    import h5py
    import volstream

    def shell(command: str) -> Callable[[], float]:
        return lambda: _cost(bench, command, folder).ms

    def first_step() -> None:
        with volstream.follow(path, tail=True) as stream:
            assert next(iter(stream))["/v0"].item(0) == 1

    def first_row(file: h5py.File) -> None:
        with file:
            assert file["v0"][0].item(0) == 1

    _write(bench, folder, "file", NAMED["tail"], 100)
    path, new = folder / "file/run.h5", folder / "new.h5"
    python = f"OPENBLAS_NUM_THREADS=1 {shlex.quote(sys.executable)} -c"
    pairs: dict[str, tuple[Callable[[], float], Callable[[], float]]] = {
        "import volstream / h5py": (shell(f"{python} 'import volstream'"), shell(f"{python} 'import h5py'")),
        "import volstream / adios2": (
            shell(f"{python} 'import volstream'"),
            shell(f"{python} 'import adios2'"),
        ),
        "h5stream --version / h5ls": (shell(f"{_h5stream(bench)} --version"), shell("h5ls --version")),
        "h5stream run h5ls / h5ls": (
            shell(f"{_h5stream(bench)} run -- h5ls file/run.h5"),
            shell("h5ls file/run.h5"),
        ),
        "follow, first step / h5py": (
            lambda: _call_ms(first_step),
            lambda: _call_ms(lambda: first_row(h5py.File(path))),
        ),
        "snapshot, first row / h5py": (
            lambda: _call_ms(lambda: first_row(volstream.snapshot(path))),
            lambda: _call_ms(lambda: first_row(h5py.File(path))),
        ),
        "create, close / h5py": (
            lambda: _call_ms(lambda: volstream.create(new).close()),
            lambda: _call_ms(lambda: h5py.File(folder / "stock.h5", "w").close()),
        ),
    }
    table = Table("Milliseconds to start", turned=True)
    for name, (ours, peer) in pairs.items():
        samples = [(ours(), peer()) for _ in range(1 if bench.effort.quick else 3 * bench.effort.repeats)]
        ours_ms, peer_ms = map(median, zip(*samples, strict=True))
        table.add_figures(name, {"vol-stream": ours_ms, "Peer": peer_ms})
        table.add_ratio("Peer / ours", name, Cell(peer_ms / ours_ms))
    return table
