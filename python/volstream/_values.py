"""Makes what a writer is given into an array that its dataset can hold, or says why it cannot."""

import warnings
from typing import Any

import numpy as np

from volstream._step import Array


def coerce(path: str, value: Any, stored: np.dtype[Any] | None, may_replace: bool) -> Array | None:
    """A contiguous array of the dtype `stored`, if that is given.

    Floats are rounded to the stored precision. Any other change of value raises, or with `may_replace`
    returns None.
    """
    if stored is None:
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise ValueError(
                f"the value for {path!r} has masked elements, which HDF5 cannot store; fill them"
            )
        try:
            array = np.asarray(value, order="C")
        except ValueError as error:
            raise ValueError(f"the value for {path!r} is not an array: {error}") from None
        return array.astype(_storable(array.dtype), order="C", copy=False)
    converted = _converted(value, stored)
    if converted is None and not may_replace:
        raise ValueError(f"{path!r} is {stored}, which cannot hold this value of {value.dtype}")
    return converted


def _storable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Text becomes Python strings, which are stored as UTF-8 of any length."""
    if dtype.kind in "UT":
        return np.dtype(object)
    if dtype.subdtype is not None:
        return np.dtype((_storable(dtype.base), dtype.shape))
    fields = [(name, _storable(dtype[name])) for name in dtype.names or ()]
    return np.dtype(fields) if any(field != dtype[name] for name, field in fields) else dtype


def _converted(array: Array, stored: np.dtype[Any]) -> Array | None:
    numbers = array.dtype.kind in "biufc" and stored.kind in "biufc"
    if not numbers and (array.dtype.kind != stored.kind or array.dtype.names != stored.names):
        return None
    if stored.names is not None:
        record = np.zeros(array.shape, stored)
        for name in stored.names:
            same_shape = array.dtype[name].shape == stored[name].shape
            field = _converted(array[name], stored[name].base) if same_shape else None
            if field is None:
                return None
            record[name] = field
        return record
    if stored.kind in "fc" and array.dtype.kind in ("f", stored.kind):
        try:
            with np.errstate(all="ignore", over="raise"):
                return array.astype(stored, order="C")
        except FloatingPointError:
            return None
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        converted = array.astype(stored, order="C")
        kept = np.array_equal(converted, array) and np.array_equal(converted.astype(array.dtype), array)
    return converted if kept else None
