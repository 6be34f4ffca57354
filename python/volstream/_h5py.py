"""Files as h5py objects. h5py is imported only when one is asked for."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from volstream import _arguments, _core
from volstream._arguments import PathLike
from volstream._errors import Error

if TYPE_CHECKING:
    import h5py


def adopt(open_file: Callable[[], int]) -> "h5py.File":
    """Gives h5py the file id that `open_file` returns. An id means nothing to another copy of libhdf5."""
    try:
        import h5py
    except ImportError as error:
        raise Error("this needs h5py; install it from conda-forge") from error
    ours, theirs = _core.hdf5_library_of(None), _core.hdf5_library_of(h5py.defs.__file__)
    if ours != theirs:
        raise Error(
            f"h5py uses a different libhdf5 ({theirs}) from volstream ({ours}), as its PyPI wheels do. "
            "Install h5py from conda-forge, or build it against volstream's: "
            "HDF5_DIR=... pip install --force-reinstall --no-binary h5py h5py"
        )
    return h5py.File(h5py.h5f.FileID(open_file()))


def snapshot(path: PathLike, step: int | None = None, *, logical: int | None = None) -> "h5py.File":
    """Opens a stream read-only in h5py, as it was at one step: by default, at its newest commit.

    `logical` picks the last step with that id instead. A step that is not there raises KeyError.
    """
    if step is not None and logical is not None:
        raise ValueError(f"give either step ({step}) or logical ({logical})")
    number = None if step is None else _arguments.count("step", step, 2**64 - 2)
    logical_id = None if logical is None else _arguments.count("logical", logical)
    return adopt(lambda: _core.open_step(_arguments.file_name(path), number, logical_id))


def logical_steps(path: PathLike) -> list[int]:
    """The logical ids of a stream's steps, ascending and each once."""
    return _core.logical_steps(_arguments.file_name(path))
