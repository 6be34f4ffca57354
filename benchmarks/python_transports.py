"""The transports that have a Python API, each as a writer and a reader.

Each imports its own library, so that the others need not be installed. Settings and the files by which the
two ends meet are those of the C++ transports, so the languages can be mixed.
"""

import ctypes
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from python_payload import Array, variable_names, variable_shape
from workloads import Workload

Write = Callable[[Sequence[Array]], None]  # publishes the next step
Read = Callable[[], Sequence[Array]]  # waits for the next step, which is valid until the next call


@dataclass(frozen=True)
class Meeting:
    """What the writer and the readers of one run agree on."""

    workload: Workload
    folder: Path
    readers: int
    settings: dict[str, str]
    timeout_ms: int


def await_file(path: Path) -> None:
    while not path.exists():
        time.sleep(0.001)


@contextmanager
def stream_writer(store: Literal["file", "none"], meeting: Meeting) -> Iterator[Write]:
    import volstream

    names = variable_names(meeting.workload)
    with volstream.create(str(meeting.folder / "run.h5"), store=store, spill_dir=str(meeting.folder)) as out:
        if "queue_limit" in meeting.settings:
            out.set_queue_policy("block", int(meeting.settings["queue_limit"]))
        (meeting.folder / "created").touch()
        out.wait_subscribers(meeting.readers, timeout_ms=meeting.timeout_ms)
        put = out.append if meeting.workload.appended else out.write

        def write(arrays: Sequence[Array]) -> None:
            with out.step():
                for name, array in zip(names, arrays, strict=True):
                    put(name, array)

        yield write


@contextmanager
def stream_reader(meeting: Meeting) -> Iterator[Read]:
    import volstream

    names = variable_names(meeting.workload)
    await_file(meeting.folder / "created")
    backpressure = "queue_limit" in meeting.settings
    with volstream.follow(str(meeting.folder / "run.h5"), tail=True, backpressure=backpressure) as stream:
        steps = iter(stream)

        def read() -> Sequence[Array]:
            step = next(steps)
            return [step[name] for name in names]

        yield read


def _keep_freed_memory() -> None:
    """See src/allocator.hpp."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(m_mmap_max, 0)
    libc.mallopt(m_trim_threshold, 2**31 - 1)


@contextmanager
def _sst_engine(meeting: Meeting, mode: Any) -> Iterator[tuple[Any, Any]]:
    """Uses the bindings directly, since adios2.Stream adds Python code to every call."""
    from adios2 import bindings

    _keep_freed_memory()
    adios = bindings.ADIOS()
    io = adios.DeclareIO("bench")
    io.SetEngine("SST")
    parameters = {"StatsLevel": "0", "NetworkInterface": "lo", "RendezvousReaderCount": str(meeting.readers)}
    io.SetParameters(parameters | {key: value for key, value in meeting.settings.items() if key != "lock"})
    engine = io.Open(str(meeting.folder / "run.bp"), mode)
    yield io, engine
    engine.Close()


@contextmanager
def sst_writer(meeting: Meeting) -> Iterator[Write]:
    from adios2 import bindings

    shape = list(variable_shape(meeting.workload))
    deferred = bindings.Mode.Deferred
    lock = "lock" in meeting.settings
    with _sst_engine(meeting, bindings.Mode.Write) as (io, engine):
        example = np.empty(shape, np.float32)
        variables = [
            io.DefineVariable(name, example, shape, [0] * len(shape), shape, True)
            for name in variable_names(meeting.workload)
        ]

        def write(arrays: Sequence[Array]) -> None:
            nonlocal lock
            engine.BeginStep()
            for variable, array in zip(variables, arrays, strict=True):
                engine.Put(variable, array, deferred)
            if lock:
                engine.LockWriterDefinitions()
                lock = False
            engine.EndStep()

        yield write


@contextmanager
def sst_reader(meeting: Meeting) -> Iterator[Read]:
    from adios2 import bindings

    names = variable_names(meeting.workload)
    arrays = [np.ones(meeting.workload.variable_bytes // 4, np.float32) for _ in names]
    deferred, ok = bindings.Mode.Deferred, bindings.StepStatus.OK
    lock = "lock" in meeting.settings
    await_file(meeting.folder / "run.bp.sst")
    with _sst_engine(meeting, bindings.Mode.Read) as (io, engine):

        def read() -> Sequence[Array]:
            nonlocal lock
            if engine.BeginStep() != ok:
                raise RuntimeError("ADIOS2 has no next step")
            for name, array in zip(names, arrays, strict=True):
                engine.Get(io.InquireVariable(name), array, deferred)
            if lock:
                engine.LockReaderSelections()
                lock = False
            engine.EndStep()
            return arrays

        yield read


def _swmr_layout(workload: Workload) -> tuple[tuple[int, int], dict[str, int]]:
    """The chunk's shape and the chunk cache's settings, as in src/hdf5_datasets.cpp."""
    rows = max(1, 4096 // workload.variable_bytes)
    cache = {"rdcc_nslots": 1, "rdcc_nbytes": 4096 if rows > 1 else 0}
    return (rows, workload.variable_bytes // 4), cache


@contextmanager
def swmr_writer(meeting: Meeting) -> Iterator[Write]:
    """Uses h5py's low-level calls, which are several times faster than slicing."""
    import h5py

    _keep_freed_memory()
    chunk, cache = _swmr_layout(meeting.workload)
    width = chunk[1]
    with h5py.File(meeting.folder / "run.h5", "w", libver="latest", **cache) as file:
        datasets = [
            file.create_dataset(
                name, (0, width), "f4", maxshape=(None, width), chunks=chunk, fill_time="never"
            ).id
            for name in variable_names(meeting.workload)
        ]
        file.swmr_mode = True
        (meeting.folder / "swmr").touch()
        memory_space = h5py.h5s.create_simple((1, width))
        file_space = memory_space.copy()
        rows = 0

        def write(arrays: Sequence[Array]) -> None:
            nonlocal rows
            rows += 1
            file_space.set_extent_simple((rows, width))
            file_space.select_hyperslab((rows - 1, 0), (1, width))
            for dataset, array in zip(datasets, arrays, strict=True):
                dataset.set_extent((rows, width))
                dataset.write(memory_space, file_space, array, h5py.h5t.NATIVE_FLOAT)
            file.flush()

        yield write


@contextmanager
def swmr_reader(meeting: Meeting) -> Iterator[Read]:
    import h5py

    _keep_freed_memory()
    (_, width), cache = _swmr_layout(meeting.workload)
    await_file(meeting.folder / "swmr")
    with h5py.File(meeting.folder / "run.h5", "r", swmr=True, **cache) as file:
        datasets = [file[name].id for name in variable_names(meeting.workload)]
        arrays = [np.ones(width, np.float32) for _ in datasets]
        spaces = [dataset.get_space() for dataset in datasets]
        known_rows = [0] * len(datasets)
        memory_space = h5py.h5s.create_simple((1, width))
        row = 0

        def read() -> Sequence[Array]:
            nonlocal row
            for i, dataset in enumerate(datasets):
                while known_rows[i] <= row:
                    dataset.refresh()
                    spaces[i] = dataset.get_space()
                    known_rows[i] = spaces[i].shape[0]
                spaces[i].select_hyperslab((row, 0), (1, width))
                dataset.read(memory_space, spaces[i], arrays[i], h5py.h5t.NATIVE_FLOAT)
            row += 1
            return arrays

        yield read


WRITERS: dict[str, Callable[[Meeting], AbstractContextManager[Write]]] = {
    "stream": partial(stream_writer, "none"),
    "file": partial(stream_writer, "file"),
    "sst": sst_writer,
    "swmr": swmr_writer,
}
READERS: dict[str, Callable[[Meeting], AbstractContextManager[Read]]] = {
    "stream": stream_reader,
    "file": stream_reader,
    "sst": sst_reader,
    "swmr": swmr_reader,
}
