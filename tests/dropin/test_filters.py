"""Detectors compress chunks themselves. With hdf5plugin's filters installed, subscribers get them decoded."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

PYTABLES = Path(sys.prefix, "envs/pytables")
(PLUGINS,) = PYTABLES.glob("lib/python3.??/site-packages/hdf5plugin/plugins")

FILTERS = {
    "bitshuffle-lz4": "Bitshuffle(cname='lz4')",
    "bitshuffle-zstd": "Bitshuffle(cname='zstd')",
    "blosc": "Blosc(cname='lz4')",
    "blosc2": "Blosc2()",
    "zstd": "Zstd()",
    "lz4": "LZ4()",
    "bzip2": "BZip2()",
    "zfp": "Zfp(reversible=True)",
}
FRAMES = np.random.default_rng(0).integers(8, size=(3, 64, 16), dtype="i4").repeat(8, axis=2)

# Stock HDF5 makes the chunks. Each step has one of every filter, and the last leaves them uncompressed.
# A writer needs no filter for that, if it gives the parameters as they are to be stored.
DETECTOR = f"""
import sys, h5py, numpy
if sys.argv[1] == "lacks filters":
    with h5py.File("judge.h5") as judge:
        found = {{name: judge[name].id.get_create_plist().get_filter(0) for name in judge}}
    assert not any(h5py.h5z.filter_avail(number) for number, *_ in found.values())
    filters = {{
        name: dict(compression=number, compression_opts=parameters, allow_unknown_filter=True)
        for name, (number, _, parameters, _) in found.items()
    }}
else:
    import hdf5plugin
    filters = {{name: eval("hdf5plugin." + call) for name, call in {FILTERS}.items()}}
frames = numpy.load("frames.npy")
layout = dict(shape=frames.shape, dtype=frames.dtype, chunks=(1, *frames.shape[1:]))
if sys.argv[1] == "judge":
    with h5py.File("judge.h5", "w") as judge:
        for name, compression in filters.items():
            judge.create_dataset(name, data=frames, **layout, **compression)
    sys.exit()
with h5py.File("judge.h5") as judge, h5py.File("run.h5", "w") as f:
    for name, compression in filters.items():
        f.create_dataset(name, **layout, **compression)
    input()
    for n, frame in enumerate(frames):
        for name in filters:
            mask, chunk = judge[name].id.read_direct_chunk((n, 0, 0))
            assert mask == 0 and len(chunk) < frame.nbytes / 2, name
            f[name].id.write_direct_chunk((n, 0, 0), *((chunk, 0) if n < 2 else (frame.tobytes(), 1)))
        f.flush()
    input()
"""

SUBSCRIBER = """
    import sys, numpy, volstream
    with volstream.follow("run.h5", {name: numpy.s_[:, 1:, ::3] for name in sys.argv[1:]}, tail=True,
                          timeout_ms=60_000) as stream:
        print("subscribed")
        steps = list(stream.steps(3))
    numpy.savez("got", **{path[1:]: numpy.concatenate([step[path] for step in steps]) for path in steps[0]})
"""


def start(spawn, python, route, plugins, detector="has filters"):
    np.save("frames.npy", FRAMES)
    subprocess.run([PYTABLES / "bin/python", "-c", DETECTOR, "judge"], check=True)
    environment = os.environ | {
        "VOL_STREAM_STORE": "none" if route == "no file" else "file",
        "HDF5_PLUGIN_PATH": os.getcwd(),
    }
    writer = spawn(
        ["h5stream", "run", "--", PYTABLES / "bin/python", "-c", DETECTOR, detector], env=environment
    )
    if route == "replay":
        writer.communicate("\n\n")
    environment = os.environ | {"HDF5_PLUGIN_PATH": str(plugins)}
    subscriber = python(
        SUBSCRIBER, *(f"/{name}" for name in FILTERS), env=environment, stderr=subprocess.PIPE
    )
    assert subscriber.stdout.readline() == "subscribed\n", subscriber.communicate()
    if route != "replay":
        print(file=writer.stdin)
    errors = subscriber.communicate()[1]
    if route != "replay":
        writer.communicate("\n")
    assert writer.returncode == 0
    return subscriber.returncode, errors


@pytest.mark.parametrize("route", ["live", "no file", "replay"])
@pytest.mark.parametrize("detector", ["has filters", "lacks filters"])
def test_direct_chunks_arrive_decoded(spawn, python, route, detector):
    status, errors = start(spawn, python, route, PLUGINS, detector)
    assert (status, errors) == (0, ""), errors
    got = np.load("got.npz")
    for name in FILTERS:
        assert_array_equal(got[name], FRAMES[:, 1:, ::3], strict=True, err_msg=name)


@pytest.mark.parametrize("route", ["live", "no file", "replay"])
def test_a_subscriber_without_the_filter_is_told_which_it_needs(spawn, python, route):
    status, errors = start(spawn, python, route, Path.cwd())
    assert status == 1
    assert "/bitshuffle-lz4" in errors.splitlines()[-1]
    assert "32008" in errors.splitlines()[-1]
    assert "HDF5_PLUGIN_PATH" in errors.splitlines()[-1]
