"""Writing a stream."""

import contextlib
import errno
import operator
import os
import re
from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy
from numpy.typing import ArrayLike

from volstream import _arguments, _core, _h5py
from volstream._arguments import Compression, PathLike
from volstream._errors import TimedOut
from volstream._values import coerce

if TYPE_CHECKING:
    import h5py
    from mpi4py import MPI

_WRITE, _APPEND, _EXTEND = range(3)


class _OpenStep:
    __slots__ = ("_core", "_logical", "_wall_time_ns")

    def __init__(self, core: _core.Writer, logical: Sequence[int], wall_time_ns: int) -> None:
        self._core = core
        self._logical = logical
        self._wall_time_ns = wall_time_ns

    def __enter__(self) -> None:
        self._core.begin_step(self._logical, self._wall_time_ns)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is not None:
            self._core.abort_open_step()
            return
        try:
            self._core.end_step()
        except BaseException:
            self._core.abort_open_step()
            raise


class Writer:
    """The writer of one stream, from `create`.

    `append`, `extend` and `write` create their dataset, and any groups above it, on first use. `chunks` and
    `compression` count only then. `compression` is "gzip", a gzip level, or a mapping with h5py's keys
    "compression" and "compression_opts" for any installed filter, such as hdf5plugin's objects. What is done
    outside a step is kept, but is no step and is not delivered.

    In an MPI job every rank makes every call. A rank that has only a block of a value gives its `start` and
    the `shape` of the whole. Without those, the value is rank 0's.
    """

    def __init__(self, path: PathLike, core: _core.Writer, is_parallel: bool) -> None:
        self._is_parallel = is_parallel
        self.path = os.fsdecode(path)
        self._core = core
        self._plain_step = _OpenStep(core, (), 0)
        self._h5: h5py.File | None = None
        self._closed = False

    def step(self, logical: int | Iterable[int] | None = None, wall_time_ns: int | None = None) -> _OpenStep:
        """A context manager that commits its block as one step, or on an exception takes all of it back.

        `logical` is one or more ids of your own for the step, such as an iteration number.
        """
        if logical is None and wall_time_ns is None:
            return self._plain_step
        ids = () if logical is None else logical if isinstance(logical, Iterable) else (logical,)
        checked = [_arguments.count("a logical id", value) for value in ids]
        return _OpenStep(self._core, checked, _arguments.count("wall_time_ns", wall_time_ns or 0))

    def append(
        self,
        path: str,
        row: ArrayLike,
        *,
        chunks: Sequence[int] | None = None,
        compression: Compression = None,
        start: Sequence[int] | None = None,
        shape: Sequence[int] | None = None,
    ) -> None:
        """Adds one row to a dataset. A value that its dtype cannot hold raises ValueError."""
        block = None if start is None and shape is None else self._block(path, row, start, shape)
        self._core.put(_APPEND, path, row, _chunks(path, chunks), _arguments.filters(compression), block)

    def extend(
        self,
        path: str,
        rows: ArrayLike,
        *,
        chunks: Sequence[int] | None = None,
        compression: Compression = None,
        start: Sequence[int] | None = None,
        shape: Sequence[int] | None = None,
    ) -> None:
        """Adds several rows, as `append` adds one."""
        block = None if start is None and shape is None else self._block(path, rows, start, shape)
        self._core.put(_EXTEND, path, rows, _chunks(path, chunks), _arguments.filters(compression), block)

    def write(
        self,
        path: str,
        value: ArrayLike,
        *,
        chunks: Sequence[int] | None = None,
        compression: Compression = None,
        start: Sequence[int] | None = None,
        shape: Sequence[int] | None = None,
    ) -> None:
        """Sets a whole dataset. It is replaced if it cannot take the value's shape or hold its elements."""
        block = None if start is None and shape is None else self._block(path, value, start, shape)
        self._core.put(_WRITE, path, value, _chunks(path, chunks), _arguments.filters(compression), block)

    def _block(
        self, path: str, block: ArrayLike, start: Sequence[int] | None, shape: Sequence[int] | None
    ) -> tuple[list[int], list[int]]:
        if start is None or shape is None or not self._is_parallel:
            raise ValueError(f"a block of {path!r} needs both start and shape, and a writer that has a comm")
        first = [_arguments.count("start", index, 2**62) for index in start]
        whole = [_arguments.count("shape", length, 2**62) for length in shape]
        count = numpy.shape(block)
        if not len(first) == len(whole) == len(count) or any(
            map(operator.gt, map(operator.add, first, count), whole)
        ):
            raise ValueError(
                f"{path!r} has the shape {tuple(whole)}, and no block of {count} at {tuple(first)}"
            )
        return first, whole

    @property
    def h5(self) -> "h5py.File":
        """The same file in h5py, for everything else. What is done through it belongs to the open step."""
        if not self._h5:
            self._h5 = _h5py.adopt(self._core.reopen)
        return self._h5

    def wait_subscribers(self, n: int, timeout_ms: float | None = 10000) -> None:
        """Waits until `n` readers have subscribed, or raises TimedOut. None is for ever."""
        if not self._core.wait_subscribers(_arguments.count("n", n), _arguments.milliseconds(timeout_ms)):
            raise TimedOut(
                errno.ETIMEDOUT, f"{self.path!r} did not get {n} subscribers within {timeout_ms} ms"
            )

    def set_queue_policy(self, policy: Literal["spill", "block", "discard"], reserve_slots: int = 1) -> None:
        """Says what happens to a subscriber that is more than `reserve_slots` steps behind.

        With "spill", the default, it catches up from disk. With "block", the writer waits for it if it has
        `backpressure`. With "discard", it skips ahead.
        """
        index = _arguments.choice("policy", policy, ("block", "discard", "spill"))
        self._core.set_queue_policy(index, _arguments.count("reserve_slots", reserve_slots))

    def set_retention(self, max_steps: int | None = None, max_bytes: int | str | None = None) -> None:
        """Bounds the history that is kept. None or 0 is no bound. The file itself loses nothing."""
        self._core.set_retention(_arguments.count("max_steps", max_steps or 0), _size("max_bytes", max_bytes))

    @property
    def steps(self) -> int:
        """How many steps the file has, which is the number of the next."""
        return self._core.steps()

    @property
    def bytes_pushed(self) -> int:
        """The bytes copied for subscribers so far, each counted once."""
        return self._core.bytes_pushed()

    @property
    def closed(self) -> bool:
        return self._closed

    def close(self) -> None:
        """Ends the stream, and leaves an ordinary HDF5 file. An open step is aborted."""
        self._closed = True
        try:
            if self._h5:
                self._h5.close()
        finally:
            self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<volstream.Writer {self.path!r}{' (closed)' if self._closed else ''}>"


def _chunks(path: str, chunks: Any) -> list[int] | None:
    if chunks is None:
        return None
    with contextlib.suppress(TypeError):
        lengths = [operator.index(length) for length in chunks]
        if all(0 < length < 2**63 for length in lengths):
            return lengths
    raise ValueError(f"the chunks of {path!r} must be a positive length for each axis, not {chunks!r}")


def _size(name: str, value: int | str | None) -> int:
    if not isinstance(value, str):
        return _arguments.count(name, value or 0)
    match = re.fullmatch(r"([0-9]+)([KMGT]?)", value.upper())
    if match is None:
        raise ValueError(f"{name} must be a number of bytes, such as 1000000 or '512M', not {value!r}")
    return _arguments.count(name, int(match[1]) << 10 * " KMGT".index(match[2] or " "))


def create(
    path: PathLike,
    mode: Literal["w", "x", "a"] = "w",
    *,
    store: Literal["file", "none"] | None = None,
    sync: Literal["normal", "full", "off"] | None = None,
    arena_bytes: int | str | None = None,
    history_bytes: int | str | None = None,
    spill_dir: PathLike | None = None,
    na: str | None = None,
    comm: "MPI.Intracomm | None" = None,
) -> Writer:
    """Starts writing a stream.

    Mode "w" replaces a file that exists, "x" refuses it, and "a" goes on after its last step, recovering it
    if need be. Each setting that is None comes from its VOL_STREAM_* variable, or else has its default.
    With `comm`, an mpi4py communicator, its ranks write the stream together.
    """
    _arguments.choice("mode", mode, ("w", "x", "a"))
    name = _arguments.file_name(path)
    exists = mode == "a" and os.path.exists(name)
    if comm is not None and mode == "a":
        exists = comm.bcast(exists)
    core = _core.Writer(
        name,
        ("r+" if exists else "x") if mode == "a" else mode,
        0 if store is None else 1 + _arguments.choice("store", store, ("file", "none")),
        0 if sync is None else 1 + _arguments.choice("sync", sync, ("normal", "full", "off")),
        _size("arena_bytes", arena_bytes),
        _size("history_bytes", history_bytes),
        None if spill_dir is None else _arguments.file_name(spill_dir),
        na,
        None if comm is None else comm.py2f(),
        coerce,
    )
    return Writer(path, core, comm is not None)
