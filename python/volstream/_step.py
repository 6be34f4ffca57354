"""What a subscriber is given."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# What a delivery could not apply exactly.
DELIVERY_SELECTION_SPAN = 1
DELIVERY_PREDICATE_UNEVALUATED = 2
DELIVERY_PREDICATE_SPAN = 4
DELIVERY_TYPE_NATIVE = 8


class Var(NamedTuple):
    """A dataset, or an attribute with the path "/object@name". One with no dataspace has the shape None."""

    path: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...] | None
    is_attr: bool


class Push(NamedTuple):
    """Elements of step `phys` that are contiguous in the dataset's flat order, from the index `start` on."""

    phys: int
    path: str
    start: int
    data: Array
    delivery: int


class Step(Mapping[str, Array]):
    """One whole step: a mapping of each path that it wrote to an array.

    Arrays are read-only views that stay valid for as long as they are referred to. An array is a MaskedArray
    if the step did not write all of it, or a predicate left some out.

    Attributes:
        phys: the step's number.
        wall_time_ns: when the writer began it, since the epoch.
        missed: how many steps just before it could not be delivered.
        logical: the writer's own ids for it.
        arrays: the mapping, as a dict.
    """

    __slots__ = ("_delivery", "_first_row", "arrays", "logical", "missed", "phys", "wall_time_ns")

    def __init__(
        self,
        phys: int,
        wall_time_ns: int,
        missed: int,
        logical: tuple[int, ...],
        arrays: dict[str, Array],
        first_row: dict[str, int],
        delivery: dict[str, int],
    ) -> None:
        self.phys = phys
        self.wall_time_ns = wall_time_ns
        self.missed = missed
        self.logical = logical
        self.arrays = arrays
        self._first_row = first_row
        self._delivery = delivery

    @property
    def first_row(self) -> dict[str, int]:
        """For each path, the row of the dataset at which its array starts."""
        return self._with_zeros(self._first_row)

    @property
    def delivery(self) -> dict[str, int]:
        """For each path, the DELIVERY_* flags of what could not be applied exactly."""
        return self._with_zeros(self._delivery)

    def _with_zeros(self, values: dict[str, int]) -> dict[str, int]:
        if len(values) != len(self.arrays):
            values.update({path: 0 for path in self.arrays if path not in values})
        return values

    def __getitem__(self, path: str) -> Array:
        try:
            return self.arrays[path]
        except KeyError:
            if f"/{path}" in self.arrays:
                return self.arrays[f"/{path}"]
            raise KeyError(f"step {self.phys} wrote nothing that is subscribed to in {path!r}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def __bool__(self) -> bool:
        """Always true, so that `while step := file.next_step()` does not stop at an empty step."""
        return True

    def __repr__(self) -> str:
        arrays = ", ".join(f"{path}: {array.dtype}{list(array.shape)}" for path, array in self.arrays.items())
        return f"<Step {self.phys} {{{arrays}}}>"


def make_masked(data: Array, mask: Array) -> Array:
    """An HDF5 array type gives `data` more axes than `mask` has."""
    if mask.ndim < data.ndim:
        mask = np.broadcast_to(mask.reshape(mask.shape + (1,) * (data.ndim - mask.ndim)), data.shape)
    if data.dtype.names is not None:
        fields = np.ma.make_mask_descr(data.dtype)
        mask = np.repeat(mask[..., None], fields.itemsize, axis=-1).view(fields)[..., 0]
    return np.ma.MaskedArray(data, mask, copy=False, shrink=False)
