"""What the tests' simulation holds at each step, and how it is divided."""

import h5py
import numpy as np

ROWS, COLUMNS = 37, 150
REWRITTEN = "/field", "/collective", "/cyclic", "/packed_field"
APPENDED = "/frames", "/packed_frames"


def field(step):
    return (step + 1) * 10_000 + np.arange(ROWS * COLUMNS, dtype="i8").reshape(ROWS, COLUMNS)


def block(rank, ranks):
    """The blocks are uneven, and with over two ranks the second has none."""
    owners = [each for each in range(ranks) if ranks < 3 or each != 1]
    if rank not in owners:
        return np.s_[0:0, 0:0]
    index, bands = owners.index(rank), (len(owners) + 1) // 2
    edges = [band + round((ROWS - bands) * (band / bands) ** 1.5) for band in range(bands + 1)]
    cut = COLUMNS if index // 2 * 2 + 1 == len(owners) else 40 + 7 * (index // 2)
    return np.s_[
        edges[index // 2] : edges[index // 2 + 1], slice(cut, COLUMNS) if index % 2 else slice(0, cut)
    ]


def slab(index, count):
    return np.s_[:, COLUMNS * index // count : COLUMNS * (index + 1) // count]


def put(dataset, where, values, collective=False):
    """h5py itself skips an empty write, and so cannot make one that is collective."""
    values = np.ascontiguousarray(values)
    file_space, memory_space = dataset.id.get_space(), h5py.h5s.create_simple(values.shape)
    if values.size:
        ranges = [range(*part.indices(length)) for part, length in zip(where, dataset.shape, strict=True)]
        file_space.select_hyperslab(
            *zip(*((each.start, len(each), each.step) for each in ranges), strict=True)
        )
    else:
        file_space.select_none()
    transfer = h5py.h5p.create(h5py.h5p.DATASET_XFER)
    transfer.set_dxpl_mpio(h5py.h5fd.MPIO_COLLECTIVE if collective else h5py.h5fd.MPIO_INDEPENDENT)
    dataset.id.write(memory_space, file_space, values, dxpl=transfer)


def write_step(file, comm, step):
    if "field" not in file:
        shape, grows = (ROWS, COLUMNS), {"shape": (0, ROWS, COLUMNS), "maxshape": (None, ROWS, COLUMNS)}
        file.create_dataset("field", shape, "i8")
        file.create_dataset("cyclic", shape, ">i8")
        file.create_dataset("collective", shape, "i8", chunks=(10, 64), fillvalue=-1)
        file.create_dataset("packed_field", shape, "i8", chunks=(16, 100), compression="gzip")
        file.create_dataset("frames", dtype="i8", chunks=(3, 20, COLUMNS), **grows)
        file.create_dataset("packed_frames", dtype="i8", chunks=(2, 20, 80), compression="gzip", **grows)
    mine, values = block(comm.rank, comm.size), field(step)
    put(file["field"], mine, values[mine])
    put(file["collective"], mine, values[mine], collective=True)
    put(file["packed_field"], mine, values[mine], collective=True)
    every = np.s_[comm.rank :: comm.size, :]
    put(file["cyclic"], every, values[every])
    for path in APPENDED:
        file[path].resize(step + 1, axis=0)
        put(file[path], (slice(step, step + 1), *mine), values[mine], collective="packed" in path)
    file.attrs["step"] = step
    file.create_group(f"mark{step}")
    if f"mark{step - 2}" in file:
        del file[f"mark{step - 2}"]


def check_file(file, step):
    assert file.attrs["step"] == step
    assert {name for name in file if "mark" in name} == {
        f"mark{n}" for n in range(max(step - 1, 0), step + 1)
    }
    for path in REWRITTEN:
        np.testing.assert_array_equal(file[path], field(step), path)
    for path in APPENDED:
        np.testing.assert_array_equal(file[path], [field(n) for n in range(step + 1)], path)


def selections(where=np.s_[:, :]):
    return dict.fromkeys(REWRITTEN, where) | dict.fromkeys(APPENDED, (slice(None), *where)) | {"/@step": None}


def check_step(step, where=np.s_[:, :]):
    """For a subscriber with `selections(where)` and `tail`."""
    assert step["/@step"] == step.phys
    for path in REWRITTEN + APPENDED:
        assert not np.ma.isMaskedArray(step[path]), path
        expected = field(step.phys)[where]
        np.testing.assert_array_equal(step[path], expected[None] if path in APPENDED else expected, path)
    return step.phys
