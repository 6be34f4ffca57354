"""The shapes of a step."""

import re
from dataclasses import dataclass

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30


@dataclass(frozen=True)
class Workload:
    name: str
    variables: int
    variable_bytes: int
    appended: bool

    @property
    def step_bytes(self) -> int:
        return self.variables * self.variable_bytes

    @property
    def large(self) -> bool:
        """Whether a stream of these steps needs a bounded queue to stay within memory."""
        return self.step_bytes >= 256 * KIB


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


def parse_workload(text: str) -> Workload:
    """Takes a name, or a shape such as `8x256K:append` or `1x16M:rewrite`."""
    if text in NAMED:
        return NAMED[text]
    match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)([KM]?):(append|rewrite)", text)
    if not match:
        raise ValueError(
            f"{text!r} is not one of {', '.join(NAMED)}, nor a shape such as 8x256K:append or 1x16M:rewrite"
        )
    variable_bytes = int(match[2]) * {"": 1, "K": KIB, "M": MIB}[match[3]]
    if variable_bytes % 4:
        raise ValueError(f"{text!r}: the data is float32, so the bytes must be a multiple of 4")
    return Workload(text, int(match[1]), variable_bytes, appended=match[4] == "append")
