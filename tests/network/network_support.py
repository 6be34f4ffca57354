"""Steps whose data says which they are."""

import shlex
import time
from pathlib import Path

import numpy as np


def commit(out, count, elements=1 << 10):
    for _ in range(count):
        number = out.steps
        with out.step():
            out.write("/frame", np.full(elements, number))


def numbers(steps):
    found = []
    for step in steps:
        assert (step["/frame"] == step.phys).all()
        found.append((step.phys, step.missed))
    return found


def unbroken(*bounds):
    return [(n, 0) for n in range(*bounds)]


def assert_accounts_for(got, count):
    """Each of `count` steps was either delivered once, in order, or counted as missed."""
    position = 0
    for number, missed in got:
        assert number == position + missed
        position = number + 1
    assert position == count


def eventually(condition, seconds=30):
    """For what gives no notice, such as the end of a process that is not our child."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def announced(path="run.h5"):
    return {
        words[0]: words[-1] for words in map(shlex.split, Path(f"{path}.vsgroup").read_text().splitlines())
    }
