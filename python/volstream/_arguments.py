"""Checks of the arguments that several calls share. Each error names the argument and its value."""

import math
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Compression = Literal["gzip"] | int | Mapping[str, Any] | None

FOREVER_MS = 2**64 - 1

_DEFLATE, _SHUFFLE = 1, 2


def file_name(path: PathLike) -> bytes:
    name = os.fsencode(path)
    if not name or b"\0" in name:
        raise ValueError(f"{path!r} is not a file name")
    return name


def object_path(path: Any) -> str:
    if not isinstance(path, str) or not path:
        raise ValueError(f"a path must be a string that is not empty, not {path!r}")
    return path if path.startswith("/") else "/" + path


def count(name: str, value: Any, limit: int = 2**64 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = -1
    if not 0 <= number <= limit:
        raise ValueError(f"{name} must be an integer from 0 to {limit}, not {value!r}")
    return number


def duration(name: str, value: Any) -> float:
    """None is for ever."""
    if value is None:
        return math.inf
    if not hasattr(value, "__float__") or not value >= 0:
        raise ValueError(f"{name} must be a number that is not negative, or None, not {value!r}")
    return float(value)


def milliseconds(value: float | None) -> int:
    number = duration("timeout_ms", value)
    return FOREVER_MS if number >= FOREVER_MS else math.ceil(number)


def choice(name: str, value: Any, valid: Sequence[str]) -> int:
    if value not in valid:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, valid))}, not {value!r}")
    return valid.index(value)


def filters(compression: Compression) -> list[tuple[int, list[int]]] | None:
    if compression is None:
        return None
    if isinstance(compression, Mapping) and "compression" in compression:
        options = [count("a filter option", n, 2**32 - 1) for n in compression.get("compression_opts", ())]
        return [(count("a filter id", compression["compression"], 65535), options)]
    level = 4 if compression == "gzip" or compression is True else compression
    if not isinstance(level, int) or not 0 <= level <= 9:
        raise ValueError(
            f"compression must be 'gzip', a level from 0 to 9 or a filter's mapping, not {level!r}"
        )
    return [(_SHUFFLE, []), (_DEFLATE, [level])] if level else []
