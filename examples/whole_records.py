"""What a reader sees of a record that is being written, under stock SWMR and under vol-stream.

A record is one element of `x`, one of `y`, and a `count` that publishes them. Each writer is a process that
stops after every stage, so that the reader can look. Run it with no arguments; it keeps no files.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import h5py
import volstream

Step = Callable[[], AbstractContextManager[None]]


def create_datasets(f: h5py.File) -> None:
    for name in ("x", "y"):
        f.create_dataset(name, (0,), "i8", maxshape=(None,), chunks=(16,))
    f["count"] = [0]


def write_records(f: h5py.File, step: Step) -> None:
    def stage(name: str) -> None:
        f.flush()
        print(name, flush=True)
        sys.stdin.readline()

    def append(name: str, value: int) -> None:
        f[name].resize(len(f[name]) + 1, axis=0)
        f[name][-1] = value

    for n in (1, 2):
        with step():
            append("x", n)
            stage(f"record {n}: x appended")
            append("y", 10 * n)
            stage(f"record {n}: y appended")
            f["count"][0] = n
        stage(f"record {n}: published")
    with step():
        f["x"][0] = 999
    stage("x[0] overwritten")
    with step():
        append("x", 3)
        f.flush()
        os._exit(0)  # half-way through a record, and with no close


def write_with_swmr(path: str) -> None:
    f = h5py.File(path, "w", libver="latest")
    create_datasets(f)
    f.swmr_mode = True
    write_records(f, nullcontext)


def write_with_vol_stream(path: str) -> None:
    writer = volstream.create(path)
    create_datasets(writer.h5)
    write_records(writer.h5, writer.step)


def describe(f: h5py.File) -> str:
    with f:
        x, y, count = f["x"][:].tolist(), f["y"][:].tolist(), f["count"][0]
    return f"x={x} y={y} count={count}" + ("" if len(x) == len(y) == count else " TORN")


def reopen(open_for_writing: Callable[[], h5py.File | volstream.Writer]) -> str:
    try:
        open_for_writing().close()
    except OSError:
        return "refused"
    return "works"


def show(stage: str, swmr: str, vol_stream: str) -> None:
    print(f"{stage:26}| {swmr:40}| {vol_stream}")


def compare(folder: Path) -> None:
    swmr, stream = folder / "swmr.h5", folder / "stream.h5"

    def start(kind: str, path: Path) -> subprocess.Popen[bytes]:
        command = [sys.executable, __file__, kind, str(path)]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def look(stage: str) -> None:
        show(stage, describe(h5py.File(swmr, "r", swmr=True)), describe(volstream.snapshot(stream)))

    show("", "stock SWMR", "vol-stream")
    with start("swmr", swmr) as first, start("vol-stream", stream) as second:
        assert first.stdin and first.stdout and second.stdin and second.stdout
        for stage, _ in zip(first.stdout, second.stdout, strict=True):
            look(stage.decode().strip())
            first.stdin.write(b"\n")
            second.stdin.write(b"\n")
    look("writer exits, no close")
    show("record 2 as published", "gone", describe(volstream.snapshot(stream, step=1)))
    show(
        "reopen to append",
        reopen(lambda: h5py.File(swmr, "a")),
        reopen(lambda: volstream.create(stream, "a")),
    )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        {"swmr": write_with_swmr, "vol-stream": write_with_vol_stream}[sys.argv[1]](sys.argv[2])
    else:
        with tempfile.TemporaryDirectory() as name:
            compare(Path(name))
