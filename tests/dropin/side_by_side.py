"""Running one program natively and under the connector, which must not change what it sees."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import volstream

RUN = ["h5stream", "run", "--"]

# What every program starts with.
PRELUDE = """
import os, sys, h5py, numpy

def attempt(action):
    "Prints what an action returns, or how it fails."
    try:
        print(action())
    except Exception as error:
        print(type(error).__name__, getattr(error, "errno", None))

def append(f, value):
    x = f["x"] if "x" in f else f.create_dataset("x", (0,), "i8", maxshape=(None,), chunks=(256,))
    x.resize((len(x) + 1,))
    x[-1] = value

def write(name, values, mode="w", **options):
    "Appends each value, and flushes."
    with h5py.File(name, mode, **options) as f:
        for value in values:
            append(f, value)
            f.flush()

def read(name, **options):
    with h5py.File(name, "r", **options) as f:
        return f["x"][:].tolist()

def become_nobody():
    "Root may write anywhere. The first file loads the connector, which nobody may be able to reach."
    write("first.h5", [0])
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(65534)
        os.setuid(65534)
"""


def program(code):
    return PRELUDE + textwrap.dedent(code)


def run(code, *arguments, prefix=RUN, folder=".", env=None):
    command = [*prefix, sys.executable, "-u", "-c", program(code), *map(str, arguments)]
    result = subprocess.run(command, cwd=folder, env=os.environ | (env or {}), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def same_as_native(code, *arguments, warnings=0, env=None):
    """Returns the lines that both runs print. The connector's run is in the current folder."""
    Path("native").mkdir()
    native = run(code, *arguments, prefix=[], folder="native", env=env)
    ours = run(code, *arguments, env=env)
    assert ours.stdout == native.stdout, ours.stderr
    complaints = ours.stderr.splitlines()
    assert [line for line in complaints if not line.startswith("vol-stream: ")] == native.stderr.splitlines()
    assert sum(line.startswith("vol-stream: ") for line in complaints) == warnings, ours.stderr
    return ours.stdout.splitlines()


def rows(path, name="/x"):
    """The rows that each step of a finished stream wrote."""
    with volstream.follow(path, name, tail=True, timeout_ms=0) as stream:
        return [step[name].tolist() if name in step else [] for step in stream]


def beside(path="."):
    """What is in a folder, apart from the native run."""
    return sorted(set(os.listdir(path)) - {"native"})
