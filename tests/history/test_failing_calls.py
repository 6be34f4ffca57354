"""ENOSPC and EIO at every call that writes, under HDF5. faults.c makes the calls fail."""

import ctypes
import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import volstream
from history_support import FILE, JOURNAL, add_steps, after, at_step, h5stream, stock, write_closed


@pytest.fixture
def preloaded():
    """The environment of a process whose calls can be made to fail."""
    return os.environ | {"LD_PRELOAD": str(Path(shutil.which("h5stream")).parents[1] / "lib/libfaults.so")}


def write_until_failure(sync, cause):
    """Creates, closes, reopens and closes. Returns how many steps were committed, and the error."""
    steps = 0
    try:
        for mode, count in (("w", 2), ("a", 1)):
            writer = volstream.create(FILE, mode, sync=sync)
            try:
                for _ in range(count):
                    add_steps(writer, 1)
                    steps += 1
            except Exception as error:
                steps = writer.steps
                try:
                    writer.close()
                except OSError as at_close:
                    assert cause in str(at_close)
                return steps, error
            writer.close()
    except OSError as error:
        return steps, error
    return steps, None


def fail_every_call(error_number, sync):
    """Runs in a preloaded process, and returns how many calls there were."""
    faults = ctypes.CDLL(None)
    cause = os.strerror(error_number)
    for call in itertools.count(1):
        print(f"call {call}", file=sys.stderr)
        Path(FILE).unlink(missing_ok=True)
        shutil.rmtree(JOURNAL, ignore_errors=True)
        faults.fail_call(call, error_number)
        steps, error = write_until_failure(sync, cause)
        failures = faults.count_failures()
        faults.fail_call(0, 0)
        if error is None:
            assert steps == 3
            assert stock() == after(3)
            if failures == 0:
                return call
        else:
            assert cause in str(error), error
        if steps > 0:
            assert at_step() == after(steps)
        write_closed(1, mode="a" if steps > 0 else "w")
        assert stock() == after(steps + 1)
        assert [at_step(n) for n in range(steps)] == [after(n + 1) for n in range(steps)]


@pytest.mark.parametrize(
    ("error_number", "sync"), [(errno.ENOSPC, "normal"), (errno.EIO, "normal"), (errno.EIO, "full")]
)
def test_a_failure_of_any_call_is_named_and_loses_no_step(preloaded, error_number, sync):
    done = subprocess.run(
        [sys.executable, __file__, str(error_number), sync], env=preloaded, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert int(done.stdout) > 50


def test_a_failed_sync_of_the_file_ends_its_steps_until_it_is_reopened(preloaded, python):
    code = """
        import contextlib, ctypes, os, numpy, volstream

        def commit(out):
            with contextlib.suppress(OSError), out.step():
                out.append("/rows", numpy.ones(1 << 13))
            print(out.steps)

        with contextlib.suppress(OSError), volstream.create("run.h5", sync="full") as out:
            commit(out)
            ctypes.CDLL(None).fail_sync_of(ctypes.c_long(os.stat("run.h5").st_ino))
            commit(out)
            commit(out)
        with volstream.create("run.h5", "a") as out:
            commit(out)
    """
    assert python(code, env=preloaded).stdout.read().split() == ["1", "1", "1", "2"]


def test_a_filesystem_that_cannot_sync_folders_takes_steps(preloaded, python):
    code = """
        import volstream
        with volstream.create("run.h5", sync="full") as out, out.step():
            out.write("/x", 7)
    """
    assert python(code, env=preloaded | {"NO_FOLDER_SYNC": "1"}).wait() == 0
    assert [step["/x"] for step in volstream.follow("run.h5")] == [7]


@pytest.mark.parametrize("options", [[], ["--all"]])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_export_leaves_nothing(preloaded, tmp_path, number, options):
    write_closed(2)
    done = subprocess.run(
        ["env", "--default-signal", "h5stream", "export", FILE, "out.h5", *options],
        env=preloaded | {"SIGNAL_AT_WRITE": str(int(number))},
    )
    assert done.returncode == -number
    assert sorted(path.name for path in tmp_path.iterdir()) == [FILE, JOURNAL.name]


def test_export_needs_no_hard_links_and_goes_on_under_nohup(preloaded):
    write_closed(2)
    environment = preloaded | {"SIGNAL_AT_WRITE": str(int(signal.SIGHUP))}
    subprocess.run(
        ["env", "--ignore-signal=HUP", "h5stream", "export", FILE, "out.h5"], env=environment, check=True
    )
    assert stock("out.h5") == after(2)
    h5stream("verify", FILE)


if __name__ == "__main__":
    print(fail_every_call(int(sys.argv[1]), sys.argv[2]))
