"""Runs another project's tests, and saves what each did as JSON.

    record_suite.py OUT FOLDER pytest ARGUMENT...
    record_suite.py OUT FOLDER unittest MODULE[:PATTERN]...     each with a suite()

Besides its outcome, a test's record has the type and errno of every exception that reached code under
FOLDER. So a test that passes with either of two types, or that catches one, still shows the difference.
"""

import ctypes
import fnmatch
import importlib
import json
import os
import sys
import unittest
from collections import defaultdict
from pathlib import Path

out, folder, runner, *arguments = sys.argv[1:]
records = defaultdict(set)
running = None


def on_raise(code, _offset, error):
    if (
        running
        and code.co_filename.startswith(folder)
        and not isinstance(error, StopIteration | GeneratorExit)
    ):
        records[running].add(f"raised {type(error).__name__} {getattr(error, 'errno', None)}")


class PytestRecorder:
    def pytest_runtest_logstart(self, nodeid):
        global running
        running = nodeid

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            records[report.nodeid].add(report.outcome)

    def pytest_collectreport(self, report):
        if not report.passed:
            records[report.nodeid].add(report.outcome)


def each_test(suite):
    for test in suite:
        yield from each_test(test) if isinstance(test, unittest.TestSuite) else [test]


def run_unittest(name):
    global running
    module, _, pattern = name.partition(":")
    for test in each_test(importlib.import_module(module).suite()):
        if fnmatch.fnmatch(test.id(), pattern or "*"):
            running, result = test.id(), unittest.TestResult()
            unittest.TestSuite([test]).run(result)
            for _, traceback in result.errors + result.failures:
                print(running, traceback)
            outcome = "skipped" if result.skipped else "passed" if result.wasSuccessful() else "failed"
            records[running].add(outcome)


def connector_name():
    """Of a new file, from the one libhdf5 that the tests have loaded."""
    maps = Path("/proc/self/maps").read_text().splitlines()
    (library,) = {line.split(maxsplit=5)[-1] for line in maps if "/libhdf5.so" in line}
    hdf5, default, name = ctypes.CDLL(library), ctypes.c_int64(0), ctypes.create_string_buffer(64)
    hdf5.H5Fcreate.restype = ctypes.c_int64
    file = ctypes.c_int64(hdf5.H5Fcreate(os.fsencode(out + ".h5"), 2, default, default))
    hdf5.H5VLget_connector_name(file, name, len(name))
    hdf5.H5Fclose(file)
    return name.value.decode()


# A test that spawns a process imports this file there.
if __name__ == "__main__":
    sys.monitoring.use_tool_id(4, "record_suite")
    sys.monitoring.register_callback(4, sys.monitoring.events.RAISE, on_raise)
    sys.monitoring.set_events(4, sys.monitoring.events.RAISE)
    if runner == "pytest":
        import pytest

        pytest.main(arguments, plugins=[PytestRecorder()])
    else:
        for name in arguments:
            run_unittest(name)
    running = None
    listed = Path(os.environ.get("VOL_STREAM_RUN_LIST", os.devnull)).read_bytes()
    streams = sum(map(bool, listed.split(b"\0")))
    Path(out).write_text(
        json.dumps({"connector": connector_name(), "streams": streams, "tests": records}, default=sorted)
    )
