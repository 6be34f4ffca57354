"""Atomic steps for HDF5: write them, follow them live as NumPy arrays, and open any of them again."""

from volstream._core import version as __version__
from volstream._errors import CrashWarning, Error, ExistsError, FileError, ForkError, MissingError, TimedOut
from volstream._h5py import logical_steps, snapshot
from volstream._reader import File, follow, open
from volstream._step import (
    DELIVERY_PREDICATE_SPAN,
    DELIVERY_PREDICATE_UNEVALUATED,
    DELIVERY_SELECTION_SPAN,
    DELIVERY_TYPE_NATIVE,
    Push,
    Step,
    Var,
)
from volstream._writer import Writer, create

__all__ = [
    "DELIVERY_PREDICATE_SPAN",
    "DELIVERY_PREDICATE_UNEVALUATED",
    "DELIVERY_SELECTION_SPAN",
    "DELIVERY_TYPE_NATIVE",
    "CrashWarning",
    "Error",
    "ExistsError",
    "File",
    "FileError",
    "ForkError",
    "MissingError",
    "Push",
    "Step",
    "TimedOut",
    "Var",
    "Writer",
    "__version__",
    "create",
    "follow",
    "logical_steps",
    "open",
    "snapshot",
]
