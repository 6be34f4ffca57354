"""How soon Ctrl-C ends a wait, and what a subscriber that has left still costs the writer."""

import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import volstream
from table import Cell, Table, at_most

_ROW = np.ones(256, np.float32)


def _commit_us(out: volstream.Writer, count: int) -> float:
    samples = []
    for _ in range(count):
        start = time.perf_counter()
        with out.step():
            out.write("/x", _ROW)
        samples.append(1e6 * (time.perf_counter() - start))
    return median(samples)


def _interrupted_ms(wait: Callable[..., Any], arguments: tuple[Any, ...], after_s: float) -> float:
    """The signal goes to another thread, so it breaks off no system call: the slower case."""
    sent = []

    def interrupt() -> None:
        sent.append(time.perf_counter())
        signal.raise_signal(signal.SIGINT)

    timer = threading.Timer(after_s, interrupt)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        timer.start()
        wait(*arguments)
    except KeyboardInterrupt:
        return 1e3 * (time.perf_counter() - sent[0])
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)
    raise RuntimeError("a wait ended by itself")


def interruption(folder: Path, quick: bool) -> Table:
    table = Table("Milliseconds from Ctrl-C until a blocking call raises, the slowest of several tries")
    waits: dict[str, Callable[[volstream.Writer, volstream.File], Any]] = {
        "follow": lambda out, stream: volstream.follow(folder / "later.h5", timeout_ms=None),
        "schema": lambda out, stream: stream.schema(None),
        "next_step": lambda out, stream: stream.next_step(None),
        "iteration": lambda out, stream: next(iter(stream)),
        "get": lambda out, stream: stream.get(None),
        "wait_subscribers": lambda out, stream: out.wait_subscribers(2, None),
        "a blocked commit": lambda out, stream: _commit_us(out, 3),
    }
    path = folder / "run.h5"
    for name, wait in waits.items():
        samples = []
        for after_ms in [30] if quick else range(100, 150, 7):
            with volstream.create(path) as out, volstream.follow(path, backpressure=True) as stream:
                out.set_queue_policy("block", 1)
                samples.append(_interrupted_ms(wait, (out, stream), after_ms / 1e3))
        table.add_ratio("At most", name, at_most(max(samples), 200))
    return table


def early_break(folder: Path, quick: bool) -> Table:
    table = Table("Microseconds for a blocking writer to commit 1 KiB, around a subscriber's early break")
    path, count = folder / "run.h5", 10 if quick else 20_000
    stores: tuple[Any, ...] = ("file", "none")
    for store in stores:
        with volstream.create(path, store=store) as out:
            out.set_queue_policy("block", 2)
            before = _commit_us(out, count)
            with volstream.follow(path, backpressure=True) as stream:
                _commit_us(out, 1)
                for _ in stream:
                    break
            after = _commit_us(out, count)
        table.add_figures(f"store={store}", {"Before it came": before, "After it left": after})
        table.add_ratio("After / before", f"store={store}", Cell(after / before))
    return table
