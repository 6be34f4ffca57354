"""The transports that have a Python API, each as a writer and a reader.

Each imports its own library, so that the others need not be installed. Settings and the files by which the
two ends meet are those of the C++ transports, so the languages can be mixed.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from python_payload import DTYPES, Array, variable_names, variable_shape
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


def _h5py_steps(file: Any, workload: Workload) -> Write:
    """Writes as h5py's manual teaches."""
    import h5py

    steps = itertools.count()
    shape, form = variable_shape(workload), workload.form
    dtype = h5py.string_dtype() if form == "strings" else DTYPES[workload.element]
    axis = len(shape) if form == "columns" else 0
    options: dict[str, Any] = {"shape": shape}
    if workload.appended:
        options = {
            "shape": (*shape[:axis], 0, *shape[axis:]),
            "maxshape": (*shape[:axis], None, *shape[axis:]),
            "chunks": workload.chunk or (max(1, 4096 // workload.variable_bytes), *shape),
            "fillvalue": -1 if form == "fill" else None,
            "compression": 1 if form in ("deflate", "precompressed") else None,
        }
    names = [] if form == "groups" else variable_names(workload)
    datasets = [file.create_dataset(name, dtype=dtype, **options) for name in names]

    def make_group(arrays: Sequence[Array]) -> None:
        for name, array in zip(variable_names(workload, next(steps)), arrays, strict=True):
            file[name] = array

    def write(arrays: Sequence[Array]) -> None:
        step = next(steps)
        for dataset, array in zip(datasets, arrays, strict=True):
            if workload.appended:
                dataset.resize(step + 1, axis)
            if form == "precompressed":
                dataset.id.write_direct_chunk((step, *[0] * len(shape)), array)
            else:
                dataset[... if not workload.appended else (..., step) if axis else step] = array

    return make_group if form == "groups" else write


@contextmanager
def h5py_writer(meeting: Meeting) -> Iterator[Write]:
    """An ordinary program with HDF5's default settings, which flushes after every step."""
    import h5py

    with h5py.File(meeting.folder / "run.h5", "w") as file:
        fill = _h5py_steps(file, meeting.workload)
        file.flush()

        def write(arrays: Sequence[Array]) -> None:
            fill(arrays)
            file.flush()

        yield write


def _package_steps(out: Any, workload: Workload) -> Write:
    """For the shapes. What the package has no call for goes through Writer.h5."""
    if workload.form in ("fill", "columns", "precompressed"):
        return _h5py_steps(out.h5, workload)
    steps = itertools.count()
    names = variable_names(workload)
    deflate = {"compression": 1, "compression_opts": (1,)} if workload.form == "deflate" else None
    put = partial(
        out.append if workload.appended else out.write, chunks=workload.chunk or None, compression=deflate
    )
    if workload.form == "converted":
        out.extend(names[0], np.empty((0, *workload.dims), np.float32))

    def write(arrays: Sequence[Array]) -> None:
        paths = variable_names(workload, next(steps)) if workload.form == "groups" else names
        for path, array in zip(paths, arrays, strict=True):
            put(path, array)

    return write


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

        fill = _package_steps(out, meeting.workload)

        def write_shape(arrays: Sequence[Array]) -> None:
            with out.step():
                fill(arrays)

        yield write_shape if meeting.workload.dims else write


@contextmanager
def stream_reader(meeting: Meeting) -> Iterator[Read]:
    import volstream

    names = variable_names(meeting.workload)
    await_file(meeting.folder / "created")
    backpressure = "queue_limit" in meeting.settings
    wanted = {"/*": np.s_[..., -1] if meeting.workload.form == "columns" else None}
    path = meeting.folder / "run.h5"
    with volstream.follow(path, wanted, tail=True, backpressure=backpressure) as stream:
        steps = iter(stream)

        def read() -> Sequence[Array]:
            step = next(steps)
            return [step[name] for name in names]

        def read_shape() -> Sequence[Array]:
            return list(next(steps).arrays.values())

        yield read_shape if meeting.workload.dims else read


@contextmanager
def _sst_engine(meeting: Meeting, mode: Any) -> Iterator[tuple[Any, Any]]:
    """Uses the bindings directly, since adios2.Stream adds Python code to every call."""
    from adios2 import bindings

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

    workload = replace(meeting.workload, appended=True)
    shape = workload.dims or (workload.variable_bytes // 4,)
    axis = len(shape) if workload.form == "columns" else 0
    count = (*shape[:axis], 1, *shape[axis:])
    start = [0] * len(count)
    _, cache = _swmr_layout(workload)
    if workload.form == "columns":
        cache = {}
    await_file(meeting.folder / "swmr")
    with h5py.File(meeting.folder / "run.h5", "r", swmr=True, **cache) as file:
        datasets = [file[name].id for name in variable_names(workload)]
        arrays = [np.ones(shape, DTYPES[workload.element]) for _ in datasets]
        memory_type = h5py.h5t.py_create(arrays[0].dtype)
        spaces = [dataset.get_space() for dataset in datasets]
        known_rows = [0] * len(datasets)
        memory_space = h5py.h5s.create_simple(count)
        row = 0

        def read() -> Sequence[Array]:
            nonlocal row
            start[axis] = row
            for i, dataset in enumerate(datasets):
                while known_rows[i] <= row:
                    dataset.refresh()
                    spaces[i] = dataset.get_space()
                    known_rows[i] = spaces[i].shape[axis]
                spaces[i].select_hyperslab(tuple(start), count)
                dataset.read(memory_space, spaces[i], arrays[i], memory_type)
            row += 1
            return arrays

        yield read


WRITERS: dict[str, Callable[[Meeting], AbstractContextManager[Write]]] = {
    "stream": partial(stream_writer, "none"),
    "file": partial(stream_writer, "file"),
    "h5py": h5py_writer,
    "sst": sst_writer,
    "swmr": swmr_writer,
}
READERS: dict[str, Callable[[Meeting], AbstractContextManager[Read]]] = {
    "stream": stream_reader,
    "file": stream_reader,
    "sst": sst_reader,
    "swmr": swmr_reader,
}
