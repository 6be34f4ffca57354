"""Every kind of type, object and name arrives as stock h5py reads it."""

import zlib

import h5py
import numpy as np
import pytest
import volstream
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.usefixtures("transport")

TEXT = h5py.string_dtype()
PADDED = np.dtype({"names": ["a", "b"], "formats": ["u1", ">f8"], "offsets": [1, 8], "itemsize": 24})
NESTED = np.dtype([("id", "i2"), ("inner", PADDED), ("grid", "f4", (2, 2)), ("name", "S3"), ("on", "?")])
NUMBERS = [order + code for order in "<>" for code in "i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8 c8 c16".split()]  # noqa: SIM905
FIXED = [
    *(np.arange(4).astype(code) for code in [*NUMBERS, "g", "?", "S5", PADDED, NESTED]),
    np.array([0, 7, 7, -1], h5py.enum_dtype({"OFF": 0, "ON": 7, "BAD": -1}, ">i2")),
    np.frombuffer(b"abc\0efghijkl", "V3"),
]


def plain(value):
    """Nested lists, with text as str."""
    if isinstance(value, np.ndarray | np.void):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value


@pytest.mark.parametrize("through", ["h5py", "write", "attribute"])
def test_types_of_fixed_size_keep_their_dtype_and_values(deliver, through):
    def write(out):
        for n, array in enumerate(FIXED):
            if through == "write":
                out.write(f"/d{n}", array)
            else:
                (out.h5 if through == "h5py" else out.h5.attrs)[f"d{n}"] = array

    paths = [f"/{'@' if through == 'attribute' else ''}d{n}" for n in range(len(FIXED))]
    (step,) = deliver([write], paths)
    for path, array in zip(paths, FIXED, strict=True):
        assert_array_equal(step[path], array, strict=True)
        assert h5py.check_enum_dtype(step[path].dtype) == h5py.check_enum_dtype(array.dtype)


def test_every_type_can_be_masked(deliver):
    def write(out):
        for n, array in enumerate(FIXED):
            out.h5.create_dataset(f"d{n}", (4,), array.dtype)[1:3] = array[1:3]

    (step,) = deliver([write], "/d*")
    for n, array in enumerate(FIXED):
        got = step[f"/d{n}"]
        assert_array_equal(got.data[1:3], array[1:3], strict=True)
        assert [bool(np.frombuffer(mask.tobytes(), "?").all()) for mask in got.mask] == [
            True,
            False,
            False,
            True,
        ]
        assert repr(got).startswith("masked_array")


def test_bitfields_array_types_and_odd_numbers_arrive_as_numpy_types(deliver):
    def create(out, name, stored, values, memory=None):
        space = h5py.h5s.create_simple((2,))
        h5py.h5d.create(out.h5.id, name, stored, space).write(space, space, values, memory)

    def write(out):
        create(out, b"bits", h5py.h5t.STD_B16BE, np.array([1, 515], ">u2"), h5py.h5t.STD_B16BE)
        three_bytes = h5py.h5t.STD_I32LE.copy()
        three_bytes.set_size(3)
        create(out, b"odd", three_bytes, np.array([-70000, 5], "i4"))
        out.h5.create_dataset("vectors", (2,), np.dtype(("f4", (3,))))[1] = np.array([1, 2, 3], "f4")

    (step,) = deliver([write], ["/bits", "/odd", "/vectors"])
    assert step["/bits"].tolist() == [1, 515]
    assert step["/odd"].tolist() == [-70000, 5]
    assert step["/vectors"].tolist() == [[None] * 3, [1, 2, 3]]


@pytest.mark.parametrize("index", [np.s_[:], np.s_[1:]])
def test_types_of_variable_length_arrive_as_h5py_reads_them(deliver, index):
    ragged = h5py.vlen_dtype("i4")
    rows = [np.arange(n, dtype="i4") for n in (2, 0, 5)]
    record = np.dtype([("n", "u1"), ("text", TEXT), ("row", ragged), ("pair", TEXT, (2,)), ("last", "f4")])
    arrays = {
        "/text": np.array(["", "żółw", "x" * 5000], TEXT),
        "/ragged": np.array(rows, ragged),
        "/records": np.array([(n, "é" * n, row, ("a", "b" * n), 0.5) for n, row in enumerate(rows)], record),
        "/ragged_records": np.array([np.ones(n, [("a", "i2"), ("b", "f8")]) for n in (1, 2, 3)], object),
    }

    def write(file):
        for path, array in arrays.items():
            dtype = h5py.vlen_dtype(array[0].dtype) if path == "/ragged_records" else array.dtype
            file.create_dataset(path, data=array, dtype=dtype)

    (step,) = deliver([lambda out: write(out.h5)], dict.fromkeys(arrays, index))
    with h5py.File("judge.h5", "w") as judge:
        write(judge)
        for path in arrays:
            assert plain(step[path]) == plain(judge[path][index])
    assert h5py.check_string_dtype(step["/text"].dtype)


def test_an_unset_string_is_none_and_an_unwritten_one_is_masked(deliver):
    script = [
        lambda out: out.extend("/text", np.array([None, "", "a"])),
        lambda out: out.append("/text", "b"),
    ]
    first, second = deliver(script, "/text")
    assert not np.ma.isMaskedArray(first["/text"])
    assert first["/text"].tolist() == [None, "", "a"]
    assert (second["/text"].mask.tolist(), second["/text"][3]) == ([True] * 3 + [False], "b")


def test_attributes_arrive_through_a_kept_handle_and_without_their_object(deliver):
    kept = []

    def create(out):
        out.write("/g/d", 1)
        out.h5["g/d"].attrs["gain"] = 1.5
        out.h5["g"].attrs["unit"] = "kelvin"
        kept.append(h5py.h5a.open(out.h5["g/d"].id, b"gain"))

    def replace(out):
        out.h5["g"].attrs["unit"] = ["m", "s"]

    script = [create, lambda out: kept[0].write(np.array(2.5)), replace, lambda out: kept.clear()]
    steps = deliver(script, ["/g/d", "/g/d@gain", "/g@unit"])
    assert [{path: array.tolist() for path, array in step.items()} for step in steps] == [
        {"/g/d": 1, "/g/d@gain": 1.5, "/g@unit": "kelvin"},
        {"/g/d@gain": 2.5},
        {"/g@unit": ["m", "s"]},
        {},
    ]


def test_scalars_arrive_and_empty_datasets_are_in_the_schema(store):
    with volstream.create("run.h5", store=store) as out, volstream.follow("run.h5") as stream:
        with out.step():
            out.write("/scalar", np.float32(3))
            out.write("/no_rows", np.zeros((0, 3), "i2"))
            out.h5["null"] = h5py.Empty("f8")
            out.h5.attrs["null"] = h5py.Empty("u1")
        step = stream.next_step()
        assert list(step) == ["/scalar"]
        assert_array_equal(step["/scalar"], np.array(3, "f4"), strict=True)
        assert set(stream.schema().values()) == {
            ("/scalar", np.dtype("f4"), (), False),
            ("/no_rows", np.dtype("i2"), (0, 3), False),
            ("/null", np.dtype("f8"), None, False),
            ("/@null", np.dtype("u1"), None, True),
        }


def test_a_write_arrives_under_each_hard_link(deliver):
    def link(out):
        out.h5["alias"] = out.h5.create_dataset("g/d", (2,), "i4")
        out.h5["other"] = out.h5["g"]

    script = [link, lambda out: out.write("/g/d", [1, 2]), lambda out: out.write("/alias", [3, 4])]
    paths = ["/g/d", "/alias", "/other/d"]
    for step, values in zip(deliver(script, paths)[1:], ([1, 2], [3, 4]), strict=True):
        assert {path: array.tolist() for path, array in step.items()} == dict.fromkeys(paths, values)


def test_unusual_names_are_kept(deliver):
    names = ["/温度/é", "/with space", "/user@host", "/a[0]", "/star*"]

    def write(out):
        for n, name in enumerate(names):
            out.write(name, n)
        out.h5["user@host"].attrs["é @ x"] = 5

    paths = [*names, "/user@host@é @ x"]
    (step,) = deliver([write], paths)
    assert dict(step) == {path: n for n, path in enumerate(paths)}


@pytest.mark.parametrize("index", [np.s_[:], np.s_[1:, ::7]])
def test_direct_chunks_arrive_decoded(deliver, index):
    image = np.arange(3 * 50, dtype="u2").reshape(3, 50)
    padded = np.pad(image, ((0, 1), (0, 0)))

    def write(out):
        dataset = out.h5.create_dataset("d", image.shape, "u2", chunks=(2, 50), compression="gzip")
        dataset.id.write_direct_chunk((0, 0), zlib.compress(padded[:2]))
        dataset.id.write_direct_chunk((2, 0), padded[2:].tobytes(), filter_mask=1)

    (step,) = deliver([write], {"/d": index})
    assert_array_equal(step["/d"], image[index], strict=True)


FILTERS = {
    "lzf": {"compression": "lzf", "shuffle": True},
    "checksummed": {"compression": "gzip", "shuffle": True, "fletcher32": True},
}


@pytest.mark.parametrize("name", FILTERS)
def test_direct_chunks_of_any_installed_filter_arrive_decoded(deliver, name):
    frames = np.random.default_rng(0).integers(8, size=(2, 64, 64), dtype="u2")
    layout = {"shape": frames.shape, "dtype": "u2", "chunks": (1, 64, 64), **FILTERS[name]}
    with h5py.File("judge.h5", "w") as judge:
        source = judge.create_dataset("d", data=frames, **layout)
        chunks = [source.id.read_direct_chunk((n, 0, 0)) for n in range(2)]
    assert all(mask == 0 and len(chunk) < frames[0].nbytes for mask, chunk in chunks)

    def write(out, n):
        dataset = out.h5["d"] if n else out.h5.create_dataset("d", **layout)
        dataset.id.write_direct_chunk((n, 0, 0), chunks[n][1])

    for step in deliver([lambda out, n=n: write(out, n) for n in range(2)], "/d", tail=True):
        assert_array_equal(step["/d"], frames[step.phys][None], strict=True)


@pytest.mark.parametrize("dtype", ["u1", ">u2", "f4", "i8", "S3", "f4,i2,f8"])
def test_shuffled_chunks_of_any_element_size_arrive_as_stock_hdf5_reads_them(deliver, dtype):
    rows = np.random.default_rng(0).integers(100, size=(2, 101)).astype(dtype)
    layout = {"shape": rows.shape, "dtype": dtype, "chunks": (1, 101), "compression": "gzip", "shuffle": True}
    with h5py.File("judge.h5", "w") as judge:
        mask, chunk = judge.create_dataset("d", data=rows, **layout).id.read_direct_chunk((0, 0))

    def write(out):
        out.h5.create_dataset("d", **layout).id.write_direct_chunk((0, 0), chunk, mask)
        out.h5["d"][1] = rows[1]

    (step,) = deliver([write], "/d", deflate=1)
    assert_array_equal(step["/d"], rows, strict=True)


def test_a_chunk_that_cannot_be_decoded_raises_an_error_that_names_the_path(deliver):
    def write(out):
        dataset = out.h5.create_dataset("frames", (8,), "u2", chunks=(8,), compression="gzip")
        dataset.id.write_direct_chunk((0,), b"not deflate")

    with pytest.raises(volstream.Error, match="/frames"):
        deliver([write], "/frames")


def test_the_schema_lists_types_of_variable_length_after_links_change(store):
    with volstream.create("run.h5", store=store) as out, volstream.open("run.h5") as stream:
        with out.step():
            out.write("/g/text", ["a", "b"])
            out.h5["g/text"].attrs.update({f"note{n}": "words" for n in range(12)})
            out.h5["named"] = np.dtype([("text", TEXT)])
            out.h5.create_dataset("g/record", (1,), out.h5["named"])
        with out.step():
            out.h5.move("g", "h")
        notes = {f"/h/text@note{n}": ("O", ()) for n in range(12)}
        schema = {path: (entry.dtype.kind, entry.shape) for path, entry in stream.schema().items()}
        assert schema == {"/h/text": ("O", (2,)), "/h/record": ("V", (1,))} | notes
