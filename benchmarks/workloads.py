"""The shapes of a step."""

import math
import re
from dataclasses import dataclass, replace

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

ELEMENT_BYTES = {"float": 4, "pixel": 2, "record": 32}
FORMS = {
    "plain": "",
    "fill": "with a fill value of -1",
    "deflate": "deflated by HDF5",
    "columns": "as a column",
    "groups": "in a new group",
    "precompressed": "given to H5Dwrite_chunk deflated",
    "strided": "from every other element of a buffer",
    "converted": "from float64",
    "strings": "as variable-length strings",
}


@dataclass(frozen=True)
class Workload:
    name: str
    variables: int
    variable_bytes: int
    appended: bool
    element: str = "float"
    form: str = "plain"
    dims: tuple[int, ...] = ()  # of what a step writes to a variable; empty for one axis
    chunk: tuple[int, ...] = ()  # of an appended variable; empty to have one chosen

    @property
    def step_bytes(self) -> int:
        return self.variables * self.variable_bytes

    @property
    def stored_bytes(self) -> int:
        """Roughly, for a step. A tiny variable takes more room for its description than for its data."""
        times = {"deflate": 0.3, "precompressed": 0.3, "columns": 4, "strings": 16, "groups": 4}.get(
            self.form, 1
        )
        return round(times * self.step_bytes) + 128 * self.variables

    @property
    def large(self) -> bool:
        """Whether a stream of these steps needs a bounded queue to stay within memory."""
        return self.step_bytes >= 256 * KIB

    @property
    def made_ahead(self) -> bool:
        """See src/workload.hpp."""
        return self.form in ("precompressed", "strided", "converted", "strings")

    @property
    def options(self) -> list[str]:
        """For vol_stream_bench and python_role.py."""
        axes = {"dims": self.dims, "chunk": self.chunk}
        return [
            f"--variables={self.variables}",
            f"--bytes={self.variable_bytes}",
            f"--element={self.element}",
            f"--form={self.form}",
            *(["--append"] if self.appended else []),
            *(f"--{name}={','.join(map(str, lengths))}" for name, lengths in axes.items() if lengths),
        ]

    def scaled(self, times: int) -> "Workload":
        """More bytes in each variable, or where there are several, more variables."""
        if self.variables > 1:
            return replace(self, variables=times * self.variables)
        return replace(self, variable_bytes=times * self.variable_bytes)

    def __str__(self) -> str:
        size = " x ".join(map(str, self.dims or [self.variable_bytes // ELEMENT_BYTES[self.element]]))
        parts = (
            f"{self.variables:,} of" * (self.variables > 1),
            f"{size} {self.element}s",
            "appended" if self.appended else "written",
            FORMS[self.form],
            f"(chunks of {' x '.join(map(str, self.chunk))})" * bool(self.chunk),
        )
        return " ".join(filter(None, parts))


NAMED = {
    workload.name: workload
    for workload in (
        Workload("tick", 3, 4, appended=False),
        Workload("tail", 1, 32 * KIB, appended=True),
        Workload("frame", 1, 4 * MIB, appended=True),
        Workload("field", 1, 64 * MIB, appended=False),
        Workload("wide", 500, KIB, appended=False),
    )
}


def _shape(
    name: str,
    *dims: int,
    element: str = "float",
    form: str = "plain",
    chunk: tuple[int, ...] = (),
    variables: int = 1,
    appended: bool = True,
) -> Workload:
    size = math.prod(dims) * ELEMENT_BYTES[element]
    return Workload(name, variables, size, appended, element, form, dims, chunk)


# What programs write, as opposed to what is convenient to a transport.
SHAPES = {
    workload.name: workload
    for workload in (
        _shape("odd-rows", 1003, variables=7),
        _shape("odd-cube", 61, 67, 71, appended=False),
        _shape("odd-tiles", 1030, 1065, element="pixel", chunk=(1, 256, 256)),
        _shape("small-rows", 25, chunk=(10_000, 25)),
        _shape("small-deflate", 128, element="pixel", form="deflate", chunk=(64, 128)),
        _shape("deflate-1M", 1030, 1065, element="pixel", form="deflate"),
        _shape("deflate-18M", 4150, 4371, element="pixel", form="deflate"),
        _shape("direct-1M", 1030, 1065, element="pixel", form="precompressed"),
        _shape("direct-18M", 4150, 4371, element="pixel", form="precompressed"),
        _shape("strided", 65_536, 1, form="strided"),  # with no second axis, HDF5 takes quadratic time
        _shape("columns", 1000, form="columns", chunk=(1000, 64)),
        _shape("converted", 65_536, form="converted"),
        _shape("strings", 100, form="strings"),
        _shape("compounds", 1000, element="record"),
        _shape("fill", 8192, form="fill", chunk=(32, 8192)),
        _shape("groups", 256, form="groups", variables=2, appended=False),
        _shape("datasets", 4, variables=10_000),
    )
}


def parse_workload(text: str) -> Workload:
    """Takes a name, or a shape such as `8x256K:append` or `1x16M:rewrite`."""
    named = NAMED | SHAPES
    if text in named:
        return named[text]
    match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)([KM]?):(append|rewrite)", text)
    if not match:
        raise ValueError(
            f"{text!r} is not one of {', '.join(named)}, nor a shape such as 8x256K:append or 1x16M:rewrite"
        )
    variable_bytes = int(match[2]) * {"": 1, "K": KIB, "M": MIB}[match[3]]
    if variable_bytes % 4:
        raise ValueError(f"{text!r}: the data is float32, so the bytes must be a multiple of 4")
    return Workload(text, int(match[1]), variable_bytes, appended=match[4] == "append")
