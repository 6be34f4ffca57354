"""The package's exceptions. A bad argument is a plain ValueError, and an unknown path or step a KeyError."""

import errno

# As volstream::Fault numbers them.
_ARGUMENT, _NOT_FOUND, _SYSTEM, _FORKED = 0, 2, 3, 7


class Error(RuntimeError):
    """A stream cannot do what was asked. The message names the cause."""


class ForkError(Error):
    """A stream that was opened before a fork was used in the child."""


class FileError(OSError, Error):
    """The system refused, as with a full disk. `errno` says why."""


class MissingError(FileNotFoundError, FileError):
    """There is no such stream."""


class ExistsError(FileExistsError, FileError):
    """The file exists, and the mode says that it must not."""


class TimedOut(TimeoutError, FileError):  # noqa: N818
    """What was waited for did not happen in time."""


class CrashWarning(RuntimeWarning):
    """The writer died without closing the stream. Every step that it committed has been delivered."""


def from_core(fault: int, number: int, message: str) -> Exception:
    """The exception for an error of the C++ library."""
    if fault == _SYSTEM:
        kinds = {errno.ENOENT: MissingError, errno.EEXIST: ExistsError, errno.ETIMEDOUT: TimedOut}
        return kinds.get(number, FileError)(number, message.partition(", errno = ")[0] + _cause(message))
    return {_ARGUMENT: ValueError, _NOT_FOUND: KeyError, _FORKED: ForkError}.get(fault, Error)(message)


def _cause(message: str) -> str:
    """What follows HDF5's spelling of errno, which OSError gives in its own way."""
    text, _, rest = message.partition("error message = '")[2].partition("'")
    return f": {text}{rest}" if text else ""
