"""What a step holds and how it is checked, by the rule in src/workload.hpp."""

import itertools
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from workloads import Workload

Array = NDArray[Any]

DTYPES: dict[str, np.dtype[Any]] = {
    "float": np.dtype("f4"),
    "pixel": np.dtype("u2"),
    "record": np.dtype([("energy", "f4"), ("channel", "i4"), ("time", "f8"), ("name", "S16")]),
}

_STAMP_STRIDE = 1024  # elements
_pack_stamp = struct.Struct("f").pack


def variable_names(workload: Workload, step: int = 0) -> list[str]:
    group = f"/step{step}" if workload.form == "groups" and not workload.appended else ""
    return [f"{group}/v{variable}" for variable in range(workload.variables)]


def variable_shape(workload: Workload) -> tuple[int, ...]:
    return workload.dims or (() if workload.variable_bytes == 4 else (workload.variable_bytes // 4,))


class Source:
    """Makes steps cheaply, as a program holds them. Every element differs from the step before."""

    def __init__(self, workload: Workload) -> None:
        size = (workload.variables, workload.variable_bytes // 4)
        draws = np.random.default_rng(0).integers(0, 1 << 23, size, dtype=np.uint32)
        pixels = workload.element == "pixel"
        bits = draws & (draws >> 3) & 0x30003 if pixels else draws | 0x3F800000
        buffers = [bits, bits ^ np.uint32(0x10001 if pixels else 0x80FFFFFF)]
        dtype, shape = DTYPES[workload.element], variable_shape(workload)
        self._arrays = [[row.view(dtype).reshape(shape) for row in buffer] for buffer in buffers]
        self._stamps = [[row.view(np.float32)[::_STAMP_STRIDE] for row in buffer] for buffer in buffers]
        if workload.made_ahead:
            self._arrays = [[_as_held(workload.form, self.make(step)[0])] for step in range(2)]
            self._stamps = [[], []]

    def make(self, step: int) -> Sequence[Array]:
        """An array for each variable, valid until the next call."""
        stamps = self._stamps[step % 2]
        for serial, view in enumerate(stamps, step * len(stamps)):
            view.fill((serial & 0xFFFFFF) + 1)
        return self._arrays[step % 2]


def _as_held(form: str, values: Array) -> Array:
    if form == "precompressed":
        return np.frombuffer(zlib.compress(values.data, 1), np.uint8)
    if form == "strings":
        return np.array([f"{int(value)} counts at {value} V" for value in values], object)
    return values.astype(np.float64) if form == "converted" else np.repeat(values, 2, -1)[..., ::2]


def _as_floats(array: Array) -> Array:
    if array.dtype == object:
        return np.array([int(text.split()[0]) for text in array.flat], np.float32)
    return np.asarray(array).ravel().view(np.float32)


def check_last_step(workload: Workload, path: Path, step: int) -> None:
    """Reads a closed file with stock HDF5."""
    import h5py

    index = () if not workload.appended else (..., step) if workload.form == "columns" else step
    stride = 1 + workload.variables // 100
    with h5py.File(path) as file:
        arrays = [np.asarray(file[name][index]) for name in variable_names(workload, step)[::stride]]
    consume(workload, step, arrays, stride)


def consume(workload: Workload, step: int, arrays: Sequence[Array], stride: int = 1) -> float:
    """Returns the sum of every element. Raises unless `arrays` has the sizes and the stamps of `step`."""
    if len(arrays) != len(range(0, workload.variables, stride)):
        raise RuntimeError(f"step {step} has {len(arrays)} variables, not {workload.variables}")
    total = 0.0
    if workload.form != "plain" or workload.element != "float":
        arrays = [_as_floats(array) for array in arrays]
        step = step % 2 if workload.made_ahead else step
    for serial, array in zip(itertools.count(step * workload.variables, stride), arrays):
        stamp = (serial & 0xFFFFFF) + 1
        if array.nbytes != workload.variable_bytes:
            raise RuntimeError(f"step {step} has {array.nbytes} bytes, not {workload.variable_bytes}")
        if array.size == 1:
            value = array.item()
            stamped = value == stamp
        else:
            flat = array.ravel()
            stamps = flat[::_STAMP_STRIDE]
            stamped = stamps.tobytes() == _pack_stamp(stamp) * len(stamps)
            value = float(np.einsum("i->", flat))  # vectorised, unlike the pairwise sum of ndarray.sum
        if not stamped:
            raise RuntimeError(f"step {step}: a stamp is not {stamp} (the first is {array.flat[0]})")
        total += value
    return total
