"""SWMR programs that know nothing of vol-stream, and do one statement at a time."""

import json
import subprocess

import h5py
import numpy as np

FILE = "run.h5"

# Each line of input is run, and answered with its value or its error.
PUPPET = """
import json, os, sys, h5py, numpy

def row(n):
    return numpy.random.default_rng(n).integers(1, 1 << 60, 300)

def create(name, start="call"):
    global f, x, y, count
    if start == "create":
        access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        access.set_libver_bounds(h5py.h5f.LIBVER_LATEST, h5py.h5f.LIBVER_LATEST)
        flags = h5py.h5f.ACC_TRUNC | h5py.h5f.ACC_SWMR_WRITE
        f = h5py.File(h5py.h5f.create(name.encode(), flags, fapl=access))
    else:
        f = h5py.File(name, "w", libver="latest")
    x = f.create_dataset("x", (0,), "i8", maxshape=(None,), chunks=(64,))
    y = f.create_dataset("y", (0, 300), "i8", maxshape=(None, 300), chunks=(4, 300))
    count = f.create_dataset("count", data=0)
    if start == "call":
        f.swmr_mode = True
    elif start in ("create", "never"):
        f.flush()
    else:
        f.close()
        reopen(name)

def reopen(name, swmr=True):
    global f, x, y, count
    f = h5py.File(h5py.h5f.open(name.encode(), h5py.h5f.ACC_RDWR | swmr * h5py.h5f.ACC_SWMR_WRITE))
    x, y, count = f["x"], f["y"], f["count"]

def record():
    n = len(x)
    for dataset, value in (x, n + 1), (y, row(n)):
        dataset.resize(n + 1, 0)
        dataset[n] = value
        dataset.flush()
    count[()] = n + 1
    count.flush()

def follow(name):
    global f, x, y, count
    f = h5py.File(name, "r", swmr=True)
    x, y, count = f["x"], f["y"], f["count"]

def lengths():
    for dataset in x, y, count:
        dataset.refresh()
    return len(x), len(y), int(count[()])

for line in sys.stdin:
    try:
        scope = {}
        exec(line, globals(), scope)
        print(json.dumps([scope.get("answer"), None]))
    except Exception as error:
        print(json.dumps([None, str(error)]))
"""


class RefusedError(Exception):
    pass


class Puppet:
    def __init__(self, python, environment=None):
        self.process = python(PUPPET, env=environment, stderr=subprocess.PIPE)

    def send(self, statement):
        print(statement, file=self.process.stdin)

    def __call__(self, statement):
        self.send(statement)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        answer, error = json.loads(line)
        if error is not None:
            raise RefusedError(error)
        return answer

    def kill(self):
        self.process.kill()
        self.process.wait()


def row(n):
    return np.random.default_rng(n).integers(1, 1 << 60, 300)


def records(f):
    """How many whole records a file has. Fails if it has anything else."""
    count = int(f["count"][()])
    assert f["x"][:].tolist() == list(range(1, count + 1))
    assert np.array_equal(f["y"][:], np.reshape([row(n) for n in range(count)], (count, 300)))
    return count


def stock_records(name=FILE):
    with h5py.File(name) as f:
        return records(f)


def h5stream(*arguments):
    return subprocess.run(["h5stream", *arguments], capture_output=True, text=True)
