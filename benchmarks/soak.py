"""A long run of one writer, whose readers join, stall and die at random.

Every value that a reader gets is checked, and so is the closed file. The run fails if one is wrong, if a step
is lost that retention had not dropped, or if anything that a long-lived process holds keeps growing.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, MutableSequence
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path
from statistics import median
from typing import Any

import h5py
import numpy as np
import volstream

_PROCESSES = multiprocessing.get_context("forkserver")
_STEPS_PER_SECOND = 50
_STEPS_PER_ABORT = 97
_VISITORS = 4
_PATIENCE_S = 120
_APPENDED = {"/count": (), "/rows": (256,), "/packed": (16,)}
_FIELD = np.arange(4096)
# What the run's last third may have over its second. The first is the warm-up.
_ALLOWED_GROWTH = {"private MiB": 2, "shared MiB": 32, "descriptors": 8, "threads": 1, "disk MiB": 32}

# Each process counts in shared memory of its own, with no lock that it could die holding.
Tally = MutableSequence[int]
_TALLIED = ("steps delivered", "steps missed", "snapshots checked", "snapshots outlived")
_DELIVERED, _MISSED, _CHECKED, _OUTLIVED = range(len(_TALLIED))


@dataclass
class Plan:
    steps: int
    retained: int
    committed: Any  # a shared count of the writer's steps

    def may_be_dropped(self, step: int) -> bool:
        # The writer counts a step only after it has committed it.
        return bool(step <= self.committed.value - self.retained)


def _rows(path: str, first: int, end: int) -> Any:
    shape = _APPENDED[path]
    numbers = np.arange(first, end).reshape(-1, *(1 for _ in shape))
    return numbers * 1_000_003 + np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape)


def _rewritten(step: int) -> dict[str, Any]:
    return {"/field": _FIELD * (2 * step + 1) * 2_654_435_761, "/label": f"step {step}" + "." * (step % 7)}


def _expect(what: str, got: Any, wanted: Any) -> None:
    if np.ma.is_masked(got) or not np.array_equal(got, wanted):
        raise AssertionError(f"{what} is {got!r}, and should be {wanted!r}")


def _check_file(file: h5py.File, step: int, rows: int) -> None:
    first = max(0, step + 1 - rows)
    for path in _APPENDED:
        _expect(f"{path} from row {first} at step {step}", file[path][first:], _rows(path, first, step + 1))
    wanted = _rewritten(step)
    _expect(f"/field at step {step}", file["field"][()], wanted["/field"])
    _expect(f"/label at step {step}", file["label"].asstr()[()], wanted["/label"])


def write(path: Path, plan: Plan) -> None:
    def fill(step: int) -> None:
        for name in _APPENDED:
            out.extend(name, _rows(name, step, step + 1), compression="gzip" if name == "/packed" else None)
        for name, value in _rewritten(step).items():
            out.write(name, value)

    with volstream.create(path) as out:
        out.set_retention(max_steps=plan.retained)
        start = time.monotonic()
        for step in range(plan.steps):
            time.sleep(max(0, start + step / _STEPS_PER_SECOND - time.monotonic()))
            if step % _STEPS_PER_ABORT == 1:
                with contextlib.suppress(InterruptedError), out.step():
                    fill(-step)
                    raise InterruptedError
            with out.step(logical=10 * step):
                fill(step)
            plan.committed.value = step + 1


def subscribe(address: str, plan: Plan, tally: Tally, rng: random.Random) -> None:
    expected = rng.randint(max(0, plan.committed.value - 2 * plan.retained), plan.committed.value)
    paths = [*_APPENDED, *_rewritten(0)]
    with volstream.follow(address, paths, 1000 * _PATIENCE_S, from_step=expected, tail=True) as stream:
        for step in stream:
            n = step.phys
            _expect(f"the count of steps missed before {n}", step.missed, n - expected)
            if step.missed and not plan.may_be_dropped(n - 1):
                raise AssertionError(f"step {n - 1} was missed, though it was still to be kept")
            _expect(f"the logical id of step {n}", step.logical, [10 * n])
            for path in _APPENDED:
                _expect(f"the first row of {path} in step {n}", step.first_row[path], n)
                _expect(f"{path} in step {n}", step[path], _rows(path, n, n + 1))
            for path, value in _rewritten(n).items():
                _expect(f"{path} in step {n}", step[path], value)
            tally[_DELIVERED] += 1
            tally[_MISSED] += step.missed
            expected = n + 1
        _expect("the end of the stream", [stream.state, str(expected)], ["closed", str(plan.steps)])


def read(address: str, plan: Plan, tally: Tally, rng: random.Random) -> None:
    """Opens a step that is kept, and reads it again after the writer has moved on."""
    while (committed := plan.committed.value) < plan.steps:
        step = rng.choice([committed - 1, rng.randrange(max(0, committed - plan.retained), committed)])
        try:
            with volstream.snapshot(address, step) as file:
                time.sleep(rng.uniform(0, 1))
                _check_file(file, step, rows=100)
            tally[_CHECKED] += 1
        except (KeyError, OSError, RuntimeError):
            if not plan.may_be_dropped(step):
                raise
            tally[_OUTLIVED] += 1


@dataclass
class Reader:
    process: BaseProcess
    tally: Tally
    resume_at: float | None = None

    def send(self, number: int) -> None:
        assert self.process.pid is not None
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.process.pid, number)


def _usage(pid: str) -> dict[str, float]:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = {words[0]: words[1] for line in lines if len(words := line.split()) > 1}
    return {
        "private MiB": (int(status["RssAnon:"]) + int(status["VmSwap:"])) / 1024,
        "shared MiB": int(status["RssShmem:"]) / 1024,
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": int(status["Threads:"]),
    }


def _disk_mib(folder: Path) -> float:
    blocks = 0
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            blocks += path.stat().st_blocks
    return blocks / 2048


def _kill_children() -> None:
    for child in multiprocessing.active_children():
        child.kill()


class Soak:
    def __init__(self, folder: Path, seconds: float, seed: int, cleanup: contextlib.ExitStack) -> None:
        steps = int(seconds * _STEPS_PER_SECOND)
        self.plan = Plan(steps, min(500, steps // 20), _PROCESSES.RawValue("q"))
        self.path = folder / "run.h5"
        self.rng = random.Random(seed)
        self.pause_s = min(1, seconds / 100)
        self.longest_stall_s = min(100, seconds / 3)
        self.counts: Counter[str] = Counter(steps=steps)
        self.samples: dict[tuple[str, str], list[float]] = defaultdict(list)

        serve = ["h5stream", "serve", str(folder), "--listen", "127.0.0.1:0"]
        self.relay = cleanup.enter_context(subprocess.Popen(serve, stdout=subprocess.PIPE, text=True))
        cleanup.callback(self.relay.terminate)
        cleanup.callback(_kill_children)
        assert self.relay.stdout is not None
        self.addresses = {
            "local": str(self.path),
            "relayed": self.relay.stdout.readline().split()[-1] + "run.h5",
        }
        self.writer = _PROCESSES.Process(target=write, args=(self.path, self.plan), name="writer")
        self.writer.start()
        while self.plan.committed.value == 0 and self.writer.is_alive():
            time.sleep(0.01)
        # These stall but never die, so what they hold is sampled too.
        self.residents = [self._join(subscribe, route) for route in self.addresses]
        self.kinds = itertools.cycle(itertools.product((subscribe, read), self.addresses))
        self.visitors = [self._join(*next(self.kinds)) for _ in range(_VISITORS)]

    @property
    def readers(self) -> list[Reader]:
        return self.residents + self.visitors

    def run(self) -> None:
        while self.writer.is_alive() and self.plan.committed.value < self.plan.steps:
            self._sample()
            self._disturb()
            self.writer.join(self.pause_s)
            for reader in self.readers:
                _expect(f"the exit status of a {reader.process.name}", reader.process.exitcode or 0, 0)
        # The writer has to close while the stalled readers are still stopped.
        self._await(self.writer)
        for reader in self.readers:
            reader.send(signal.SIGCONT)
        for reader in self.readers:
            self._await(reader.process)
            self._count(reader)
        _expect("the relay's exit status", self.relay.poll(), None)
        with h5py.File(self.path) as file:
            _expect("the file's members", sorted(file), ["count", "field", "label", "packed", "rows"])
            _check_file(file, self.plan.steps - 1, rows=self.plan.steps)
        subprocess.run(["h5stream", "verify", self.path], check=True)

    def levels(self) -> Iterator[tuple[str, str, float, float]]:
        """The median of each measure over the second third of the run, and over the last."""
        for (holder, measure), values in self.samples.items():
            third = len(values) // 3
            yield holder, measure, median(values[third : 2 * third + 1]), median(values[2 * third :])

    def _join(self, role: Callable[[str, Plan, Tally, random.Random], None], route: str) -> Reader:
        tally: Any = _PROCESSES.RawArray("q", len(_TALLIED))
        arguments = (self.addresses[route], self.plan, tally, random.Random(self.rng.random()))
        name = f"{route} {'subscriber' if role is subscribe else 'file reader'}"
        process = _PROCESSES.Process(target=role, args=arguments, name=name)
        process.start()
        self.counts["joins"] += 1
        return Reader(process, tally)

    def _disturb(self) -> None:
        now = time.monotonic()
        for reader in self.readers:
            if reader.resume_at is not None and reader.resume_at <= now:
                reader.resume_at = None
                reader.send(signal.SIGCONT)
        if self.rng.random() < 0.3:
            victim = self.visitors.pop(self.rng.randrange(_VISITORS))
            victim.process.kill()
            victim.process.join()
            if victim.process.exitcode not in (0, -signal.SIGKILL):
                raise AssertionError(f"a {victim.process.name} ended with {victim.process.exitcode}")
            self._count(victim)
            self.counts["deaths"] += 1
            self.visitors.append(self._join(*next(self.kinds)))
        reader = self.rng.choice(self.readers)
        if self.rng.random() < 0.3 and reader.resume_at is None:
            # Most stalls are short. The longest outlast retention, and the relay's wait for a client.
            reader.resume_at = now + self.longest_stall_s * self.rng.random() ** 6
            reader.send(signal.SIGSTOP)
            self.counts["stalls"] += 1

    def _sample(self) -> None:
        processes = [self.writer, *(reader.process for reader in self.residents)]
        sessions = Path(f"/proc/{self.relay.pid}/task/{self.relay.pid}/children").read_text().split()
        holders = {process.name: [str(process.pid)] for process in processes}
        holders |= {"relay": [str(self.relay.pid)], "relay's largest session": sessions}
        self.samples["journal", "disk MiB"].append(_disk_mib(Path(f"{self.path}.steps")))
        for holder, pids in holders.items():
            usages = []
            for pid in pids:
                with contextlib.suppress(OSError, KeyError):  # it has just ended
                    usages.append(_usage(pid))
            for measure in usages[0] if usages else ():
                self.samples[holder, measure].append(max(usage[measure] for usage in usages))

    def _count(self, reader: Reader) -> None:
        self.counts.update(dict(zip(_TALLIED, reader.tally, strict=True)))

    def _await(self, process: BaseProcess) -> None:
        process.join(_PATIENCE_S)
        _expect(f"the exit status of the {process.name}", process.exitcode, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    parser.add_argument("--scratch", default="/var/tmp", help="a folder on the disk that is to hold the file")
    parser.add_argument("--json", type=Path, help="a file for the counts")
    options = parser.parse_args()
    print(f"Seed {options.seed}, {options.seconds:g} seconds", flush=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    _PROCESSES.set_forkserver_preload(["h5py", "numpy.ma", "volstream"])
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=options.scratch))).resolve()
        os.environ["VOL_STREAM_TOKEN"] = os.urandom(16).hex()
        soak = Soak(folder, options.seconds, options.seed, cleanup)
        soak.run()

    print(", ".join(f"{count:,} {name}" for name, count in soak.counts.items()))
    print(f"{'Median':40}{'Second third':>14}{'Last third':>14}")
    grown = []
    for holder, measure, early, late in soak.levels():
        print(f"{holder + ', ' + measure:40}{early:14.1f}{late:14.1f}")
        if late > early + _ALLOWED_GROWTH[measure]:
            grown.append(f"{holder}, {measure}")
    if options.json:
        options.json.write_text(json.dumps(soak.counts))
    if grown:
        sys.exit(f"Still growing: {'; '.join(grown)}")


if __name__ == "__main__":
    main()
