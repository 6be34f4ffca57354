"""What a step holds and how it is checked, by the rule in src/workload.hpp."""

import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from workloads import Workload

Array = NDArray[np.float32]

_STAMP_STRIDE = 1024  # elements
_pack_stamp = struct.Struct("f").pack


def variable_names(workload: Workload) -> list[str]:
    return [f"/v{variable}" for variable in range(workload.variables)]


def variable_shape(workload: Workload) -> tuple[int, ...]:
    return () if workload.variable_bytes == 4 else (workload.variable_bytes // 4,)


class Source:
    """Makes steps cheaply. Every element differs from the step before."""

    def __init__(self, workload: Workload) -> None:
        size = (workload.variables, workload.variable_bytes // 4)
        bits = np.random.default_rng(0).integers(0x3F800000, 0x40000000, size, dtype=np.uint32)
        buffers = [bits.view(np.float32), (bits ^ np.uint32(0x80FFFFFF)).view(np.float32)]
        self._arrays = [[row.reshape(variable_shape(workload)) for row in buffer] for buffer in buffers]
        self._stamps = [[row[::_STAMP_STRIDE] for row in buffer] for buffer in buffers]

    def make(self, step: int) -> Sequence[Array]:
        """An array for each variable, valid until the next call."""
        stamps = self._stamps[step % 2]
        for serial, view in enumerate(stamps, step * len(stamps)):
            view.fill((serial & 0xFFFFFF) + 1)
        return self._arrays[step % 2]


def consume(workload: Workload, step: int, arrays: Sequence[Array]) -> float:
    """Returns the sum of every element. Raises unless `arrays` has the sizes and the stamps of `step`."""
    if len(arrays) != workload.variables:
        raise RuntimeError(f"step {step} has {len(arrays)} variables, not {workload.variables}")
    total = 0.0
    for serial, array in enumerate(arrays, step * workload.variables):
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
