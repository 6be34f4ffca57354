"""Leaving a stream, keeping its arrays, Ctrl-C, threads and forks."""

import functools
import gc
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import volstream
from frames import commit as commit_frames

pytestmark = pytest.mark.usefixtures("transport")

commit = functools.partial(commit_frames, elements=1 << 14)


@pytest.fixture
def blocking(store):
    """A writer that would wait for ever for a subscriber with backpressure that has not really left."""
    with volstream.create("run.h5", store=store, arena_bytes="1M") as out:
        out.set_queue_policy("block", 1)
        yield out


def assert_nobody_is_subscribed(out):
    volstream.open("run.h5").close()  # the writer hears of a departure before it greets a later arrival
    pushed = out.bytes_pushed
    commit(out, 5)
    assert out.bytes_pushed == pushed
    with pytest.raises(volstream.TimedOut):
        out.wait_subscribers(1, 0)


@pytest.mark.parametrize("way", ["close", "with", "del", "cycle"])
def test_a_subscriber_that_has_left_costs_the_writer_nothing_and_keeps_its_arrays(blocking, way):
    stream = volstream.follow("run.h5", backpressure=True)
    commit(blocking, 1)
    for step in stream:
        kept = step["/frame"]
        break
    if way == "close":
        stream.close()
    elif way == "with":
        with stream:
            pass
    elif way == "del":
        del stream
    else:
        stream.itself = stream
        del stream
        gc.collect()
    commit(blocking, 30)
    assert_nobody_is_subscribed(blocking)
    blocking.close()
    assert (kept == 0).all()


def test_breaking_out_of_a_loop_over_follow_leaves(blocking):
    def first_step():
        for step in volstream.follow("run.h5", backpressure=True):
            return step

    with ThreadPoolExecutor() as threads:
        reading = threads.submit(first_step)
        blocking.wait_subscribers(1)
        commit(blocking, 5)
        assert reading.result().phys == 0
    assert_nobody_is_subscribed(blocking)


@pytest.mark.parametrize(
    "last_line", ["", "threading.Thread(target=list, args=[stream], daemon=True).start()"]
)
def test_exit_leaves_quietly(blocking, python, last_line):
    code = f"""
        import threading, volstream
        stream = volstream.follow("run.h5", backpressure=True)
        kept = stream.next_step(None)
        {last_line}
    """
    reader = python(code, stderr=subprocess.STDOUT)
    blocking.wait_subscribers(1, None)
    commit(blocking, 1)
    assert (reader.communicate()[0], reader.returncode) == ("", 0)
    assert_nobody_is_subscribed(blocking)


@pytest.mark.parametrize("work", ["list(stream)", "write_and_read()"])
def test_exit_is_safe_for_a_daemon_thread_that_outlives_the_interpreter(python, work):
    # C's exit handlers run once Python has gone, and this one takes longer than any slice of a wait.
    code = f"""
        import ctypes, threading, time, volstream
        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(200_000), None)
        out = volstream.create("run.h5")
        stream = volstream.follow("run.h5")
        def write_and_read():
            while True:
                with out.step():
                    out.append("/x", 1)
                stream.next_step()
        threading.Thread(target=lambda: {work}, daemon=True).start()
        time.sleep(0.02)
    """
    program = python(code, stderr=subprocess.PIPE)
    errors = program.communicate()[1]
    assert program.returncode == 0, errors


def test_keeping_every_array_neither_corrupts_them_nor_holds_the_writer(blocking):
    with ThreadPoolExecutor() as threads, volstream.follow("run.h5", backpressure=True) as stream:
        reading = threads.submit(list, stream)
        commit(blocking, 100)
        blocking.close()
        frames = [step["/frame"] for step in reading.result()]
    assert [np.unique(frame).tolist() for frame in frames] == [[n] for n in range(100)]
    assert not any(frame.flags.writeable for frame in frames)


def test_a_closed_stream_says_so(blocking):
    stream = volstream.follow("run.h5")
    stream.close()
    stream.close()
    assert stream.closed
    for call in (stream.next_step, stream.get, stream.schema, stream.subscribe):
        with pytest.raises(ValueError, match="closed"):
            call()


def test_close_from_another_thread_ends_a_wait(blocking):
    stream = volstream.follow("run.h5", backpressure=True)
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(list, stream)
        with pytest.raises(TimeoutError):
            reading.result(0.1)
        stream.close()
        assert reading.result() == []
    assert_nobody_is_subscribed(blocking)


def wait_in_commit(out, stream):
    commit(out, 3)


WAITS = {
    "follow": lambda out, stream: volstream.follow("later.h5", timeout_ms=None),
    "schema": lambda out, stream: stream.schema(None),
    "next_step": lambda out, stream: stream.next_step(None),
    "iteration": lambda out, stream: next(iter(stream)),
    "get": lambda out, stream: stream.get(None),
    "wait_subscribers": lambda out, stream: out.wait_subscribers(2, None),
    "commit": wait_in_commit,
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_interrupts_every_wait_and_leaves_both_ends_usable(blocking, wait):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    # The signal goes to the timer's thread, so no system call of the waiting thread is interrupted by it.
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    with volstream.follow("run.h5", backpressure=True) as stream:
        try:
            with pytest.raises(KeyboardInterrupt):
                timer.start()
                WAITS[wait](blocking, stream)
        finally:
            timer.join()
            signal.signal(signal.SIGINT, previous)
        blocking.set_queue_policy("spill")
        commit(blocking, 1)
        assert [step.phys for step in stream.steps(idle_timeout=0)] == list(range(blocking.steps))


@pytest.mark.parametrize("wait", WAITS)
def test_h5py_and_other_streams_work_while_a_thread_waits(blocking, wait):
    with ThreadPoolExecutor() as threads, volstream.follow("run.h5", backpressure=True) as stream:
        waiting = threads.submit(WAITS[wait], blocking, stream)
        with pytest.raises(TimeoutError):
            waiting.result(0.05)
        with h5py.File("plain.h5", "w") as plain, volstream.create("other.h5") as other:
            plain["d"] = [1, 2]
            commit(other, 1)
            assert plain["d"][1] == 2
            assert volstream.follow("other.h5", from_step=0).next_step().phys == 0
        assert not waiting.done()

        with volstream.create("later.h5"), volstream.follow("run.h5"):
            if wait == "commit":
                stream.close()
            else:
                commit(blocking, 1)
            waiting.result()


@pytest.mark.parametrize("leave", ["sys.exit()", "os._exit(0)"])
def test_a_forked_child_cannot_use_or_harm_the_parents_streams_but_can_open_its_own(python, store, leave):
    code = f"""
        import os, sys, volstream
        out = volstream.create("run.h5", store=sys.argv[1])
        stream = volstream.follow("run.h5")
        with out.step():
            out.write("/n", [0] * 1000)
        if (child := os.fork()) == 0:
            for call in (stream.next_step, stream.get, stream.schema, lambda: out.write("/n", 9)):
                try:
                    call()
                except volstream.ForkError:
                    print("refused")
            stream.close()
            out.close()
            print(volstream.follow("run.h5").next_step(None)["/n"][0])
            {leave}
        out.wait_subscribers(2, None)
        with out.step():
            out.write("/n", [1] * 1000)
        print(os.waitpid(child, 0)[1])
        with out.step():
            out.write("/n", [2] * 1000)
        out.close()
        print([int(step["/n"].max()) for step in stream], stream.state)
    """
    process = python(code, store, stderr=subprocess.STDOUT, env=os.environ | {"PYTHONWARNINGS": "ignore"})
    assert process.communicate()[0].splitlines() == ["refused"] * 4 + ["1", "0", "[0, 1, 2] closed"]


def test_streams_and_h5py_callbacks_in_several_threads_do_not_deadlock(blocking):
    def visit():
        with h5py.File("plain.h5", "w") as plain:
            plain["g/d"] = 1
            values = []
            while not blocking.closed:
                plain.visititems(lambda name, item: values.append(item.name))
            return set(values)

    def read():
        with volstream.follow("run.h5", "/*", backpressure=True) as stream:
            return [step["/text"].item() for step in stream if stream.schema()]

    with ThreadPoolExecutor() as threads, blocking:
        visiting, readers = threads.submit(visit), [threads.submit(read) for _ in range(2)]
        blocking.wait_subscribers(2)
        for n in range(20):
            with blocking.step():
                blocking.write("/text", str(n))
                blocking.h5.attrs["n"] = n
    assert visiting.result() == {"/g", "/g/d"}
    assert [reader.result() for reader in readers] == [[str(n) for n in range(20)]] * 2
