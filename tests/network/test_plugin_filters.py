"""hdf5plugin's filters on the wire: as a subscriber's compression, and in a detector's own chunks."""

import ast
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import volstream

(PLUGINS,) = Path(sys.prefix, "envs/pytables").glob("lib/python3.??/site-packages/hdf5plugin/plugins")
FILTERS = {
    "zstd": (32015, [3]),
    "lz4": (32004, [0]),
    "bitshuffle": (32008, [0, 2]),
    "blosc": (32001, [0, 0, 0, 0, 5, 1, 1]),
}
FRAME = np.random.default_rng(0).integers(8, size=(256, 16), dtype="i4").repeat(32, axis=1)


@pytest.fixture
def with_plugins():
    np.save("frame.npy", FRAME)
    return os.environ | {"HDF5_PLUGIN_PATH": str(PLUGINS)}


@pytest.mark.parametrize("name", FILTERS)
def test_a_subscriber_may_choose_any_filter(serve, forward, python, with_plugins, name):
    code = f"""
        import sys, numpy, volstream
        compression = dict(zip(["compression", "compression_opts"], {FILTERS[name]}))
        (step,) = volstream.follow(sys.argv[1], compression=compression)
        print((step["/frame"] == numpy.load("frame.npy")).all())
    """
    with volstream.create("run.h5") as out, out.step():
        out.write("/frame", FRAME)
    wire = forward(serve(env=with_plugins).port)
    assert python(code, wire.address("run.h5"), env=with_plugins).stdout.readline() == "True\n"
    assert len(wire.down) < FRAME.nbytes / 4


@pytest.mark.parametrize("from_step", [None, 0])
def test_compressed_chunks_pass_through_a_relay_that_has_no_filter(wire, python, with_plugins, from_step):
    """With `from_step`, they were written before anyone subscribed, and so come from the file."""
    code = f"""
        import sys, h5py, numpy, volstream
        frame, chunks = numpy.load("frame.npy"), []
        follow = lambda: volstream.follow(sys.argv[1], from_step={from_step})
        with h5py.File("judge.h5", "w") as judge, volstream.create("run.h5") as out:
            stream = follow() if {from_step} is None else None
            with out.step():
                for name, (number, parameters) in {FILTERS}.items():
                    layout = dict(chunks=frame.shape, compression=number, compression_opts=tuple(parameters))
                    stored = judge.create_dataset(name, data=frame, **layout)
                    chunks.append(stored.id.read_direct_chunk((0, 0))[1])
                    dataset = out.h5.create_dataset(name, frame.shape, frame.dtype, **layout)
                    dataset.id.write_direct_chunk((0, 0), chunks[-1])
        (step,) = stream or follow()
        print(([bool((array == frame).all()) for array in step.values()], chunks))
    """
    equal, chunks = ast.literal_eval(python(code, wire.address("run.h5"), env=with_plugins).stdout.readline())
    assert equal == [True] * len(FILTERS)
    assert all(chunk in wire.down for chunk in chunks)
    assert len(wire.down) < sum(map(len, chunks)) + 2048
