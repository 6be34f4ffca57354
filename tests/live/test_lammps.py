"""An unmodified LAMMPS, judged by a native run of the same input."""

import subprocess

import h5py
import numpy as np
import pytest
import volstream

pytestmark = pytest.mark.hdf5_2

GROUP = "/particles/all"
PATHS = [f"{GROUP}/{name}/{part}" for name in ("position", "velocity") for part in ("value", "step", "time")]


@pytest.fixture
def lammps(root):
    return ["lmp", "-in", str(root / "examples/lammps/in.melt"), "-screen", "none", "-log", "none"]


def test_each_frame_is_one_step_and_the_file_equals_a_native_run(lammps, spawn):
    subprocess.run([*lammps, "-var", "out", "native.h5"], check=True)
    writer = spawn(["h5stream", "run", "--step-on", "extend", "--", *lammps])
    with volstream.follow("melt.h5", f"{GROUP}/*", tail=True, from_step=0) as stream:
        frames = list(stream)
        assert stream.state == "closed"
    assert writer.wait() == 0

    with h5py.File("native.h5") as native:
        assert [frame.phys for frame in frames] == list(range(41))
        for index, frame in enumerate(frames):
            for path in PATHS:
                assert frame.first_row[path] == index
                np.testing.assert_array_equal(frame[path], native[path][index : index + 1], strict=True)
    assert subprocess.run(["h5diff", "-c", "native.h5", "melt.h5"], capture_output=True).stdout == b""
    subprocess.run(["h5diff", "native.h5", "melt.h5"], check=True)


def test_frames_are_views_of_the_arena(root, spawn):
    # LAMMPS reads its commands from the pipe, so it runs only once there is a subscriber.
    writer = spawn(["h5stream", "run", "--step-on", "extend", "--", "lmp", "-screen", "none", "-log", "none"])
    setup, run = (root / "examples/lammps/in.melt").read_text().split("run 1000")
    print(setup, file=writer.stdin)
    with volstream.follow("melt.h5", f"{GROUP}/*", tail=True, timeout_ms=60_000) as stream:
        writer.communicate("run 100" + run)
        for frame in stream:
            last = frame[f"{GROUP}/position/value"]
        with open("/proc/self/maps") as maps:
            arenas = [line.split()[0].split("-") for line in maps if "vol-stream-arena" in line]
    assert any(int(begin, 16) <= last.ctypes.data < int(end, 16) for begin, end in arenas)


def test_the_example_prints_every_frame(root):
    output = subprocess.run(
        [root / "examples/lammps/run.sh"], check=True, capture_output=True, text=True
    ).stdout
    assert [line.split(":")[0] for line in output.splitlines()] == [f"timestep {25 * n:5}" for n in range(41)]
