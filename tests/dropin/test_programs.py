"""Programs on other people's libraries. Each frame is one step, and the file is as a native run's."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import volstream

FRAMES = 5
PYTABLES_PYTHON = Path(sys.prefix, "envs/pytables/bin/python")
RUN = ["h5stream", "run"]

# Each program waits once it has a file, and writes n everywhere in frame n.
NETCDF = """
import sys, netCDF4
with netCDF4.Dataset(sys.argv[1], "w") as f:
    f.createDimension("time", None)
    f.createDimension("x", 3)
    f.createVariable("time", "f8", ("time",)).units = "s"
    f.createVariable("field", "f4", ("time", "x"), zlib=True)
    f.createVariable("label", str, ("time",))
    input()
    for n in range({frames}):
        f["time"][n], f["field"][n], f["label"][n] = n, n, str(n)
        {end}
"""

NETCDF_REOPENING = (
    NETCDF[: NETCDF.index("    input()")]
    + """
input()
for n in range({frames}):
    with netCDF4.Dataset(sys.argv[1], "a") as f:
        f["time"][n], f["field"][n], f["label"][n] = n, n, str(n)
"""
)

PYTABLES = """
import sys, numpy, tables
with tables.open_file(sys.argv[1], "w") as f:
    field = f.create_earray("/", "field", tables.Float32Atom(), (0, 3), filters=tables.Filters(1))
    log = f.create_table("/", "log", numpy.dtype([("n", "i8")]))
    input()
    for n in range({frames}):
        field.append([[n] * 3])
        {end}
"""

OPENPMD = """
import sys, numpy, openpmd_api as io
series = io.Series(sys.argv[1], io.Access.create)
series.date = "2000-01-01 00:00:00 +0000"
for n in range({frames}):
    iteration = series.write_iterations()[n]
    for axis in "xy":
        data = numpy.full(3, n, "f4")
        iteration.meshes["E"][axis].reset_dataset(io.Dataset(data.dtype, data.shape))
        iteration.meshes["E"][axis].store_chunk(data)
    iteration.close()
series.close()
"""


def start(spawn, code, rule, python=sys.executable, end=""):
    """Runs the program natively to its end, and starts it under the connector."""
    command = [python, "-c", code.format(frames=FRAMES, end=end)]
    subprocess.run([*command, "native.h5"], input=b"\n", check=True)
    return spawn([*RUN, "--step-on", rule, "--", *command, "run.h5"])


def follow(writer, paths, **options):
    """The steps that have any of `paths`, taken live."""
    with volstream.follow("run.h5", paths, tail=True, from_step=0, timeout_ms=60_000, **options) as stream:
        print(file=writer.stdin)
        steps = []
        for step in filter(len, stream):
            steps.append({path: array.tolist() for path, array in step.items()})
            if len(steps) == FRAMES:
                break
    assert writer.wait() == 0
    return steps


def assert_same_as_native():
    def dump(name):
        """With every property list. h5dump prints a pointer for each reference."""
        text = subprocess.check_output(["h5dump", "-p", name], text=True).replace(name, "")
        return re.sub(r"DATASET \d+", "DATASET", text).splitlines()

    assert dump("run.h5") == dump("native.h5")


@pytest.mark.parametrize(
    ("code", "end", "rule"),
    [(NETCDF, "f.sync()", "flush"), (NETCDF, "", "extend"), (NETCDF_REOPENING, "", "flush")],
    ids=["sync", "no sync", "reopening"],
)
def test_netcdf4(spawn, code, end, rule):
    steps = follow(start(spawn, code, rule, end=end), ["/time", "/field", "/label"], reopen=True)
    assert steps == [{"/time": [n], "/field": [[n] * 3], "/label": [str(n)]} for n in range(FRAMES)]
    assert_same_as_native()


def test_ncdump_sees_only_whole_records_of_a_live_file(spawn):
    code = NETCDF.format(frames=FRAMES, end="f.sync() if n < 3 else input('unsynced\\n')")
    writer = spawn([*RUN, "--", sys.executable, "-c", code, "run.h5"])
    print(file=writer.stdin)
    assert writer.stdout.readline() == "unsynced\n"
    dump = subprocess.check_output([*RUN, "--", "ncdump", "run.h5"], text=True)
    assert " time = 0, 1, 2 ;" in dump
    assert ' label = "0", "1", "2" ;' in dump


@pytest.mark.parametrize(
    ("end", "rule"),
    [
        ("log.append([(n,)]); f.flush()", "flush"),
        ("log.append([(n,)])", "extend"),
        ("log.row['n'] = n; log.row.append(); f.flush()", "write:/log"),
    ],
)
def test_pytables(spawn, end, rule):
    writer = start(spawn, PYTABLES, rule, PYTABLES_PYTHON, end)
    steps = follow(writer, ["/field", "/log"])
    assert steps == [{"/field": [[n] * 3], "/log": [(n,)]} for n in range(FRAMES)]
    assert_same_as_native()


@pytest.mark.hdf5_2
def test_openpmd(spawn):
    assert start(spawn, OPENPMD, "create:/data/*").wait() == 0
    steps = [step for step in volstream.follow("run.h5") if len(step)]
    assert [{path: array.tolist() for path, array in step.items()} for step in steps] == [
        {f"/data/{n}/meshes/E/{axis}": [n] * 3 for axis in "xy"} for n in range(FRAMES)
    ]
    # Every step is a series that openPMD's own reader accepts.
    for n, step in enumerate(steps):
        subprocess.run(["h5stream", "export", "run.h5", f"at{n}.h5", "--step", str(step.phys)], check=True)
    code = f"""if True:
        import openpmd_api as io
        for n in range({FRAMES}):
            assert list(io.Series(f"at{{n}}.h5", io.Access.read_only).iterations) == list(range(n + 1))
    """
    subprocess.run([sys.executable, "-c", code], check=True)
    assert_same_as_native()
