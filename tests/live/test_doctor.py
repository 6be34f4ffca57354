"""`h5stream doctor` finds each mismatch, and the fix that it gives works."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import h5py


def doctor(*options, after="true", **variables):
    """Returns its status and what it prints. `after` is a shell command that comes first."""
    command = ["sh", "-c", after + '; exec h5stream doctor "$@"', "sh", *options]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def test_a_sound_installation_has_no_problems():
    status, report = doctor()
    assert status == 0, report
    assert f"libhdf5    {h5py.version.hdf5_version}" in report
    assert f"{h5py.__version__} shares this libhdf5" in report
    assert re.search("ok +filters +deflate, shuffle", report) and re.search("ok +viewer", report)


def test_a_connector_that_hdf5_would_not_find_is_mended_by_the_fix():
    status, report = doctor(HDF5_VOL_CONNECTOR="vol-stream")
    assert status == 1 and re.search("PROBLEM +plugin", report)
    fix = re.search("Fix: (export .*)", report)[1]
    status, report = doctor(after=fix, HDF5_VOL_CONNECTOR="vol-stream")
    assert status == 0 and re.search("ok +plugin", report)


def test_an_h5py_with_its_own_libhdf5_is_told_apart():
    status, report = doctor("--python", f"{sys.prefix}/envs/pytables/bin/python", PYTHONPATH="")
    assert status == 1
    assert re.search(r"PROBLEM +h5py .* uses another libhdf5, .*envs/pytables/lib/libhdf5.*\n +Fix: ", report)
    assert re.search("note +volstream +is not installed", report)


def test_filter_plugins_are_listed_and_a_broken_one_is_named():
    plugins = next(Path(sys.prefix).glob("envs/pytables/lib/python*/site-packages/hdf5plugin/plugins"))
    report = doctor(HDF5_PLUGIN_PATH=str(plugins))[1]
    assert re.search(r"ok +filters .*\(32008\)", report), report
    Path("it's here").mkdir()
    shutil.copy(__file__, "it's here/libbroken.so")
    status, report = doctor(HDF5_PLUGIN_PATH="it's here")
    assert status == 1 and re.search("PROBLEM +filters +cannot load it's here/libbroken.so", report)


def test_bad_settings_and_a_bad_python_are_named():
    status, report = doctor(VOL_STREAM_SYNC="often", HDF5_PLUGIN_PRELOAD="::")
    assert status == 1 and "2 problems" in report
    assert "VOL_STREAM_SYNC" in report and "HDF5_PLUGIN_PRELOAD turns plugins off" in report
    status, report = doctor("--python", "no-such-python")
    assert status == 2 and "cannot run 'no-such-python'" in report
