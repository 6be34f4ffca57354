"""Steps whose data says which they are."""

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
