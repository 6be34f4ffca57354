"""Following a stream."""

import errno
import math
import os
import time
import warnings
from collections.abc import Iterator, Mapping
from types import TracebackType
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from volstream import _arguments, _core, _selections
from volstream._arguments import FOREVER_MS, Compression, PathLike, milliseconds, object_path
from volstream._errors import CrashWarning, MissingError, TimedOut
from volstream._selections import Selections
from volstream._step import Push, Step, Var, make_masked

State = Literal["live", "closed", "crashed"]
Expectation = tuple[tuple[int | None, ...], DTypeLike]

_STATES: tuple[State, ...] = ("live", "closed", "crashed")
_OPERATORS = ("<", "<=", ">", ">=", "==", "!=")


class File:
    """A reader of one stream, from `open` or `follow`. Iterating over it gives its steps."""

    def __init__(self, path: PathLike, core: _core.Reader) -> None:
        self.path = os.fsdecode(path)
        self._core = core
        self._closed = False
        self._subscribed = False
        self._unchecked: list[str] = []  # paths that must exist once there is a step
        self._expected: dict[str, Expectation] = {}
        self._ready = False  # nothing has to be checked around the next delivery
        self._at_close: tuple[State, bool] = ("closed", False)
        self._warned = False

    def schema(self, timeout_ms: float | None = 10000) -> dict[str, Var]:
        """Every dataset and attribute of the newest step. Waits for the first, or raises TimedOut."""
        if not self._core.wait_for_first_step(milliseconds(timeout_ms)):
            raise TimedOut(errno.ETIMEDOUT, f"{self.path!r} showed no step within {timeout_ms} ms")
        return {
            path: Var(path, dtype, shape, is_attr) for path, dtype, shape, _, is_attr in self._core.schema()
        }

    def subscribe(
        self,
        selections: Selections = None,
        timeout_ms: float | None = 10000,
        deflate: int | None = None,
        expect: Mapping[str, Expectation] | None = None,
        from_step: int | None = None,
        tail: bool = False,
        *,
        compression: Compression = None,
    ) -> None:
        """Adds to what is delivered, at once. A path that was subscribed before loses its type and predicate.

        Args:
            selections: a path or glob, a list of them, or a dict of each to None, `(start, count)` or slices
                such as `numpy.s_[:, 3]`. A count of None has no end. The default is every numeric dataset.
            timeout_ms: no step has to be waited for, so it is only checked.
            deflate: a compression level from 0 to 9 for a network. On this host nothing is compressed.
            expect: `(shape, dtype)` for paths that need not exist yet. None in a shape is any length.
            from_step: the step at which delivery goes on.
            tail: whether an array has only the rows that its step wrote.
            compression: in place of `deflate`, any filter that both ends have, as for `Writer.append`.

        Raises:
            KeyError: a path is neither in the stream's newest step nor expected. Before the first step,
                the call that would deliver that step raises it.
            ValueError: an argument is bad, or does not fit its dataset.
        """
        milliseconds(timeout_ms)
        if deflate is not None:
            if compression is not None:
                raise ValueError(f"give either deflate ({deflate!r}) or compression ({compression!r})")
            compression = _arguments.count("deflate", deflate, 9)
        filters = _arguments.filters(compression) or []
        if from_step is not None:
            from_step = _arguments.count("from_step", from_step)
        expected = {object_path(path): _expectation(path, value) for path, value in (expect or {}).items()}
        requests, names = _selections.parse(selections)
        patterns = {request.pattern for request in requests}
        requests += _selections.parse([path for path in expected if "p" + path not in patterns])[0]
        unchecked = [path for path in names if path not in expected]
        if (names or expected) and self._core.steps() > 0:
            self._check(unchecked, expected)
        self._core.subscribe(requests, bool(tail), from_step, filters)
        self._unchecked += unchecked
        self._expected.update(expected)
        self._subscribed = True
        self._ready = False

    def subscribe_type(self, path: str, dtype: DTypeLike | None) -> None:
        """Delivers a subscribed path as `dtype`, or with None as stored. Values out of range are clipped."""
        try:
            wanted = None if dtype is None else np.dtype(dtype)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path!r} cannot be delivered as {dtype!r}: {error}") from None
        self._core.set_type(object_path(path), wanted)

    def subscribe_predicate(self, path: str, op: str | None, value: float = 0) -> None:
        """Masks the elements of a subscribed path whose stored value does not compare so with `value`.

        `op` is "<", "<=", ">", ">=", "==" or "!=", or None for no predicate. The comparison is exact, and NaN
        matches only "!=". A step with no match leaves the path out.
        """
        index = None if op is None else _arguments.choice(f"the operator for {path!r}", op, _OPERATORS)
        if not isinstance(value, int | float | np.integer | np.floating | np.bool_):
            raise ValueError(f"{path!r} can be compared with a real number, not {value!r}")
        self._core.set_predicate(object_path(path), index, np.longdouble(value).tobytes())

    def next_step(self, timeout_ms: float | None = 10000) -> Step | None:
        """The next whole step, or None on a timeout and at the end, which `end_of_stream` tells apart."""
        return self._next_step(milliseconds(timeout_ms))

    def steps(
        self, max_steps: int | None = None, timeout: float | None = None, idle_timeout: float | None = None
    ) -> Iterator[Step]:
        """The steps, until the writer closes or dies.

        It also ends after `max_steps` steps, after `timeout` seconds in all, or when no step has come for
        `idle_timeout` seconds.
        """
        left = math.inf if max_steps is None else _arguments.count("max_steps", max_steps)
        idle_ms = milliseconds(1000 * _arguments.duration("idle_timeout", idle_timeout))
        return self._steps(left, _arguments.duration("timeout", timeout), idle_ms)

    def get(self, timeout_ms: float | None = 0) -> Push | None:
        """The next run of elements, or None on a timeout and at the end. Use either this or whole steps."""
        wait_ms = milliseconds(timeout_ms)
        run = self._core.get(wait_ms) if self._ready or self._prepare(wait_ms) else None
        if run is None:
            self._warn_of_crash()
            return None
        if run[1] in self._expected:
            self._check([], self._expected)
        return Push(*run)

    @property
    def closed(self) -> bool:
        return self._closed

    @property
    def end_of_stream(self) -> bool:
        """Whether the writer has gone and every step has been delivered."""
        return self._at_close[1] if self._closed else self._core.at_end()

    @property
    def state(self) -> State:
        """Whether the writer is "live", has "closed" the stream, or has "crashed"."""
        return self._at_close[0] if self._closed else _STATES[self._core.state()]

    @property
    def position(self) -> int:
        """The number of the step that is to be delivered next."""
        return self._core.position()

    def close(self) -> None:
        """Leaves the stream at once, from any thread. Arrays stay valid. A group's step is finished."""
        try:
            self._core.finish()
        finally:
            self._leave()

    def _leave(self) -> None:
        if not self._closed:
            state, ended = self._core.close()
            self._at_close = _STATES[state], ended
            self._closed = True

    def __iter__(self) -> Iterator[Step]:
        return self._steps(math.inf, math.inf, FOREVER_MS)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is None:
            self.close()
        else:
            self._leave()

    def __repr__(self) -> str:
        return f"<volstream.File {self.path!r}{' (closed)' if self._closed else ''}>"

    def _steps(self, left: float, timeout: float, idle_ms: int) -> Iterator[Step]:
        end = time.monotonic() + timeout
        wait_ms = idle_ms
        while left > 0:
            if end != math.inf:
                wait_ms = min(idle_ms, milliseconds(max(0, 1000 * (end - time.monotonic()))))
            step = self._next_step(wait_ms)
            if step is None:
                return
            yield step
            del step  # its block of the arena is free while the next is waited for
            left -= 1
            if self._closed or (end != math.inf and time.monotonic() >= end):
                break
        self._core.finish()

    def _next_step(self, wait_ms: int) -> Step | None:
        fields = self._core.next(wait_ms) if self._ready or self._prepare(wait_ms) else None
        if fields is None:
            self._warn_of_crash()
            return None
        if self._expected and not self._expected.keys().isdisjoint(fields[4]):
            self._check([], self._expected)
        return Step(*fields)

    def _prepare(self, wait_ms: int) -> bool:
        """Does what had to wait for a step. False if there is none in time."""
        if not self._subscribed:
            self.subscribe()
        if self._unchecked:
            if not self._core.wait(wait_ms):
                return False
            self._check(self._unchecked, self._expected)
        self._ready = True
        return True

    def _check(self, names: list[str], expected: dict[str, Expectation]) -> None:
        """Checks against the schema, and takes out of both arguments what needs no further check."""
        schema = {entry[0]: entry for entry in self._core.schema()}
        missing = [path for path in names if path not in schema]
        names.clear()
        # A writer with no file that died has left no schema to check against.
        if missing and self.state != "crashed":
            known = ", ".join(list(schema)[:8]) + (", ..." if len(schema) > 8 else "")
            raise KeyError(
                f"{self.path!r} has no {', '.join(map(repr, missing))}; it has {known or 'nothing'}. "
                "Name a path that is created later in `expect`"
            )
        for path in expected.keys() & schema.keys():
            _, dtype, shape, largest, _ = schema[path]
            wanted_shape, wanted_dtype = expected.pop(path)
            if dtype != wanted_dtype:
                raise ValueError(f"{path!r} was expected to be {np.dtype(wanted_dtype)}, but is {dtype}")
            if shape is None or largest is None or not _fits(wanted_shape, shape, largest):
                raise ValueError(f"{path!r} was expected to have the shape {wanted_shape}, but has {shape}")

    def _warn_of_crash(self) -> None:
        if not self._warned and not self._closed and self._core.has_ended() and self.state == "crashed":
            self._warned = True
            warnings.warn(f"the writer of {self.path!r} died without closing it", CrashWarning, stacklevel=3)


def _expectation(path: str, value: Any) -> Expectation:
    try:
        shape, dtype = value
        return tuple(None if n is None else _arguments.count("a length", n) for n in shape), np.dtype(dtype)
    except (TypeError, ValueError):
        raise ValueError(f"expect[{path!r}] must be (shape, dtype), not {value!r}") from None


def _fits(wanted: tuple[int | None, ...], shape: tuple[int, ...], largest: tuple[int, ...]) -> bool:
    """An axis that can grow fits any length that it can have."""
    return len(wanted) == len(shape) and all(
        length is None or length == now or (now != most and length <= most)
        for length, now, most in zip(wanted, shape, largest, strict=True)
    )


def open(path: PathLike, backpressure: bool = False) -> File:
    """Opens a stream that exists, live or finished, with nothing subscribed yet.

    With `backpressure`, each step is acknowledged, so a writer with the "block" policy waits for this reader.
    """
    core = _core.Reader(make_masked)
    if not core.attach(_arguments.file_name(path), bool(backpressure), False, False, (0, 1), "", 0):
        raise MissingError(errno.ENOENT, "there is no such stream", os.fsdecode(path))
    return File(path, core)


def follow(
    path: PathLike,
    selections: Selections = None,
    timeout_ms: float | None = 10000,
    backpressure: bool = False,
    deflate: int | None = None,
    *,
    from_step: int | None = None,
    tail: bool = False,
    latest: bool = False,
    shard: tuple[int, int] | None = None,
    group: str | None = None,
    reopen: bool = False,
    expect: Mapping[str, Expectation] | None = None,
    compression: Compression = None,
) -> File:
    """Waits for a stream to appear, and subscribes to it as `File.subscribe` does.

    A live stream is joined at its next whole step. One that has ended, or did not yet exist, is delivered
    from its first.

    Args:
        path: a file's, or a relay's address such as "tcp://host:port/run.h5".
        timeout_ms: how long to wait for the stream before raising TimedOut. None is for ever.
        backpressure: as for `open`.
        latest: whether to skip to the newest step each time. `Step.missed` counts the others.
        shard: `(i, n)` takes the steps whose number is `i` modulo `n`.
        group: a name. Readers that share it each get different steps, as they ask for them. A step goes to
            another member if this one dies, or leaves its `with` block by an exception, before it has asked
            for the next or been closed.
        reopen: whether to go on waiting when the writer closes, for it to open the file again.
    """
    _selections.parse(selections := _reusable(selections))  # a mistake is reported before the wait
    if group is not None and (not isinstance(group, str) or not group):
        raise ValueError(f"group must be a string that is not empty, not {group!r}")
    core = _core.Reader(make_masked)
    name, wait_ms = _arguments.file_name(path), milliseconds(timeout_ms)
    if not core.attach(
        name, bool(backpressure), bool(latest), bool(reopen), _shard(shard), group or "", wait_ms
    ):
        raise TimedOut(
            errno.ETIMEDOUT, f"the stream did not appear within {timeout_ms} ms", os.fsdecode(path)
        )
    file = File(path, core)
    try:
        file.subscribe(selections, timeout_ms, deflate, expect, from_step, tail, compression=compression)
    except BaseException:
        file.close()
        raise
    return file


def _reusable(selections: Selections) -> Selections:
    return list(selections) if isinstance(selections, Iterator) else selections


def _shard(shard: Any) -> tuple[int, int]:
    if shard is None:
        return 0, 1
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise ValueError(f"shard must be (i, n), not {shard!r}")
    return _arguments.count("shard[0]", shard[0]), _arguments.count("shard[1]", shard[1])
