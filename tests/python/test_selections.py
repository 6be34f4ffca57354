"""What a selection delivers. NumPy's indexing of the same data is the judge."""

import h5py
import numpy as np
import pytest
import volstream
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.usefixtures("transport")

CUBE = np.arange(6 * 7 * 8, dtype="i4").reshape(6, 7, 8)


def assert_same(got, want):
    """Also in shape, and in what is masked. An array with nothing masked is a plain one."""
    assert got.shape == want.shape
    assert isinstance(got, np.ma.MaskedArray) == np.ma.is_masked(want)
    assert_array_equal(np.ma.getmaskarray(got), np.ma.getmaskarray(want))
    assert_array_equal(np.ma.filled(got, -1), np.ma.filled(want, -1))


def test_each_form_of_selection_gives_what_numpy_gives(deliver):
    s = np.s_
    indices = [s[:], s[2], s[-1], s[:, 3], s[..., 5], s[1, 2, 3], s[1:5:2, ::3, 1::4], s[-3:, :-2], s[2:99]]
    forms = [(index, index) for index in indices]
    forms += [
        (None, s[:]),
        (((1, 2, 3), (2, 3, 4)), s[1:3, 2:5, 3:7]),
        (((4, 0, 0), (None, 7, 1)), s[4:, :, :1]),
    ]

    def whole(out):
        for n in range(len(forms)):
            out.write(f"/d{n}", CUBE)

    def in_pieces(out):
        for n in range(len(forms)):
            for column in range(7):
                out.h5[f"d{n}"][:, column] = CUBE[:, column] + 1

    steps = deliver([whole, in_pieces], {f"/d{n}": form for n, (form, _) in enumerate(forms)})
    for step in steps:
        for n, (_, index) in enumerate(forms):
            assert_same(step[f"/d{n}"], (CUBE + step.phys)[index])


@pytest.mark.parametrize("tail", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_exactly_what_a_step_wrote_is_unmasked_as_a_dataset_grows_in_any_dimension(deliver, seed, tail):
    random = np.random.default_rng(seed)

    def any_slice(length):
        start = int(random.integers(length))
        return slice(start, int(random.integers(start, length)) + 1, int(random.integers(1, 4)))

    selection = tuple(slice(int(random.integers(3)), None, int(random.integers(1, 4))) for _ in range(3))
    shape, models = np.array([4, 4, 4]), []

    def write(out):
        if not models:
            out.h5.create_dataset("d", shape, "i4", maxshape=(None,) * 3, chunks=(2, 3, 4))
        shape[random.integers(3)] += random.integers(3)
        dataset, model = out.h5["d"], np.ma.masked_all(shape, "i4")
        dataset.resize(shape)
        for _ in range(random.integers(6)):
            index = tuple(any_slice(length) for length in shape)
            if (kind := random.integers(4)) == 0:
                index = random.random(shape) < 0.2
            elif kind == 1:
                index = (index[0], sorted(random.choice(shape[1], 3, replace=False)), index[2])
            dataset[index] = model[index] = random.integers(1000, size=model[index].shape)
        models.append(model[selection])

    for step, model in zip(deliver([write] * 25, {"/d": selection}, tail=tail), models, strict=True):
        rows = np.flatnonzero(model.count(axis=(1, 2)))
        assert ("/d" in step) == (len(rows) > 0)
        if len(rows) > 0:
            first, end = (rows[0], rows[-1] + 1) if tail else (0, None)
            assert_same(step["/d"], model[first:end])
            assert step.first_row["/d"] == selection[0].start + first * selection[0].step
            assert step.delivery["/d"] == 0


def test_open_ended_rows_start_to_arrive_when_the_dataset_reaches_them(deliver):
    script = [lambda out, n=n: out.append("/rows", [n, 10 + n]) for n in range(4)]
    steps = deliver(script, {"/rows": ((2, 1), (None, 1))})
    assert [step["/rows"].tolist() if len(step) else None for step in steps] == [
        None,
        None,
        [[12]],
        [[None], [13]],
    ]


def test_a_dataset_that_shrinks_or_is_replaced_is_followed(deliver):
    def shrink(out):
        out.extend("/d", [4, 5, 6])
        out.h5["d"].resize((4,))

    script = [lambda out: out.extend("/d", [1, 2, 3]), shrink, lambda out: out.write("/d", [[0.5]])]
    assert [step["/d"].tolist() for step in deliver(script, "/d")] == [[1, 2, 3], [None] * 3 + [4], [[0.5]]]


@pytest.mark.parametrize(
    ("selections", "paths"),
    [
        (None, [{"/a/x", "/a/y", "/b"}, {"/a/late"}]),
        ("/a/*", [{"/a/x", "/a/y"}, {"/a/late"}]),
        (["/a/[x]", "text"], [{"/a/x", "/text"}, set()]),
    ],
)
def test_globs_and_the_default_include_datasets_created_later(deliver, selections, paths):
    def first(out):
        for path in ("/a/x", "/a/y", "/b"):
            out.write(path, 1)
        out.write("/text", "words")

    steps = deliver([first, lambda out: out.write("/a/late", 2)], selections)
    assert [set(step) for step in steps] == paths


def test_the_first_step_after_joining_mid_step_is_whole(store):
    with volstream.create("run.h5", store=store) as out:
        with out.step():
            out.write("/d", np.zeros((2, 3)))
        with out.step():
            out.h5["d"][0] = 1
            stream = volstream.follow("run.h5", {"/d": np.s_[:, 1]})
            out.h5["d"][1] = 1
        with out.step():
            out.h5["d"][0] = 2
            out.h5["d"][1] = 2
        steps = list(stream.steps(idle_timeout=0))
    assert [step.phys for step in steps] in ([1, 2], [2])
    for step in steps:
        assert_same(step["/d"], np.full(2, step.phys))


@pytest.mark.parametrize("tail", [False, True])
def test_a_step_in_100_gb_of_extent_takes_memory_only_for_what_arrived(python, store, tail):
    code = """
        import sys, numpy as np, volstream
        def peak_mb():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
        tail = sys.argv[2] == "True"
        out = volstream.create("run.h5", store=sys.argv[1])
        with out, volstream.follow("run.h5", tail=tail) as stream:
            d = out.h5.create_dataset("d", (100_000, 250_000), "f4", chunks=(1, 250_000))
            before = peak_mb()
            for row in range(99_990, 100_000):
                with out.step():
                    d[row] = np.full(250_000, row, "f4")
                array = stream.next_step()["/d"]
                assert array.shape == ((1, 250_000) if tail else d.shape)
                assert (array[0 if tail else row] == row).all()
                assert tail or array[row - 1].mask.all()
            print(peak_mb() - before)
    """
    assert int(python(code, store, tail).communicate()[0]) < 200


def test_get_gives_runs_in_flat_order(deliver):
    table = np.arange(20.0).reshape(4, 5)
    script = [lambda out, n=n: out.write("/d", table + n) for n in range(2)]
    runs = deliver(script, {"/d": np.s_[1:3, 2:4]}, runs=True)
    assert [(run.phys, run.path, run.start, run.data.tolist(), run.delivery) for run in runs] == [
        (n, "/d", start, [start + n, start + n + 1], 0) for n in range(2) for start in (7, 12)
    ]


@pytest.mark.parametrize(
    "selection",
    [np.s_[::-1], np.s_[0, 0, 0], np.s_[9], ((0,), (1, 1)), ((0,), (1,)), ((0, 0), (0, 1)), "x", 1.5],
)
def test_a_bad_selection_raises_an_error_that_names_the_path(store, selection):
    with volstream.create("run.h5", store=store) as out:
        with out.step():
            out.write("/table", np.zeros((4, 5)))
        with pytest.raises(ValueError, match="/table"):
            volstream.follow("run.h5", {"/table": selection})


@pytest.mark.parametrize("in_memory", [True, False])
def test_a_selection_that_hdf5_has_miscounted_is_refused(in_memory):
    """Native HDF5 crashes on it."""
    spaces = [h5py.h5s.create_simple((size,)) for size in (4000, 2000)]
    spaces[0].select_hyperslab((2,), (1,))
    spaces[0].select_hyperslab((0,), (2000,), (2,), op=h5py.h5s.SELECT_OR)
    memory, file = spaces if in_memory else reversed(spaces)
    with volstream.create("run.h5", store="none") as out, volstream.follow("run.h5"):
        out.wait_subscribers(1)
        with out.step(), pytest.raises(OSError, match=r"counts 2000 elements .* but describes 2;"):
            out.h5.create_dataset("x", file.shape, "i8").id.write(memory, file, np.arange(4000))
