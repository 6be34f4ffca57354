"""A workload that uses much of the data model, and ways to compare its results with native HDF5's."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import traceback
from pathlib import Path

import h5py
import numpy as np
import volstream

FILE = "run.h5"
JOURNAL = Path("run.h5.steps")
MAX_STEPS = 32


def change(f, n):
    """What step `n` does to an h5py file."""
    random = np.random.default_rng(n)
    if n == 0:
        f.create_dataset("rows", (0, 300), "f8", maxshape=(None, 300), chunks=(3, 300))
        f.create_dataset("packed", (0, 500), "i4", maxshape=(None, 500), chunks=(4, 500), compression="gzip")
        f.create_dataset("notes", (0,), h5py.string_dtype(), maxshape=(None,))
        f.create_dataset("field", (6000,), "f8")
        f.create_dataset("sparse", (MAX_STEPS, 600), "i8")
    appended = {"rows": random.random(300), "packed": random.integers(0, 99, 500), "notes": "é" * 40 * n}
    for name, row in appended.items():
        f[name].resize(n + 1, axis=0)
        f[name][n] = row
    f["field"][...] = random.random(6000)
    f["sparse"][n] = n + 1
    f["rows"][n // 2, :5] = -n
    f[f"events/{n}"] = random.random(10 + 90 * (n % 4))
    if n >= 2:
        del f[f"events/{n - 2}"]
    f.attrs["step"] = n
    f.attrs["label"] = f"step {n}"


def plain(value, f):
    """A value that was read from `f`, in a form that == compares exactly."""
    if isinstance(value, h5py.RegionReference):
        return value and (f[value].name, plain(f[value][value], f))
    if isinstance(value, h5py.Reference):
        return f[value].name if value else None
    if isinstance(value, np.void) and value.dtype.hasobject:
        return [plain(value[name], f) for name in value.dtype.names]
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return value.shape, [plain(element, f) for element in value.flat]
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, str(value.dtype), value.tobytes()
    return value


def contents(node):
    """Every link, attribute, creation property and value under an h5py group or dataset."""
    found = {f"@{name}": plain(value, node.file) for name, value in node.attrs.items()}
    if isinstance(node, h5py.Dataset):
        properties = node.maxshape, node.chunks, node.compression, node.shuffle, node.fletcher32
        return found | {"properties": properties, "values": plain(node[()], node.file)}
    for name in node:
        link = node.get(name, getlink=True)
        found[name] = contents(node[name]) if isinstance(link, h5py.HardLink) else repr(link)
    return found


def stock(path=FILE):
    with h5py.File(path, "r") as f:
        return contents(f)


def at_step(step=None, path=FILE):
    with volstream.snapshot(path, step) as f:
        return contents(f)


@functools.cache
def _native_states():
    with h5py.File("model", "w", driver="core", backing_store=False) as f:
        states = [contents(f)]
        for n in range(MAX_STEPS):
            change(f, n)
            states.append(contents(f))
    return states


def after(steps):
    """What native HDF5 holds after so many steps of the workload."""
    return _native_states()[steps]


def add_steps(writer, count):
    for _ in range(count):
        n = writer.steps
        with writer.step(logical=10 * n):
            change(writer.h5, n)


def write_closed(steps, path=FILE, mode="w"):
    with volstream.create(path, mode) as writer:
        add_steps(writer, steps)


@contextlib.contextmanager
def forked(work):
    """Runs `work(say)` in a child. Gives its id and the lines that it says, and ends it by SIGKILL."""
    read_end, write_end = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            work(lambda line: os.write(write_end, f"{line}\n".encode()))
        except BaseException:
            os.write(write_end, f"failed {traceback.format_exc()!r}\n".encode())
        finally:
            os._exit(0)
    os.close(write_end)
    with open(read_end) as lines:
        try:
            yield child, (line.strip() for line in lines)
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


@contextlib.contextmanager
def live_writer(steps, mode="w"):
    """A process that has added `steps` steps and is inside one more. It is killed at the end."""

    def work(say):
        writer = volstream.create(FILE, mode)
        add_steps(writer, steps)
        with writer.step():
            change(writer.h5, writer.steps)
            writer.h5.flush()
            say("ready")
            signal.pause()

    with forked(work) as (_, lines):
        assert next(lines) == "ready"
        yield


def write_crashed(steps, mode="w"):
    with live_writer(steps, mode):
        pass


def h5stream(*arguments, status=0):
    """Runs the command, and checks its exit status unless that is None."""
    done = subprocess.run(["h5stream", *map(str, arguments)], capture_output=True, text=True, timeout=120)
    assert done.returncode == status or (status is None and done.returncode >= 0), done
    return done


def listed_steps(path=FILE):
    return [step["step"] for step in json.loads(h5stream("list", path, "--json").stdout)]


def all_bytes():
    """Every file under the working folder."""
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def journal_disk_bytes():
    return sum(512 * path.stat().st_blocks for path in JOURNAL.iterdir())
