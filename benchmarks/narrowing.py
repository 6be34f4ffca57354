"""What a subscriber pays for a step. It takes turns with the writer in one process, and only it is timed."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import volstream
from table import Cell, Table, at_most


def _median_us(prepare: Callable[[], Any], timed: Callable[[Any], Any], repeats: int) -> float:
    samples = []
    for _ in range(repeats):
        prepared = prepare()
        start = time.perf_counter()
        timed(prepared)
        samples.append(1e6 * (time.perf_counter() - start))
    return median(samples)


def _narrowed_us(
    path: Path,
    field: Any,
    selection: Any,
    refine: Callable[[volstream.File], None],
    rest: Callable[[Any], Any],
) -> float:
    """The time to take a step, and to do `rest` to its array."""
    with volstream.create(path, store="none") as out, volstream.follow(path, {"/x": selection}) as stream:
        refine(stream)

        def write() -> None:
            with out.step():
                out.write("/x", field)

        return _median_us(write, lambda _: rest(next(iter(stream))["/x"]), 21)


def beside_numpy(folder: Path, quick: bool) -> Table:
    side = 256 if quick else 4096
    table = Table(f"Microseconds to take a step of {side} x {side} float32, and narrow it")
    field = np.random.default_rng(0).random((side, side), np.float32)
    cases: dict[str, tuple[Any, Callable[[volstream.File], None], Callable[[Any], Any]]] = {
        "column": (np.s_[:, 7], lambda _: None, lambda array: array[:, 7].copy()),
        "to float64": (None, lambda s: s.subscribe_type("/x", "f8"), lambda array: array.astype("f8")),
        "to int16": (None, lambda s: s.subscribe_type("/x", "i2"), lambda array: array.astype("i2")),
        "predicate": (
            None,
            lambda s: s.subscribe_predicate("/x", ">", 0.999),
            lambda array: np.ma.MaskedArray(array, array <= 0.999),
        ),
    }
    for name, (selection, refine, in_numpy) in cases.items():
        ours = _narrowed_us(folder / "run.h5", field, selection, refine, lambda array: array)
        theirs = _narrowed_us(folder / "run.h5", field, None, lambda _: None, in_numpy)
        table.add_figures(name, {"In the subscription": ours, "In NumPy, on the whole array": theirs})
        table.add_ratio("Subscription / NumPy, at most", name, at_most(ours / theirs, 1))
    return table


def _one_row_us(path: Path, rows: int, tail: bool) -> float:
    row = np.ones(256, np.float32)
    with volstream.create(path) as out, volstream.follow(path, tail=tail) as stream:
        out.append("/x", row)
        out.h5["x"].resize(rows, 0)

        def write() -> None:
            with out.step():
                out.append("/x", row)

        return _median_us(write, lambda _: next(iter(stream))["/x"], 101)


def by_extent(folder: Path) -> Table:
    table = Table("Microseconds to take a step that appends one row of 1 KiB, by the dataset's extent")
    for column, rows in (("10 rows", 10), ("100,000 rows", 100_000), ("100 GB", 10**11 // 1024)):
        for tail in (True, False):
            table.add_ratio(f"tail={tail}", column, Cell(_one_row_us(folder / "run.h5", rows, tail)))
    return table
