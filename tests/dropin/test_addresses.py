"""Programs that ask HDF5 where their data is, and read it from the file themselves."""

import pytest

PROGRAM = """
    import h5py, numpy
    def by_iteration(x):
        found = []
        x.id.chunk_iter(found.append)
        return found[0].byte_offset
    with h5py.File("run.h5", "w", userblock_size=512) as f:
        f["before"] = numpy.ones(1000)
        x = f.create_dataset("x", ({size},), "i8", chunks={chunks})
        for n in range(1, 4):
            x[:] = n
            f.flush()
            assert numpy.fromfile("run.h5", "i8", len(x), offset={address}).tolist() == [n] * len(x), n
"""


@pytest.mark.parametrize(
    ("size", "chunks", "address"),
    [
        (4, None, "x.id.get_offset()"),
        (4096, None, "x.id.get_offset()"),
        (4096, (4096,), "x.id.get_chunk_info(0).byte_offset"),
        (4, (4,), "x.id.get_chunk_info_by_coord((0,)).byte_offset"),
        (4096, (4096,), "by_iteration(x)"),
    ],
)
def test_what_is_committed_is_at_the_address_that_hdf5_gives(python, size, chunks, address):
    code = PROGRAM.format(size=size, chunks=chunks, address=address)
    assert python(code, prefix=["h5stream", "run", "--"]).wait() == 0
