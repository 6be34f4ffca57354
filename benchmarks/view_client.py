"""Asks `h5stream view` what its page asks. The viewer's tests use this too."""

import json
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import numpy as np
from numpy.typing import NDArray

HEADING_BYTES = 64


@dataclass(frozen=True)
class Reduced:
    """As tools/h5stream/view/reduce.hpp describes."""

    bins: tuple[int, int]
    is_sampled: bool
    bounds: tuple[float, float, float]
    values: NDArray[Any]


class ViewClient:
    def __init__(self, url: str) -> None:
        self.url = url
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(self, what: str, **query: object) -> bytes:
        with self._opener.open(f"{self.url}{what}?{urlencode(query, doseq=True)}") as response:
            return bytes(response.read())

    def json(self, what: str, **query: object) -> Any:
        return json.loads(self.get(what, **query))

    def reduced(self, what: str, **query: object) -> Reduced:
        """An "image", or a "line" as rows of an index and a value."""
        body = self.get(what, **query)
        rows, columns, row_bin, column_bin, is_sampled, *bounds = np.frombuffer(body, "f8", 8).tolist()
        dtype, shape = ("f4", (rows, columns)) if what == "image" else ("f8", (columns, 2))
        values = np.frombuffer(body, dtype, offset=HEADING_BYTES).reshape([int(size) for size in shape])
        return Reduced((int(row_bin), int(column_bin)), bool(is_sampled), tuple(bounds), values)

    def statuses(self) -> Iterator[dict[str, Any]]:
        """Each status that the server pushes."""
        with self._opener.open(self.url + "events") as response:
            for line in response:
                if line.startswith(b"data: "):
                    yield json.loads(line.removeprefix(b"data: "))
