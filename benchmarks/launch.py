"""Runs one writer and its readers as separate processes, and leaves nothing behind."""

import contextlib
import json
import mmap
import os
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from python_payload import check_last_step
from workloads import GIB, MIB, Workload

Settings = Mapping[str, str]
Report = dict[str, Any]  # the line of JSON that a role prints; see src/roles.hpp

# The first steps of a run pay for connections and first allocations, which is not latency.
LATENCY_WARM_UP_STEPS = 2

MPIEXEC = ("mpiexec", "-launcher", "fork", "-localhost", "127.0.0.1")
MPICH_SETTINGS = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "MPIR_CVAR_CH4_NETMOD": "ofi"}


class RunError(Exception):
    """A process lost a step, failed or ran out of time."""


@dataclass(frozen=True)
class Run:
    transport: str
    workload: Workload
    steps: int = 0
    settings: Settings = field(default_factory=dict)
    readers: int = 1
    share: int = 1  # each reader wants one part in this many
    period_us: int = 0  # 0: flat out
    ranks: int = 0  # of the writer, if it is an MPI job
    replay: bool = False  # the readers start after the writer has gone
    behind: bool = False  # the reader starts after the last step, and the writer stays
    python_writer: bool = False
    python_reader: bool = False
    under_connector: tuple[str, ...] = ()  # roles that know nothing of it, and get it from `h5stream run`
    disk_traffic: bool = False  # whether another process writes and syncs large files meanwhile

    @property
    def reads_later(self) -> bool:
        return self.replay or self.behind

    @property
    def fresh_bytes(self) -> int:
        """About how much memory it touches."""
        is_bounded = "queue_limit" in self.settings or self.settings.get("QueueLimit", "0") != "0"
        held_steps = (
            min(self.steps, 32 if self.workload.step_bytes < MIB else 4) if is_bounded else self.steps
        )
        most = max(8 * GIB if self.keeps_file else GIB // 2, 8 * self.workload.stored_bytes)
        return min(2 * (held_steps + 1) * self.workload.stored_bytes, most)

    @property
    def keeps_file(self) -> bool:
        return self.transport in ("file", "bp5", "swmr", "native", "h5py")


@dataclass(frozen=True)
class Outcome:
    run: Run
    writer: Report
    readers: Sequence[Report]

    @property
    def steps_per_s(self) -> float:
        """From the first write, or the first read of a replay, to the last step consumed or written."""
        start_ns: int = (self.readers[0] if self.run.reads_later else self.writer)["start_ns"]
        end_ns: int = max(report["end_ns"] for report in self.readers or [self.writer])
        return self.run.steps * 1e9 / (end_ns - start_ns)

    @property
    def writer_wall_us(self) -> float:
        """For each step."""
        return float(self.writer["end_ns"] - self.writer["start_ns"]) / self.run.steps / 1e3

    @property
    def writer_cpu_us(self) -> float:
        """For each step, in the thread that writes."""
        return float(self.writer["cpu_ns"]) / self.run.steps / 1e3

    @property
    def writer_steps_us(self) -> list[float]:
        """How long each step of a paced run kept the writer."""
        return [took / 1e3 for took in self.writer["took_ns"][LATENCY_WARM_UP_STEPS:]]

    @property
    def latencies_us(self) -> list[float]:
        """For each step of a paced run."""
        pairs = zip(self.writer["step_ns"], self.readers[0]["step_ns"], strict=True)
        return [(held - begun) / 1e3 for begun, held in pairs][LATENCY_WARM_UP_STEPS:]


@dataclass(frozen=True)
class Launcher:
    binary: Path
    scratch: Path | None
    timeout_s: int  # each process ends itself after this long, even if this one has been killed
    verbose: bool = False  # print each command

    def launch(self, run: Run) -> Outcome:
        warm_memory(run.fresh_bytes)
        with tempfile.TemporaryDirectory(prefix="vol-stream-bench-", dir=self.scratch) as folder:
            writer = [*self._command("writer", run, folder), f"--readers={0 if run.replay else run.readers}"]
            readers = [[*self._command("reader", run, folder), f"--index={i}"] for i in range(run.readers)]
            environment = self._environment(run)
            if self.verbose:
                print(*map(shlex.join, [writer, *readers]), sep="\n", file=sys.stderr)
            with _disk_traffic(Path(folder, "traffic")) if run.disk_traffic else contextlib.nullcontext():
                if run.replay:
                    reports = _run_together([writer], environment) + _run_together(readers, environment)
                else:
                    reports = _run_together([writer, *readers], environment)
            if not readers and not run.ranks:
                _check_file(run, Path(folder, "run.h5"))
        return Outcome(run, reports[0], reports[1:])

    def _environment(self, run: Run) -> dict[str, str]:
        # Idle BLAS threads spin for a while after NumPy is imported, on cores that the run needs.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "VOL_STREAM_TOKEN": secrets.token_hex(32)}
        if run.ranks:
            environment |= MPICH_SETTINGS
        if run.transport == "sst":
            environment["LD_PRELOAD"] = str(self.binary.with_name("libvol_stream_bench_sockets.so"))
        return environment

    def _command(self, role: str, run: Run, folder: str) -> list[str]:
        in_python = run.python_writer if role == "writer" else run.python_reader
        script = Path(__file__).with_name("python_role.py")
        return [
            *([*MPIEXEC, "-n", str(run.ranks)] if run.ranks and role == "writer" else []),
            *([str(self.binary.with_name("h5stream")), "run", "--"] if role in run.under_connector else []),
            *([sys.executable, str(script)] if in_python else [str(self.binary)]),
            role,
            run.transport,
            f"--folder={folder}",
            f"--steps={run.steps}",
            *run.workload.options,
            *([f"--share={run.share}"] if run.share > 1 else []),
            *([f"--set=ranks={run.ranks}"] if run.ranks else []),
            *(["--behind"] if run.behind else []),
            f"--timeout-s={self.timeout_s}",
            *([f"--period-us={run.period_us}"] if run.period_us else []),
            *(f"--set={key}={value}" for key, value in run.settings.items()),
        ]


def warm_memory(size: int) -> None:
    """Touches and frees memory for a run that will take about as much.

    A virtual machine hands idle memory back to its host within seconds, and the next process to touch it runs
    several times slower. A rehearsal alone does not cover this, since other runs come in between.
    """
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        with contextlib.suppress(OSError):  # huge pages only make this quicker
            memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(-(-size // mmap.PAGESIZE))


@contextlib.contextmanager
def _disk_traffic(path: Path) -> Iterator[None]:
    done = threading.Event()

    def write_and_sync() -> None:
        block = os.urandom(8 * MIB)
        while not done.is_set():
            with path.open("wb", buffering=0) as file:
                file.writelines([block] * 32)
                os.fsync(file.fileno())

    with ThreadPoolExecutor(1) as pool:
        traffic = pool.submit(write_and_sync)
        try:
            yield
        finally:
            done.set()
        traffic.result()


def _check_file(run: Run, path: Path) -> None:
    """Stands in for the reader of a run that has none."""
    workload = replace(run.workload, appended=True) if run.transport == "swmr" else run.workload
    try:
        check_last_step(workload, path, run.steps - 1)
    except (KeyError, OSError, RuntimeError) as error:
        raise RunError(f"{run.transport} left a wrong file of {workload.name}: {error}") from None


def _run_together(commands: Sequence[Sequence[str]], environment: Mapping[str, str]) -> list[Report]:
    """The first failure ends the other processes."""
    processes: list[subprocess.Popen[str]] = []
    with ThreadPoolExecutor(len(commands)) as pool:
        try:
            for command in commands:
                pipe = subprocess.PIPE
                processes.append(
                    subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=environment)
                )
            reports = [pool.submit(_report_of, *each) for each in zip(commands, processes, strict=True)]
            for report in as_completed(reports):
                report.result()
            return [report.result() for report in reports]
        finally:
            for process in processes:
                process.kill()
                process.wait()


def _report_of(command: Sequence[str], process: subprocess.Popen[str]) -> Report:
    output, errors = process.communicate()
    if process.returncode != 0:
        timed_out = process.returncode == -signal.SIGALRM
        cause = "timed out" if timed_out else f"ended with status {process.returncode}"
        raise RunError(f"{' '.join(command)} {cause}\n{errors}".rstrip())
    report: Report = json.loads(output.splitlines()[-1])
    return report
