"""Real signals: a subscriber cannot hurt the writer, and a writer's death ends its subscribers."""

import signal
import time
from pathlib import Path

import numpy as np
import pytest
import volstream

MIB = 1 << 20
STORES = pytest.mark.parametrize("store", ["file", "none"])

# Checks that each step is the next one and is whole, and says when it has had each hundred.
SUBSCRIBER = """
    import volstream
    with volstream.follow("run.h5", tail=True, timeout_ms=60_000) as stream:
        print("subscribed")
        count = 0
        for step in stream:
            assert (step.phys, step.missed) == (count, 0), (step.phys, step.missed, count)
            assert (step["/x"] == count).all() and step["/n"] == count
            count += 1
            if count % 100 == 0:
                print(count)
        print(stream.state)
"""


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def cpu_ticks(pid):
    return sum(map(int, Path(f"/proc/{pid}/task/{pid}/stat").read_text().split()[13:15]))


def write_steps(out, count, elements=16384):
    for number in range(out.steps, out.steps + count):
        with out.step():
            out.append("/x", np.full(elements, number, np.float32))
            out.write("/n", number)


def await_line(process, text):
    assert text + "\n" in iter(process.stdout.readline, ""), f"the process ended without printing {text}"


@STORES
def test_a_stopped_subscriber_costs_no_stall_or_memory_and_then_gets_every_step(store, python):
    with volstream.create("run.h5", store=store, arena_bytes="8M", spill_dir=".") as out:
        subscriber = python(SUBSCRIBER)
        await_line(subscriber, "subscribed")
        write_steps(out, 100)
        await_line(subscriber, "100")
        subscriber.send_signal(signal.SIGSTOP)
        write_steps(out, 500)  # fills the arena several times
        before = resident_bytes()
        write_steps(out, 2400)  # 150 MiB; if the writer waited for the subscriber, this would never end
        assert resident_bytes() - before < 8 * MIB
        subscriber.send_signal(signal.SIGCONT)
        write_steps(out, 100)
        await_line(subscriber, "3100")
        write_steps(out, 100)
    assert subscriber.communicate()[0].split() == ["3200", "closed"]


@STORES
def test_a_killed_subscriber_frees_a_blocked_writer_and_all_that_it_held(store, python):
    with volstream.create("run.h5", store=store, arena_bytes="8M", history_bytes="4M", spill_dir=".") as out:
        out.set_queue_policy("block", 20)
        holder = python("""
            import volstream
            stream = volstream.follow("run.h5", tail=True, backpressure=True)
            print("subscribed")
            kept = [stream.next_step(None) for _ in range(20)]
            print("holding")
            input()
        """)
        await_line(holder, "subscribed")
        write_steps(out, 40)
        await_line(holder, "holding")
        holder.kill()
        write_steps(out, 500)
        before, pushed = resident_bytes(), out.bytes_pushed
        write_steps(out, 2000)
        assert resident_bytes() - before < 8 * MIB
        assert out.bytes_pushed == pushed


@STORES
def test_a_killed_writer_ends_its_subscribers_after_the_last_committed_step(store, python):
    writer = python(
        """
        import sys, numpy, volstream
        out = volstream.create("run.h5", store=sys.argv[1], spill_dir=".")
        out.wait_subscribers(2, None)
        for number in range(300):
            with out.step():
                out.append("/x", numpy.full(100, number))
                out.write("/n", number)
        with out.step():
            out.append("/x", numpy.full(100, -1))
            print("inside a step")
            input()
        """,
        store,
    )
    subscriber = python(SUBSCRIBER)
    with volstream.follow("run.h5", "/n", timeout_ms=60_000) as idle:
        await_line(writer, "inside a step")
        await_line(subscriber, "300")
        writer.kill()
        writer.wait()
        # Death is seen, not timed out: once the process has gone, no call needs to wait at all.
        with pytest.warns(volstream.CrashWarning):
            assert [int(step["/n"]) for step in idle.steps(idle_timeout=0)] == list(range(300))
        assert (idle.state, idle.end_of_stream) == ("crashed", True)
    assert subscriber.communicate()[0].split() == ["crashed"]


def test_an_idle_subscriber_sleeps(python):
    with volstream.create("run.h5"):
        subscriber = python(SUBSCRIBER)
        await_line(subscriber, "subscribed")
        before = cpu_ticks(subscriber.pid)
        time.sleep(1)  # the span that is measured
        assert cpu_ticks(subscriber.pid) - before <= 5


@STORES
def test_nothing_is_left_beside_the_file_once_the_writer_has_closed(store):
    with volstream.create("run.h5", store=store, spill_dir=".") as out:
        write_steps(out, 2)
        assert Path("run.h5.vsgroup").exists()
    assert sorted(path.name for path in Path().iterdir()) == (
        ["run.h5", "run.h5.steps"] if store == "file" else []
    )
