"""Other projects' own tests do the same under the connector as natively, one by one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

PYTABLES = Path(sys.prefix, "envs/pytables")

# PYTABLES_MODULES="tables.tests.test_suite" runs all of it, which takes minutes.
PYTABLES_MODULES = os.environ.get("PYTABLES_MODULES", "").split() or [
    "tables.tests.test_attributes",
    "tables.tests.test_basics",
    "tables.tests.test_direct_chunk",
    "tables.tests.test_do_undo",
    "tables.tests.test_earray:*Blosc2*",
    "tables.tests.test_links",
    "tables.tests.test_tables:*.CompressBlosc2TablesTestCase.*",
    "tables.tests.test_vlarray:*Basic*",
]


def record(side, python, folder, arguments, copied=None):
    work = Path(side).resolve()
    shutil.copytree(copied, work, ignore=shutil.ignore_patterns("__init__.py")) if copied else work.mkdir()
    prefix = ["h5stream", "run", "--"] if side == "vol-stream" else []
    out = Path(f"{side}.json").resolve()
    environment = os.environ | {
        "HOME": str(work),  # PyTables keeps a cache there, which the first side would fill for the second
        "TMPDIR": str(work),
        # Some tests run pytest again, which would find this project's settings above the environment.
        "PYTEST_ADDOPTS": f"-q -c {os.devnull} -p no:cacheprovider",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONHASHSEED": "0",
    }
    script = Path(__file__).with_name("record_suite.py")
    command = [*prefix, python, "-P", script, out, folder or work, *arguments]
    subprocess.run(command, cwd=work, env=environment, check=True)
    recorded = json.loads(out.read_text())
    assert recorded["connector"] == side
    return recorded


def compare(*arguments, passes, streams):
    """`passes` and `streams` are the fewest that show that the suite ran, and ran through the store."""
    native, ours = (record(side, *arguments) for side in ("native", "vol-stream"))
    assert sum("passed" in events for events in native["tests"].values()) >= passes
    assert ours["tests"].keys() == native["tests"].keys()
    different = {
        name: f"natively {events}, but {ours['tests'][name]}"
        for name, events in native["tests"].items()
        if ours["tests"][name] != events
    }
    assert not different, json.dumps(different, indent=1)
    assert ours["streams"] >= streams


def test_h5py():
    package = Path(h5py.__file__).parent
    arguments = [
        "pytest",
        package / "tests",
        "--rootdir",
        package,
        "--ignore",
        package / "tests/test_ros3.py",
    ]
    arguments += ["-m", "not mpi"]
    compare(sys.executable, package, arguments, passes=850, streams=500)


def test_netcdf4():
    tests = Path(sys.prefix, "etc/conda/test-files/netcdf4/1/test")
    # One needs the network, and the other writes 4 GB in a format that is not HDF5.
    arguments = ["pytest", "--rootdir", ".", "--ignore", "test_dap.py", "--ignore", "test_cdf5.py"]
    compare(sys.executable, None, arguments, tests, passes=90, streams=100)


@pytest.mark.timeout(3600 if "PYTABLES_MODULES" in os.environ else 300)
def test_pytables():
    compare(
        PYTABLES / "bin/python",
        PYTABLES / "lib/python3.13/site-packages/tables",
        ["unittest", *PYTABLES_MODULES],
        passes=20 * len(PYTABLES_MODULES),
        streams=20 * len(PYTABLES_MODULES),
    )
