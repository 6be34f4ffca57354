"""A stream as a PyTorch dataset."""

import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from volstream import _arguments
from volstream._arguments import PathLike
from volstream._reader import File, follow
from volstream._selections import Selections
from volstream._step import Array, Step

Sample = dict[str, Any]

_MAX_WORKERS = 1024
_UNJOINED = -1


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
        max_steps, timeout, idle_timeout: end one iteration, as for `File.steps`. `max_steps` is for each rank.
        rank, world_size: by default those of torch.distributed, or RANK and WORLD_SIZE.
        include_step: whether a sample has its step's number under "step".
        from_step: where to start. By default where `follow` does; but ranks, which cannot agree on a later step,
            start at step 0.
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
        self.path = os.path.abspath(os.fsdecode(path))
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
        # Where each worker is to go on, and last how many workers there are.
        self._positions = torch.full((_MAX_WORKERS + 1,), _UNJOINED).share_memory_()  # type: ignore[no-untyped-call]
        self._iterating_here = False
        self._watcher: threading.Thread | None = None
        _constructed_here.add(self)

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        if worker is not None:
            return self._iterate_in_worker(worker.id, worker.num_workers)
        self._iterating_here = True
        if self._file is None or self._file.closed or self._file.end_of_stream or self._owner != os.getpid():
            self._file, self._owner = self._follow(self._first_step, 0, 1), os.getpid()
        return self._samples(self._file, self._max_steps)

    def close(self) -> None:
        """Leaves the stream."""
        if self._file is not None:
            self._file.close()

    def __getstate__(self) -> dict[str, Any]:
        self._hand_over()
        return self.__dict__ | {"_file": None, "_watcher": None}

    def _follow(self, from_step: int | None, worker: int, workers: int) -> File:
        shard = (self._rank + self._ranks * worker, self._ranks * workers)
        return follow(self.path, self._selections, from_step=from_step, shard=shard, **self._options)

    def _iterate_in_worker(self, worker: int, workers: int) -> Iterator[Any]:
        # Workers take turns from the first step on, so that a DataLoader keeps the steps in order.
        turn = (self._first_step // self._ranks + worker) % workers
        share = None if self._max_steps is None else (self._max_steps + workers - 1 - worker) // workers
        with self._follow(max(self._first_step, int(self._positions[worker])), turn, workers) as file:
            self._positions[worker] = file.position
            self._positions[-1] = workers
            for sample in self._samples(file, share):
                self._positions[worker] = file.position
                yield sample
            self._positions[worker] = self._first_step if file.end_of_stream else file.position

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
        """Workers may be starting. This subscription keeps their steps for them until all have their own."""
        if self._watcher is None and self._file is not None and self._owner == os.getpid():
            self._watcher = threading.Thread(
                target=_close_when_replaced, args=(weakref.ref(self),), daemon=True
            )
            self._watcher.start()


def _close_when_replaced(reference: "weakref.ref[StreamDataset]") -> None:
    pause = threading.Event()
    while (dataset := reference()) is not None and not dataset._iterating_here:
        positions = dataset._positions.numpy()
        if positions[-1] > 0 and (positions[: positions[-1]] != _UNJOINED).all():
            dataset.close()
            return
        del dataset
        pause.wait(0.02)


def _after_fork() -> None:
    for dataset in _constructed_here:
        dataset._hand_over()


_constructed_here: "weakref.WeakSet[StreamDataset]" = weakref.WeakSet()
os.register_at_fork(after_in_parent=_after_fork)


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
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
