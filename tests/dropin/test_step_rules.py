"""Where automatic steps end, in programs that know nothing of vol-stream."""

import os
from pathlib import Path

import pytest
import volstream

# Three records of two arrays and a count, flushed in one of several ways.
RECORDS = """
    import sys, h5py
    with h5py.File("run.h5", "w") as f:
        x, y = (f.create_dataset(name, (0,), "i8", maxshape=(None,)) for name in "xy")
        count = f.create_dataset("count", (), "i8")
        for n in range(3):
            for array in x, y:
                array.resize((n + 1,))
                array[n] = n
                if sys.argv[1] == "each":
                    array.flush()
            count[()] = n + 1
            if sys.argv[1] == "file":
                f.flush()
                f.flush()
"""


def under(rule=None):
    return ["h5stream", "run", *(["--step-on", rule] if rule else []), "--"]


def lengths():
    with volstream.follow("run.h5") as stream:
        numbers = [step.phys for step in stream]
    shapes = []
    for number in numbers:
        with volstream.snapshot("run.h5", number) as f:
            shapes.append((len(f["x"]), len(f["y"]), int(f["count"][()])))
    return shapes


WHOLE = [(1, 1, 1), (2, 2, 2), (3, 3, 3)]


@pytest.mark.parametrize(
    ("rule", "flushes", "expected"),
    [
        (None, "file", WHOLE),
        ("flush", "each", [(1, 0, 0), (1, 1, 0), (2, 1, 1), (2, 2, 1), (3, 2, 2), (3, 3, 2), (3, 3, 3)]),
        ("extend", "never", WHOLE),
        ("extend", "each", WHOLE),
        ("write:/count", "each", WHOLE),
        ("extend,close", "file", WHOLE),
    ],
)
def test_a_rule_ends_steps_where_it_says(rule, flushes, expected, python):
    assert python(RECORDS, flushes, prefix=under(rule)).wait() == 0
    assert lengths() == expected


def test_the_create_rule_ends_a_step_before_each_matching_object(python):
    code = """
        import h5py
        with h5py.File("run.h5", "w") as f:
            for n in range(3):
                f.create_group(f"iteration{n}")["E"] = [n]
    """
    assert python(code, prefix=under("create:/iteration*")).wait() == 0
    assert [list(step) for step in volstream.follow("run.h5")] == [[f"/iteration{n}/E"] for n in range(3)]


@pytest.mark.parametrize("rule", ["close", "off", "flush"])
def test_a_file_with_only_its_closing_step_leaves_no_journal(rule, python):
    assert python(RECORDS, "never", prefix=under(rule)).wait() == 0
    assert os.listdir() == ["run.h5"]
    assert [step["/x"].tolist() for step in volstream.follow("run.h5")] == [[0, 1, 2]]


def test_history_stays_within_its_bound(python):
    code = """
        import sys, h5py, numpy
        with h5py.File(sys.argv[1], "a") as f:
            field = f.require_dataset("field", (1 << 18,), "f4")
            for n in range(100):
                field[:] = numpy.arange(1 << 18) + n
                f.flush()
    """
    assert (
        python(code, "run.h5", prefix=under(), env=os.environ | {"VOL_STREAM_HISTORY_BYTES": "16M"}).wait()
        == 0
    )
    assert sum(path.stat().st_size for path in Path("run.h5.steps").iterdir()) <= 16 << 20
    steps = [(step.phys, float(step["/field"][0])) for step in volstream.follow("run.h5")]
    assert 2 < len(steps) < 16
    assert steps == [(n, n) for n in range(100 - len(steps), 100)]
