"""Which steps a subscriber gets, when iteration ends, and what the writer does about a slow subscriber."""

import functools
from concurrent.futures import ThreadPoolExecutor

import frames
import pytest
import volstream
from frames import numbers, unbroken

pytestmark = pytest.mark.usefixtures("transport")

commit = functools.partial(frames.commit, elements=1 << 14)


@pytest.mark.parametrize(("policy", "backpressure"), [("spill", False), ("spill", True), ("block", False)])
def test_the_writer_goes_on_and_a_slow_subscriber_catches_up(store, policy, backpressure):
    with volstream.create("run.h5", store=store, arena_bytes="1M") as out:
        out.set_queue_policy(policy, 2)
        stream = volstream.follow("run.h5", backpressure=backpressure)
        commit(out, 40)
        assert numbers(stream.steps(20)) == unbroken(20)
        commit(out, 40)
    assert numbers(stream) == unbroken(20, 80)


def test_block_holds_the_writer_for_a_subscriber_that_acknowledges(store):
    with ThreadPoolExecutor() as threads, volstream.create("run.h5", store=store) as out:
        out.set_queue_policy("block", 2)
        with volstream.follow("run.h5", backpressure=True) as stream:
            writing = threads.submit(commit, out, 30)
            with pytest.raises(TimeoutError):
                writing.result(0.2)
            for taken, step in enumerate(stream.steps(30), 1):
                assert numbers([step]) == [(taken - 1, 0)]
                assert out.steps <= taken + 3
            writing.result(20)


@pytest.mark.parametrize("backpressure", [False, True])
def test_discard_skips_ahead_and_counts_what_was_missed(store, backpressure):
    with volstream.create("run.h5", store=store, arena_bytes="1M") as out:
        out.set_queue_policy("discard", 2)
        stream = volstream.follow("run.h5", backpressure=backpressure)
        commit(out, 40)
        assert numbers(stream.steps(idle_timeout=0)) == [(38, 38), (39, 0)]
        commit(out, 5)
    assert numbers(stream) == [(43, 3), (44, 0)]
    if store == "file":
        assert numbers(volstream.follow("run.h5")) == unbroken(45)


def test_a_full_spill_holds_the_writer_and_loses_nothing(transport):
    with ThreadPoolExecutor() as threads:
        out = volstream.create("run.h5", store="none", arena_bytes="1M", history_bytes="2M")
        # A subscriber behind a relay holds the writer only if both have asked for that.
        if relayed := transport != "local":
            out.set_queue_policy("block", 1000)
        with out, volstream.follow("run.h5", backpressure=relayed) as stream:
            writing = threads.submit(commit, out, 100)
            with pytest.raises(TimeoutError):
                writing.result(0.2)
            assert out.steps < 40
            assert numbers(stream.steps(100)) == unbroken(100)
            writing.result()


def test_missed_counts_the_steps_that_retention_took_from_a_slow_subscriber():
    with volstream.create("run.h5", arena_bytes="1M") as out:
        out.set_retention(max_steps=5)
        stream = volstream.follow("run.h5")
        commit(out, 50)
    got = numbers(stream)
    assert got[0][1] > 0
    assert got[-4:] == unbroken(46, 50)
    assert sum(1 + missed for _, missed in got) == 50


def test_latest_takes_the_newest_step(store):
    with volstream.create("run.h5", store=store) as out, volstream.follow("run.h5", latest=True) as stream:
        for count, want in [(5, (4, 4)), (1, (5, 0)), (3, (8, 2))]:
            commit(out, count)
            assert numbers(stream.steps(idle_timeout=0)) == [want]


def test_shards_divide_the_steps(store):
    with volstream.create("run.h5", store=store, arena_bytes="1M") as out:
        out.set_queue_policy("block", 30)
        shards = [volstream.follow("run.h5", shard=(n, 3), backpressure=True) for n in range(3)]
        commit(out, 20)
    assert [numbers(shard) for shard in shards] == [unbroken(n, 20, 3) for n in range(3)]


def test_a_live_stream_is_joined_at_its_next_step(store):
    with volstream.create("run.h5", store=store) as out:
        commit(out, 3)
        stream = volstream.follow("run.h5")
        commit(out, 2)
    assert numbers(stream) == unbroken(3, 5)


def test_from_step_goes_back_in_a_live_or_finished_file():
    with volstream.create("run.h5") as out:
        commit(out, 3)
        early, late = volstream.follow("run.h5", from_step=1), volstream.follow("run.h5", from_step=4)
        commit(out, 2)
    assert numbers(early) == unbroken(1, 5)
    assert numbers(late) == unbroken(4, 5)
    assert numbers(volstream.follow("run.h5", from_step=3)) == unbroken(3, 5)


def test_follow_waits_for_the_stream_and_releases_wait_subscribers(store):
    with pytest.raises(volstream.TimedOut):
        volstream.follow("run.h5", timeout_ms=0)
    with pytest.raises(FileNotFoundError):
        volstream.open("run.h5")
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(lambda: numbers(volstream.follow("run.h5", "/frame")))
        with volstream.create("run.h5", store=store) as out:
            out.wait_subscribers(1)
            with pytest.raises(volstream.TimedOut):
                out.wait_subscribers(2, 0)
            commit(out, 3)
        assert reading.result() == unbroken(3)


def test_reopen_follows_a_file_from_one_writer_to_the_next():
    with volstream.create("run.h5") as out:
        stream = volstream.follow("run.h5", reopen=True)
        commit(out, 2)
    assert numbers(stream.steps(idle_timeout=0.05)) == unbroken(2)
    assert not stream.end_of_stream
    with volstream.create("run.h5", "a") as out:
        commit(out, 2)
    with volstream.create("run.h5", "a") as out:
        commit(out, 1)
        assert numbers(stream.steps(3, idle_timeout=20)) == unbroken(2, 5)


def test_reopen_starts_again_with_a_stream_that_is_made_anew(store):
    with ThreadPoolExecutor() as threads:
        with volstream.create("run.h5", store=store) as out:
            stream = volstream.follow("run.h5", reopen=True)
            commit(out, 3)
            assert numbers(stream.steps(3)) == unbroken(3)
        reading = threads.submit(numbers, stream.steps(2, idle_timeout=20))
        with volstream.create("run.h5", store=store) as out:
            out.wait_subscribers(1)
            commit(out, 2)
            assert reading.result() == unbroken(2)


def test_a_bare_timeout_ends_nothing_and_each_limit_ends_only_its_loop(store):
    with volstream.create("run.h5", store=store) as out:
        stream = volstream.follow("run.h5", timeout_ms=1)
        assert (stream.next_step(10), stream.end_of_stream, stream.state) == (None, False, "live")
        commit(out, 4)
        assert numbers(stream.steps(max_steps=0)) == []
        assert numbers(stream.steps(max_steps=2)) == unbroken(2)
        assert numbers(stream.steps(idle_timeout=0.02)) == unbroken(2, 4)
        assert numbers(stream.steps(timeout=0.02)) == []
        with ThreadPoolExecutor() as threads:
            reading = threads.submit(numbers, stream)
            with pytest.raises(TimeoutError):
                reading.result(0.1)
            commit(out, 1)
            out.close()
            assert reading.result() == unbroken(4, 5)
    assert (stream.next_step(None), stream.end_of_stream, stream.state) == (None, True, "closed")


def test_timeout_ends_a_loop_whose_steps_never_stop(store):
    with volstream.create("run.h5", store=store) as out, volstream.follow("run.h5") as stream:
        commit(out, 1)
        for _ in stream.steps(timeout=0.05):
            commit(out, 1)
        assert stream.next_step(0).phys == out.steps - 1


@pytest.mark.parametrize("take", [list, lambda stream: list(iter(lambda: stream.get(None), None))])
def test_a_crash_ends_the_stream_after_its_last_commit_and_warns(python, store, take):
    code = """
        import sys, volstream
        out = volstream.create("run.h5", store=sys.argv[1])
        out.wait_subscribers(1, None)
        for n in range(4):
            with out.step():
                out.append("/n", n)
                if n == 3:
                    print("in a step")
                    input()
    """
    writer = python(code, store)
    stream = volstream.follow("run.h5", timeout_ms=None)
    assert writer.stdout.readline() == "in a step\n"
    writer.kill()
    with pytest.warns(volstream.CrashWarning, match="run.h5"):
        assert [item.phys for item in take(stream)] == [0, 1, 2]
    stream.close()
    assert (stream.state, stream.end_of_stream) == ("crashed", True)


def test_a_loop_of_get_runs_for_a_million_steps_in_flat_memory(python):
    writer = """
        import numpy as np, volstream
        with volstream.create("run.h5", store="none", arena_bytes="4M") as out:
            out.set_queue_policy("block", 1000)
            out.wait_subscribers(1, None)
            for n in range(1_000_000):
                with out.step():
                    out.write("/n", np.array(n))
    """
    reader = """
        import volstream
        count = 0
        with volstream.follow("run.h5", backpressure=True, timeout_ms=None) as stream:
            while run := stream.get(None):
                assert run.phys == run.data[0] == count
                count += 1
                if count % 100_000 == 0:
                    print(open("/proc/self/status").read().split("RssAnon:")[1].split()[0])
    """
    python(writer)
    kilobytes = [int(line) for line in python(reader).stdout]
    assert len(kilobytes) == 10
    assert max(kilobytes) - kilobytes[0] < 1024


def test_missed_steps_that_no_step_follows_are_reported(capfd):
    out = volstream.create("run.h5", store="none")
    with out.step():
        out.write("/x", 1)
    with volstream.follow("run.h5", from_step=0) as stream:
        out.close()
        assert list(stream) == []
    assert "missed its last 1 steps" in capfd.readouterr().err
