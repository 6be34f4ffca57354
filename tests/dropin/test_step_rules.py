"""Where automatic steps end, in programs that know nothing of vol-stream."""

import os
import subprocess
import textwrap
from pathlib import Path

import h5py
import numpy as np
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


def steps_of(python, rule, body):
    """Runs `body` on a new file `f`. Returns the values of each step."""
    code = f"import h5py\nwith h5py.File('run.h5', 'w') as f:\n{textwrap.indent(textwrap.dedent(body), ' ')}"
    assert python(code, prefix=under(rule)).wait() == 0
    return [values(step) for step in volstream.follow("run.h5")]


def values(step):
    return {path: array.tolist() for path, array in step.items()}


@pytest.mark.parametrize(
    "create",
    [
        "f.create_dataset(f'frame{n}/x', data=n)",
        "f.create_group(f'frame{n}')['x'] = n",
        "f.create_group(f'frame{n}/inner').parent['x'] = n",
        "group = f.create_group(None); group['x'] = n; f[f'frame{n}'] = group",
        "f[f'frame{n}/x'] = n",
        "with h5py.File('other.h5', 'w') as other: other['g/x'] = n; other.copy('g', f, f'frame{n}')",
    ],
    ids=["dataset", "group", "on the way", "named later", "assigned", "copied"],
)
def test_the_create_rule_sees_every_way_to_make_an_object(python, create):
    body = f"for n in range(3):\n {create}\n f.create_dataset(f'frame{{n}}/y', data=-n)"
    expected = [{f"/frame{n}/x": n, f"/frame{n}/y": -n} for n in range(3)]
    assert steps_of(python, "create:/frame*", body) == expected


ASSIGNED = """
    for n in range(3):
        f[f"frame{n}"] = [n, n]
        f[f"frame{n}"].attrs["n"] = n
        f[f"note{n}"] = n
"""


def test_a_dataset_that_is_written_before_it_is_named_begins_a_step(python):
    assert steps_of(python, "create:frame*", ASSIGNED) == [
        {f"/frame{n}": [n, n], f"/note{n}": n} for n in range(3)
    ]
    for n in range(3):
        with volstream.snapshot("run.h5", n) as f:
            assert {name: f[name].attrs["n"] for name in f if "frame" in name} == {
                f"frame{k}": k for k in range(n + 1)
            }


@pytest.mark.parametrize("store", ["file", "none"])
def test_a_live_subscriber_gets_datasets_that_are_written_before_they_are_named(python, store):
    code = f"import h5py\nwith h5py.File('run.h5', 'w') as f:\n    input(){ASSIGNED}"
    writer = python(code, prefix=under("create:/frame*"), env=os.environ | {"VOL_STREAM_STORE": store})
    with volstream.follow("run.h5", "/frame*", timeout_ms=60_000) as stream:
        print(file=writer.stdin)
        frames = [item for step in stream for item in values(step).items()]
    assert frames == [(f"/frame{n}", [n, n]) for n in range(3)]


def test_only_a_new_object_counts_for_the_create_rule(python):
    body = """
        import contextlib
        f.create_dataset("frame0/x", data=1)
        with contextlib.suppress(ValueError):
            f.create_group("frame0")
        f["frame1"] = f["frame0"]
        del f["frame1"]
        f["frame2"] = h5py.SoftLink("/frame0")
        f.create_dataset("other/frame3", data=2)
    """
    assert steps_of(python, "create:/frame*", body) == [{"/frame0/x": 1, "/other/frame3": 2}]


@pytest.mark.parametrize(
    "write",
    [
        "f.require_dataset('g/count', (), 'i8')[()] = n",
        "f.require_dataset('g/count', (1,), 'u1', chunks=(1,)).id.write_direct_chunk((0,), bytes([n]))",
        "f.pop('g/count', None); f['g/count'] = n",
        "f['new'] = n; f.pop('g/count', None); f.move('new', 'g/count')",
        "f['alias'][()] = n",
    ],
    ids=["in place", "as a chunk", "replaced", "renamed", "under another name"],
)
def test_the_write_rule_sees_every_way_to_write_a_dataset(python, write):
    setup = "f['alias'] = f.create_dataset('g/count', (), 'i8')" if "alias" in write else ""
    body = f"{setup}\nfor n in range(3):\n f[f'x{{n}}'] = n\n {write}"
    steps = steps_of(python, "write:g//count/", body)
    assert [(step[f"/x{n}"], np.sum(step["/g/count"])) for n, step in enumerate(steps)] == [
        (0, 0),
        (1, 1),
        (2, 2),
    ]


def test_any_of_several_rules_ends_a_step(python):
    body = """
        for name in "a", "b", "c", "d", "e", "f":
            f.create_dataset(name, data=1)
            if name == "e":
                f.flush()
    """
    steps = steps_of(python, "write:/a,write:/b,create:/[d],flush", body)
    assert [list(step) for step in steps] == [["/a"], ["/b"], ["/c"], ["/d", "/e"], ["/f"]]


def test_a_flush_of_any_kind_of_object_ends_a_step_only_after_a_change(python):
    body = """
        import ctypes, numpy
        hdf5 = ctypes.CDLL(h5py.defs.__file__)
        x, group, f["type"] = f.create_dataset("x", (), "i8"), f.create_group("g"), numpy.dtype("i4")
        objects = [("H5Dflush", x), ("H5Gflush", group), ("H5Tflush", f["type"]), ("H5Oflush", group)]
        for n, (call, flushed) in enumerate(objects):
            x[()] = n
            for _ in range(2):
                assert getattr(hdf5, call)(ctypes.c_int64(flushed.id.id)) == 0
        f.attrs["only"] = "an attribute"
        f.flush()
    """
    assert steps_of(python, "flush", body) == [*({"/x": n} for n in range(4)), {}]


def test_the_extend_rule_waits_for_a_write_and_ignores_shrinking(python):
    body = """
        x = f.create_dataset("x", (0, 0), "i8", maxshape=(None, None))
        for n in range(1, 3):
            x.resize((n + 5, n - 1))
            x.resize((n + 5, n))
            x[:n] = n
            x.resize((n, n))
    """
    assert steps_of(python, "extend", body) == [{"/x": [[1]]}, {"/x": [[2, 2], [2, 2]]}]


@pytest.mark.parametrize(
    ("rule", "kept"), [("flush", [1, 2]), ("write:/a", [1]), ("off", [1, 2]), ("close", [])]
)
def test_what_a_crash_keeps_of_flushed_data(python, rule, kept):
    code = """
        import os, h5py
        f = h5py.File("run.h5", "w")
        for name, value in zip("abc", (1, 2, 3)):
            f.flush()
            f[name] = value
        os.kill(os.getpid(), 9)
    """
    assert python(code, prefix=under(rule)).wait() == -9
    with h5py.File("run.h5") as f:
        assert [dataset[()] for dataset in f.values()] == kept


@pytest.mark.parametrize("rule", ["write:", "create:", "flush,", "off,flush", "Flush", "extend:/x"])
def test_a_bad_rule_is_refused(rule):
    result = subprocess.run([*under(rule), "true"], capture_output=True, text=True)
    assert result.returncode == 2
    assert "the valid rules are flush, extend, write:/PATH, create:GLOB and close" in result.stderr
