"""Turns the forms of `selections` into patterns and slices for the core."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from volstream._arguments import object_path

Selections = str | Iterable[str] | Mapping[str, Any] | None
Slice = tuple[int, int | None, int, bool]  # start, stop, step, is_index

_LIMIT = 2**63 - 1


class Request(NamedTuple):
    pattern: str  # as the core spells it: "p" and a path, "g" and a glob, or "n" for every numeric dataset
    slices: list[Slice]
    ellipsis: int | None


def parse(selections: Selections) -> tuple[list[Request], list[str]]:
    """The requests, and the paths among them that must exist."""
    if selections is None:
        return [Request("n", [], 0)], []
    if isinstance(selections, str):
        selections = [selections]
    if not isinstance(selections, Iterable):
        raise ValueError(f"selections must be a path, a list of them or a dict, not {selections!r}")
    items = selections.items() if isinstance(selections, Mapping) else ((path, None) for path in selections)
    requests, names = [], []
    for given, selection in items:
        path = object_path(given)
        slices, ellipsis = _parse_one(path, selection)
        # A name may itself hold a bracket or a star, so a glob also matches its own text.
        requests.append(Request("p" + path, slices, ellipsis))
        if any(character in path for character in "*?["):
            requests.append(Request("g" + path, slices, ellipsis))
        else:
            names.append(path)
    return requests, names


def _parse_one(path: str, selection: Any) -> tuple[list[Slice], int | None]:
    try:
        if selection is None:
            return [], 0
        is_pair = isinstance(selection, tuple | list) and len(selection) == 2
        if is_pair and all(isinstance(part, Iterable) for part in selection):
            return _box(*selection), None
        return _index(selection if isinstance(selection, tuple) else (selection,))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"the selection of {path!r} is {selection!r}: {error}; "
            "it must be None, (start, count) or slices such as numpy.s_[:, 3]"
        ) from None


def _integer(value: Any) -> int:
    return max(-_LIMIT, min(operator.index(value), _LIMIT))


def _box(starts: Iterable[Any], counts: Iterable[Any]) -> list[Slice]:
    starts, counts = tuple(starts), tuple(counts)
    if len(starts) != len(counts):
        raise ValueError(f"start has {len(starts)} dimensions and count has {len(counts)}")
    if any(_integer(start) < 0 for start in starts) or any(n is not None and _integer(n) < 1 for n in counts):
        raise ValueError("a start cannot be negative, and a count must be positive")
    return [
        (_integer(start), None if n is None else _integer(_integer(start) + _integer(n)), 1, False)
        for start, n in zip(starts, counts, strict=True)
    ]


def _index(parts: tuple[Any, ...]) -> tuple[list[Slice], int]:
    ellipses = [place for place, part in enumerate(parts) if part is Ellipsis]
    if len(ellipses) > 1:
        raise ValueError("it has more than one ellipsis")
    slices = [_slice(part) for part in parts if part is not Ellipsis]
    return slices, ellipses[0] if ellipses else len(slices)


def _slice(part: Any) -> Slice:
    if not isinstance(part, slice):
        return _integer(part), None, 1, True
    step = 1 if part.step is None else _integer(part.step)
    if step < 1:
        raise ValueError("a step must be positive")
    return _integer(part.start or 0), None if part.stop is None else _integer(part.stop), step, False
