"""`volstream.create`: what it writes, as stock h5py reads it."""

import os
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import volstream
from numpy.testing import assert_array_equal


def test_append_extend_and_write_leave_an_ordinary_file():
    frames = np.random.default_rng(0).random((5, 4, 6), "f4")
    with volstream.create(Path("run.h5")) as out:
        out.h5.attrs["sample"] = "quartz"
        for frame in frames:
            with out.step():
                out.append("/entry/frames", frame)
                out.extend("columns", frame.T[::2])
                out.write("/mean", frame.mean())
                out.append("/log", f"é{out.steps}")
    with h5py.File("run.h5") as file:
        assert_array_equal(file["entry/frames"][:], frames, strict=True)
        assert_array_equal(file["columns"][:], np.concatenate([frame.T[::2] for frame in frames]))
        assert_array_equal(file["mean"][()], frames[-1].mean(), strict=True)
        assert file["log"].asstr()[:].tolist() == [f"é{n}" for n in range(5)]
        assert file.attrs["sample"] == "quartz"


@pytest.mark.parametrize("uses_h5", [False, True])
def test_an_exception_takes_back_the_whole_step(store, uses_h5):
    with volstream.create("run.h5", store=store) as out:
        stream = volstream.follow("run.h5", "/*", tail=True)
        with out.step():
            out.append("/rows", 1)
        with pytest.raises(ZeroDivisionError), out.step():
            out.extend("/rows", [2, 2])
            out.write("/new", "text")
            if uses_h5:
                out.h5.attrs["new"] = "text"
            raise ZeroDivisionError
        with out.step():
            out.append("/rows", 3)
        assert (list(out.h5), list(out.h5.attrs)) == (["rows"], [])
        assert list(stream.schema()) == ["/rows"]
    got = [(step.phys, list(step), step["/rows"].tolist(), step.first_row["/rows"]) for step in stream]
    assert got == [(0, ["/rows"], [1], 0), (1, ["/rows"], [3], 1)]


def test_logical_ids_and_wall_time_reach_subscribers_and_snapshots():
    with volstream.create("run.h5") as out:
        for n, logical in enumerate([10, [20, 30], 10]):
            with out.step(logical, wall_time_ns=100 + n):
                out.write("/n", n)
    got = [(step.logical, step.wall_time_ns) for step in volstream.follow("run.h5")]
    assert got == [((10,), 100), ((20, 30), 101), ((10,), 102)]
    assert volstream.logical_steps("run.h5") == [10, 20, 30]
    for choice, want in [({}, 2), ({"step": 0}, 0), ({"logical": 30}, 1), ({"logical": 10}, 2)]:
        with volstream.snapshot("run.h5", **choice) as file:
            assert file["n"][()] == want
    with pytest.raises(KeyError):
        volstream.snapshot("run.h5", step=3)


def test_modes_replace_refuse_or_go_on():
    for mode, want in [("a", [0]), ("a", [0, 1]), ("w", [0])]:
        with volstream.create("run.h5", mode) as out, out.step():
            out.append("/n", out.steps)
        with h5py.File("run.h5") as file:
            assert file["n"][:].tolist() == want
    with pytest.raises(volstream.ExistsError):
        volstream.create("run.h5", "x")


@pytest.mark.parametrize("other", ["g//rows/", "/g/./rows", "/hard", "/soft"])
def test_rows_appended_under_two_names_of_one_dataset_are_all_kept(other):
    with h5py.File("run.h5", "w") as file:
        file["hard"] = file.create_dataset("g/rows", (0,), "i8", maxshape=(None,))
        file["soft"] = h5py.SoftLink("/g/rows")
    with volstream.create("run.h5", "a") as out:
        for n in range(6):
            with out.step():
                out.append(other if n % 2 else "/g/rows", n)
    with h5py.File("run.h5") as file:
        assert file["g/rows"][:].tolist() == list(range(6))


def test_more_datasets_than_stay_open_at_first_all_keep_their_rows():
    with volstream.create("run.h5") as out:
        for n in range(3):
            with out.step():
                for index in range(700):
                    out.append(f"/d{index}", n + index)
    with h5py.File("run.h5") as file:
        assert [file[f"d{index}"][:].tolist() for index in range(700)] == [
            [n, n + 1, n + 2] for n in range(700)
        ]


@pytest.mark.parametrize(
    ("given", "stored"), [("f8", "f4"), ("f4", "f2"), ("g", "f8"), ("c16", "c8"), ("f8", "c8"), ("f8", ">f4")]
)
def test_a_float_is_rounded_to_its_dataset_but_never_overflows(given, stored):
    fitting = np.array([0.1, np.finfo(given).tiny, np.inf, np.nan], given)
    with volstream.create("run.h5") as out, out.step():
        out.extend("/x", np.empty(0, stored))
        out.extend("/x", fitting)
        with pytest.raises(ValueError, match="cannot hold"):
            out.extend("/x", np.array([1] * 100 + [np.finfo(given).max], given))
    with h5py.File("run.h5") as file:
        assert_array_equal(file["x"][:], fitting.astype(stored))


def test_a_stream_with_no_store_leaves_nothing():
    with volstream.create("run.h5", store="none") as out, out.step():
        out.write("/n", 1)
    assert os.listdir() == []


def test_chunks_suit_the_rows_and_compression_is_optional():
    with volstream.create("run.h5") as out, out.step():
        out.append("/scalars", 1.0)
        out.append("/frames", np.ones((512, 512), "u2"))
        out.append("/chosen", np.ones(8), chunks=(3, 4))
        out.append("/packed", np.ones((512, 512)), compression="gzip")
        out.write("/level", np.ones(1000), compression=9)
    with h5py.File("run.h5") as file:
        assert 512 <= file["scalars"].chunks[0] <= 1 << 17
        assert (file["frames"].chunks, file["frames"].compression) == ((1, 512, 512), None)
        assert file["chosen"].chunks == (3, 4)
        assert file["packed"].id.get_storage_size() < file["packed"].nbytes / 20
        assert (file["level"].compression, file["level"].compression_opts) == ("gzip", 9)
        assert all((dataset[:] == 1).all() for dataset in file.values())


def test_write_follows_the_shape_and_type_of_its_value(deliver):
    values = [1, 2.5, [1.0, 2.0], [[1.0]], "text", ["a", "b"], 1j, True]
    steps = deliver([lambda out, value=value: out.write("/d", value) for value in values], "/d")
    assert [step["/d"].tolist() for step in steps] == values


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda out: out.append("/rows", [1, 2, 3]), r"/rows.*\(1, 2\).*\(3,?\)"),
        (lambda out: out.append("/rows", [1, 300]), "/rows.*uint8.*int64"),
        (lambda out: out.append("/rows", [1, 0.5]), "/rows.*uint8.*float64"),
        (lambda out: out.append("/rows", ["a", "b"]), "/rows.*uint8"),
        (lambda out: out.extend("/rows", 1), "/rows.*scalar"),
        (lambda out: out.write("/new", np.ma.masked_all(2)), "/new.*masked"),
        (lambda out: out.write("/new", np.zeros(2, "M8[s]")), "/new.*datetime64"),
        (lambda out: out.write("/new", [[1], [1, 2]]), "/new"),
        (lambda out: out.append("/new", [1, 2], chunks=(4,)), "/new.*2 dimensions"),
        (lambda out: out.append("/new", [1, 2], chunks=(0, 2)), r"/new.*\(0, 2\)"),
        (lambda out: out.append("/new", [1, 2], chunks=(-1, 2)), r"/new.*\(-1, 2\)"),
        (lambda out: out.append("/new", 1, compression="zip"), "gzip.*zip"),
        (lambda out: out.append("/new", 1, compression={"compression": 31999}), "31999.*/new"),
        (lambda out: out.write("/", 1), "not a dataset"),
        (lambda out: out.set_queue_policy("drop"), "discard.*drop"),
    ],
)
def test_a_bad_value_is_named_and_changes_nothing(call, message):
    with volstream.create("run.h5") as out, out.step():
        out.append("/rows", np.array([1, 2], "u1"))
        with pytest.raises(ValueError, match=message):
            call(out)
        out.append("/rows", [3, 4])
    with h5py.File("run.h5") as file:
        assert list(file) == ["rows"]
        assert_array_equal(file["rows"][:], np.array([[1, 2], [3, 4]], "u1"), strict=True)


def test_a_step_cannot_be_nested_and_a_closed_writer_says_so():
    with volstream.create("run.h5") as out:
        with out.step(), pytest.raises(volstream.Error, match="already open"), out.step():
            pass
        assert out.steps == 1
    with pytest.raises(ValueError, match="closed"):
        out.write("/n", 1)


def test_h5py_handles_that_are_still_open_do_not_keep_the_stream_alive(store):
    with volstream.create("run.h5", store=store) as out:
        stream = volstream.follow("run.h5")
        with out.step():
            kept = out.h5.create_dataset("d", data=[1])
    assert not kept
    assert (len(list(stream.steps(idle_timeout=20))), stream.state) == (1, "closed")


def test_retention_bounds_the_history_but_not_the_file():
    with volstream.create("run.h5") as out:
        out.set_retention(max_steps=5)
        for n in range(50):
            with out.step():
                out.append("/n", n)
    assert [step.phys for step in volstream.follow("run.h5")] == list(range(45, 50))
    with h5py.File("run.h5") as file:
        assert file["n"][:].tolist() == list(range(50))


WITHOUT_H5PY = """
    with volstream.create("run.h5") as out:
        with out.step():
            out.append("/n", 7)
        for call in (lambda: out.h5, lambda: volstream.snapshot("run.h5")):
            try:
                call()
            except volstream.Error as error:
                print(error)
    print([step["/n"].tolist() for step in volstream.follow("run.h5")])
"""


def test_all_but_h5_and_snapshot_work_with_no_h5py(python):
    lines = python(
        "\n    import sys, volstream; sys.modules['h5py'] = None" + WITHOUT_H5PY
    ).stdout.readlines()
    assert ["needs h5py" in line for line in lines] == [True, True, False]
    assert lines[-1] == "[[7]]\n"


def test_an_h5py_with_its_own_libhdf5_is_explained_and_all_else_works(python):
    """Copies h5py and, as a wheel's repair does, gives it private copies of HDF5 under other names."""
    maps = Path("/proc/self/maps").read_text().splitlines()
    libraries = {Path(line.split(maxsplit=5)[5]) for line in maps if "/libhdf5" in line}
    shutil.copytree(Path(h5py.__file__).parent, "h5py", ignore=shutil.ignore_patterns("tests"))
    for library in libraries:
        soname = ".".join(library.name.split(".")[:3])
        shutil.copy(library, Path("h5py", soname.replace("libhdf5", "libhdfX")))
    for binary in Path("h5py").glob("*.so*"):
        content = binary.read_bytes()
        binary.unlink()
        binary.write_bytes(
            content.replace(b"libhdf5.so", b"libhdfX.so").replace(b"libhdf5_hl", b"libhdfX_hl")
        )
    search = os.pathsep.join({os.path.abspath("h5py"), *(str(library.parent) for library in libraries)})
    code = "\n    import h5py, volstream" + WITHOUT_H5PY
    process = python(code, env=os.environ | {"LD_LIBRARY_PATH": search}, stderr=subprocess.STDOUT)
    lines = process.stdout.readlines()
    assert ["different libhdf5" in line and "--no-binary" in line for line in lines] == [True, True, False]
    assert lines[-1] == "[[7]]\n"


def test_assigning_in_h5py_replaces_only_a_dataset_of_an_earlier_step(deliver):
    def first(out):
        out.h5["x"] = [1, 2]
        out.h5["other"] = 0
        out.h5.create_group("group")

    def second(out):
        for name, value in ("x", out.h5["other"]), ("group", 1):
            with pytest.raises(OSError, match="already exists"):
                out.h5[name] = value
        out.h5["x"] = [3.5, 4.5, 5.5]
        with pytest.raises(OSError, match="already exists"):
            out.h5["x"] = 6

    assert [step["/x"].tolist() for step in deliver([first, second], "/x*")] == [[1, 2], [3.5, 4.5, 5.5]]


@pytest.mark.parametrize("source", [".", "run.h5"])
def test_a_later_write_through_a_virtual_dataset_does_not_show_in_a_replay(source):
    layout = h5py.VirtualLayout((64,), "f8")
    layout[:] = h5py.VirtualSource(source, "x", (64,))
    with volstream.create("run.h5") as out, volstream.create("master.h5") as master:
        with out.step():
            out.write("/x", np.ones(64), chunks=(8,))
            virtual = (out if source == "." else master).h5.create_virtual_dataset("virtual", layout)
        with out.step():
            virtual[:] = 2
    with volstream.snapshot("run.h5") as file:
        assert_array_equal(file["x"], np.full(64, 2))
    assert_array_equal(next(iter(volstream.follow("run.h5", "/x")))["/x"], np.ones(64))
