"""A stream as a PyTorch dataset."""

import contextlib
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from volstream import _arguments
from volstream._arguments import PathLike
from volstream._errors import Error, TimedOut
from volstream._reader import File, follow
from volstream._selections import Selections
from volstream._step import Array, Step

Sample = dict[str, Any]

_MAX_WORKERS = 1024
_WATCH_SECONDS = 0.02


class _Place(NamedTuple):
    """How far a lane, which is one worker's shard of the steps, got in an epoch. Epochs count from 1."""

    epoch: int
    lanes: int
    position: int
    ended: int


class _Progress:
    """Each lane's place, in shared memory.

    A lane has two records and overwrites the older, so that a worker that starts late finds the same places
    as the first one did.
    """

    def __init__(self) -> None:
        self._records = torch.zeros((_MAX_WORKERS, 2, len(_Place._fields)), dtype=torch.int64)
        self._records.share_memory_()  # type: ignore[no-untyped-call]

    def last_epoch(self) -> int:
        return int(self._records.numpy()[..., 0].max())

    def record(self, lane: int, place: _Place) -> None:
        pair = self._records.numpy()[lane]
        record = pair[pair[:, 0].argmax() if place.epoch in pair[:, 0] else pair[:, 0].argmin()]
        record[1:] = place[1:]
        record[0] = place.epoch  # last, since the parent may be looking

    def before(self, epoch: int) -> list[_Place]:
        """The place of each lane when `epoch` began. One that has never run has zeros."""
        records = self._records.numpy().copy()
        records[records[..., 0] >= epoch] = 0
        newest = records[np.arange(_MAX_WORKERS), records[..., 0].argmax(axis=1)]
        lanes = newest[newest[:, 0].argmax(), 1]
        return [_Place(*record) for record in newest[:lanes].tolist()]


class StreamDataset(IterableDataset[Any]):
    """Yields a sample for each step: a dict of each path that it wrote to a tensor that is safe to modify.

    An array with masked elements is zero there, and has a bool tensor of them under `path + ":mask"`. What a
    tensor cannot hold, such as strings, is given as lists. Steps that wrote none of the selections are left
    out.

    It subscribes when it is constructed. With a DataLoader's workers and several ranks, each step goes to
    exactly one of them. A new iteration goes on where the last one stopped, or starts again if that one
    reached the end of the stream.

    Args:
        selections: as for `volstream.follow`.
        transform: applied to each sample.
        max_steps, timeout, idle_timeout: end one iteration, as for `File.steps`. `max_steps` is per rank.
        rank, world_size: by default those of torch.distributed, or RANK and WORLD_SIZE.
        include_step: whether a sample has its step's number under "step".
        from_step: where to start. By default where `follow` does; but ranks, which cannot agree on a later
            step, start at step 0.
        options: the other arguments of `volstream.follow`, such as `tail` and `backpressure`.
    """

    def __init__(
        self,
        path: PathLike,
        selections: Selections = None,
        *,
        transform: Callable[[Sample], Any] | None = None,
        max_steps: int | None = None,
        timeout: float | None = None,
        idle_timeout: float | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        include_step: bool = False,
        from_step: int | None = None,
        **options: Any,
    ) -> None:
        if options.get("group") is not None:
            raise ValueError(
                "a StreamDataset divides steps among its workers and ranks, so it cannot join a group"
            )
        name = os.fsdecode(path)
        self.path = name if "://" in name else os.path.abspath(name)
        self.transform = transform
        self._selections = selections
        self._options = options
        self._include_step = include_step
        self._max_steps = None if max_steps is None else _arguments.count("max_steps", max_steps)
        self._timeout = _arguments.duration("timeout", timeout)
        self._idle_timeout = _arguments.duration("idle_timeout", idle_timeout)
        self._rank, self._ranks = _rank_and_size(rank, world_size)
        self._owner = os.getpid()
        self._file: File | None = self._follow(
            0 if from_step is None and self._ranks > 1 else from_step, 0, 1
        )
        self._first_step = self._file.position
        self._progress = _Progress()
        self._epoch = 0
        self._iterating_here = False
        self._holds_for_workers = False
        self._watcher: threading.Thread | None = None
        _constructed_here.add(self)

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        if worker is not None:
            self._epoch += 1
            return self._iterate_in_worker(self._epoch, worker.id, worker.num_workers)
        with _watching:
            self._iterating_here = True
        old = self._file if self._owner == os.getpid() else None
        if old is None or old.closed or old.end_of_stream:
            file = self._follow(self._first_step, 0, 1)
        else:
            file = self._follow(old.position, 0, 1) if self._holds_for_workers else old
        self._file, self._owner, self._holds_for_workers = file, os.getpid(), False
        return self._samples(file, self._max_steps)

    def close(self) -> None:
        """Leaves the stream."""
        with _watching:
            if self._file is not None:
                self._file.close()

    def __getstate__(self) -> dict[str, Any]:
        self._hand_over()
        return self.__dict__ | {"_file": None, "_watcher": None}

    def _follow(self, from_step: int | None, lane: int, lanes: int, **overrides: Any) -> File:
        shard = (self._rank + self._ranks * lane, self._ranks * lanes)
        options = self._options | overrides
        return follow(self.path, self._selections, from_step=from_step, shard=shard, **options)

    def _starts(self, epoch: int, lanes: int) -> list[int]:
        places = self._progress.before(epoch)
        if not places or min(places, key=lambda place: place.position).ended:
            return [self._first_step] * lanes
        starts = [max(place.position, self._first_step) for place in places]
        return starts if len(starts) == lanes else [min(starts)] * lanes

    def _iterate_in_worker(self, epoch: int, worker: int, workers: int) -> Iterator[Any]:
        starts = self._starts(epoch, workers)
        # Workers take turns from the oldest step on, so that a DataLoader keeps the steps in order.
        lane = (min(starts) // self._ranks + worker) % workers
        share = None if self._max_steps is None else (self._max_steps + workers - 1 - worker) // workers
        no_wait = {} if self._options.get("reopen") else {"timeout_ms": 0}  # the stream has appeared already
        try:
            file = self._follow(starts[lane], lane, workers, **no_wait)
        except TimedOut:
            raise Error(
                f"{self.path!r} has ended and left no file, so a worker cannot get its steps. Keep the "
                'file, use num_workers=0, or make the writer wait with "block" and backpressure=True'
            ) from None
        with file:
            self._progress.record(lane, _Place(epoch, workers, file.position, False))
            for sample in self._samples(file, share):
                self._progress.record(lane, _Place(epoch, workers, file.position, False))
                yield sample
            self._progress.record(lane, _Place(epoch, workers, file.position, file.end_of_stream))

    def _samples(self, file: File, max_steps: int | None) -> Iterator[Any]:
        for step in file.steps(max_steps, self._timeout, self._idle_timeout):
            if step.missed and not self._options.get("latest"):
                warnings.warn(
                    f"{step.missed} steps of {self.path!r} were missed", RuntimeWarning, stacklevel=2
                )
            if len(step) > 0:
                sample = _to_sample(step) | ({"step": step.phys} if self._include_step else {})
                yield sample if self.transform is None else self.transform(sample)

    def _hand_over(self) -> None:
        """Workers may be starting. They get no work before all have started, so all see the same epoch."""
        self._epoch = self._progress.last_epoch()
        if self._watcher is None and self._file is not None and self._owner == os.getpid():
            self._watcher = threading.Thread(target=_watch, args=(weakref.ref(self),), daemon=True)
            self._watcher.start()

    def _trail_workers(self) -> bool:
        """Keeps a subscription at the slowest worker's step, so that none is lost between epochs.

        Returns whether there is reason to call it again.
        """
        file = self._file
        if self._iterating_here or file is None or file.closed:
            return False
        places = self._progress.before(self._progress.last_epoch() + 1)
        if not places or not all(place.epoch for place in places):
            return True
        position = min(place.position for place in places)
        if file.state != "live":
            file.close()
        elif not self._holds_for_workers:
            # It lags behind the workers, so the writer must not wait for it.
            with file, contextlib.suppress(TimedOut):
                self._file = self._follow(position, 0, 1, backpressure=False, timeout_ms=0)
                self._holds_for_workers = True
        elif position > file.position:
            file.subscribe([], from_step=position)
        return True


def _watch(reference: "weakref.ref[StreamDataset]") -> None:
    while True:
        with _watching:
            if (dataset := reference()) is None or not dataset._trail_workers():
                return
            del dataset
        time.sleep(_WATCH_SECONDS)


def _before_fork() -> None:
    _watching.acquire()
    for dataset in _constructed_here:
        if dataset._owner == os.getpid():
            dataset._epoch = dataset._progress.last_epoch()


def _after_fork() -> None:
    _watching.release()
    for dataset in _constructed_here:
        dataset._hand_over()


# Held across a fork, so that no child starts with HDF5's lock taken by a watcher.
_watching = threading.Lock()
_constructed_here: "weakref.WeakSet[StreamDataset]" = weakref.WeakSet()
os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_watching.release)


def _rank_and_size(rank: int | None, size: int | None) -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        found = torch.distributed.get_rank(), torch.distributed.get_world_size()
    else:
        found = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    return found[0] if rank is None else rank, found[1] if size is None else size


def _to_sample(step: Step) -> Sample:
    sample: Sample = {}
    for path, array in step.items():
        if isinstance(array, np.ma.MaskedArray):
            sample[f"{path}:mask"] = _to_tensor(np.ma.getmaskarray(array))
            sample[path] = _to_tensor(array.filled(0) if array.dtype.kind in "biufc" else array.data)
        else:
            sample[path] = _to_tensor(array)
    return sample


def _to_tensor(array: Array) -> Any:
    if array.dtype.names is not None:
        return {name: _to_tensor(array[name]) for name in array.dtype.names}
    if array.dtype.kind not in "biufc":
        return array.tolist()
    dtype = {"g": np.dtype("f8"), "G": np.dtype("c16")}.get(array.dtype.char, array.dtype)  # none is wider
    return torch.from_numpy(array.astype(dtype.newbyteorder("="), order="C"))
