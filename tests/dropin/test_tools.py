"""HDF5's own tools under the connector, judged by what they do natively with a native file."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

RUN = ["h5stream", "run", "--"]

# With "live" it stops inside a second step, which nobody may see.
WRITER = """
import sys, h5py, numpy
with h5py.File("run.h5", "w", libver=sys.argv[2], userblock_size=512) as f:
    x = f.create_dataset("g/x", data=numpy.arange(600).reshape(20, 30), maxshape=(None, 30), compression=4)
    f["text"] = ["one", "två"]
    f["type"] = numpy.dtype([("a", "i2"), ("b", "f8", (2,))])
    f.create_dataset("records", data=numpy.ones(3, f["type"].dtype), dtype=f["type"])
    f.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))[1] = [1, 2, 3]
    f.create_dataset("objects", data=[x.ref, f["g"].ref], dtype=h5py.ref_dtype)
    f.create_dataset("regions", data=[x.regionref[1:3, 4:6]], dtype=h5py.regionref_dtype)
    f["scale"] = numpy.arange(30.0)
    f["scale"].make_scale("position")
    x.dims[1].attach_scale(f["scale"])
    x.attrs.update(units="m", limits=[0, 600])
    f["hard"], f["soft"], f["dangling"] = x, h5py.SoftLink("/g/x"), h5py.SoftLink("/nowhere")
    with h5py.File("other.h5", "w") as other:
        other["y"], other["z"] = [4, 5, 6], [4, 0, 6]
    f["external"] = h5py.ExternalLink("other.h5", "/y")
    layout = h5py.VirtualLayout((3,), "i8")
    layout[:] = h5py.VirtualSource("other.h5", "y", (3,))
    f.create_virtual_dataset("virtual", layout)
    f.flush()
    if sys.argv[1] == "live":
        x[:] = -1
        x.resize((2000, 30))
        x[20:] = numpy.random.default_rng(0).integers(1 << 60, size=(1980, 30))
        f["late"] = numpy.ones(1 << 16)
        del f["text"]
        print(flush=True)
        input()
"""

# Each has the commands that show its result, which run natively.
COMMANDS = [
    ["h5ls -r -d run.h5"],
    ["h5ls -r -v --follow-symlinks run.h5"],
    ["h5ls run.h5/missing"],
    ["h5dump -p -R run.h5"],
    ["h5dump -n 1 run.h5"],
    ["h5dump -d /g/x -s 2,3 -c 4,5 run.h5"],
    ["h5dump missing.h5"],
    ["h5diff -v run.h5 ../copy/run.h5"],
    ["h5diff -r run.h5 other.h5 /virtual /z"],
    ["h5diff -v run.h5 run.h5 /g/x /hard"],
    ["h5repack -l virtual:CONTI run.h5 plain.h5", "h5dump -p -R plain.h5"],
    ["h5repack -f SHUF -f GZIP=6 -l g/x:CHUNK=5x5 run.h5 packed.h5", "h5dump -p -R packed.h5"],
    ["h5copy -f ref -i run.h5 -o copied.h5 -s /g -d /h", "h5dump copied.h5"],
    ["h5stat -g -d -A run.h5"],
]


def outcomes(folder, prefix):
    def outcome(command):
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        # Times and addresses differ, and h5dump prints a pointer for each reference.
        lines = re.sub(
            r"(Modified:|Location:|OFFSET).*|(?<=DATASET )\d+|(?<=GROUP )\d+", "", result.stdout
        ).splitlines()
        return result.returncode, lines, result.stderr

    return {
        tool: [outcome([*prefix, *tool.split()]), *(outcome(command.split()) for command in shown)]
        for tool, *shown in COMMANDS
    }


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("state", ["closed", "live", "crashed"])
def test_the_tools_show_the_last_step_as_they_would_a_native_file(spawn, state, libver):
    for folder in "native", "ours":
        os.mkdir(folder)
    subprocess.run([sys.executable, "-c", WRITER, "closed", libver], cwd="native", check=True)
    shutil.copytree("native", "copy")
    # With the variables alone, nothing recovers the file.
    variables = subprocess.check_output([*RUN, "printenv", "HDF5_PLUGIN_PATH"], text=True).strip()
    environment = os.environ | {"HDF5_VOL_CONNECTOR": "vol-stream", "HDF5_PLUGIN_PATH": variables}
    command = [sys.executable, "-c", WRITER, "closed" if state == "closed" else "live", libver]
    writer = spawn(command, cwd="ours", env=environment)
    writer.stdout.readline()
    if state == "crashed":
        writer.kill()
    if state != "live":
        assert writer.wait() == (0 if state == "closed" else -9)
    before = Path("ours/run.h5").read_bytes()

    expected = outcomes("native", [])
    assert [tool for tool, results in expected.items() if results[0][0] != 0] == [
        "h5ls run.h5/missing",
        "h5dump missing.h5",
        "h5diff -r run.h5 other.h5 /virtual /z",
    ]
    for tool, results in outcomes("ours", RUN).items():
        for result, native in zip(results, expected[tool], strict=True):
            assert result[1] == native[1], tool
            assert result == native, tool
    if state != "live":
        assert Path("ours/run.h5").read_bytes() == before
    stock = subprocess.run(["h5dump", "run.h5"], cwd="ours", capture_output=True)
    assert (stock.returncode == 0) == (state == "closed")


APPENDER = """
import sys, h5py
with h5py.File("run.h5", "w", libver="latest") as f:
    x = f.create_dataset("x", (0,), "i4", maxshape=(None,))
    f.flush()
    if sys.argv[1] == "swmr":
        f.swmr_mode = True
    for value in 101, 202, 303:
        x.resize((len(x) + 1,))
        x[-1] = value
        input("written\\n")
        x.flush()
    input()
"""


def read_until(process, text):
    lines = []
    while not lines or text not in lines[-1]:
        lines.append(process.stdout.readline().strip())
        assert lines[-1] or process.poll() is None, lines
    return lines


@pytest.mark.parametrize(("mode", "prefix"), [("plain", RUN), ("swmr", RUN), ("swmr", [])])
def test_h5watch_follows_a_live_file(spawn, mode, prefix):
    writer = spawn([*RUN, sys.executable, "-c", APPENDER, mode])
    assert writer.stdout.readline() == "written\n"
    watch = spawn([*prefix, "stdbuf", "-oL", "h5watch", "run.h5/x"])
    read_until(watch, "Monitoring dataset")
    for count, value in enumerate((101, 202, 303)):
        print(file=writer.stdin)
        lines = read_until(watch, f"({count})")
        assert f"dimension 0: {count}->{count + 1} (increases)" in lines
        assert lines[-1].split() == [f"({count})", str(value)]
    writer.communicate("\n")
    assert writer.returncode == 0
    watch.terminate()
    assert watch.wait() == 0


def test_h5watch_opens_a_finished_file(spawn):
    subprocess.run([*RUN, sys.executable, "-c", APPENDER, "plain"], input=b"\n" * 4, check=True)
    watch = spawn([*RUN, "stdbuf", "-oL", "h5watch", "run.h5/x"])
    assert read_until(watch, "Monitoring dataset")[0] == 'Opened "run.h5" with sec2 driver.'
