"""Consumer groups: each step goes to one member, and to another if that one does not finish it."""

import functools
import signal
from concurrent.futures import ThreadPoolExecutor

import frames
import pytest
import volstream

pytestmark = pytest.mark.usefixtures("transport")

commit = functools.partial(frames.commit, elements=1 << 14)


def numbers(steps):
    found = frames.numbers(steps)
    assert not any(missed for _, missed in found)
    return [number for number, _ in found]


def join(name="pool", **options):
    return volstream.follow("run.h5", group=name, **options)


def test_each_step_goes_to_the_member_that_asks(store):
    with volstream.create("run.h5", store=store, arena_bytes="1M") as out:
        quick, slow, other_group = join(), join(), join("other")
        out.wait_subscribers(3, 0)
        commit(out, 30)
        assert numbers([slow.next_step()]) == [0]
        assert numbers(quick.steps(20)) == list(range(1, 21))
        assert numbers([slow.next_step()]) == [21]
    assert numbers(quick) == list(range(22, 30))
    assert numbers(slow) == []
    assert numbers(other_group) == list(range(30))


@pytest.mark.parametrize("policy", ["spill", "block"])
def test_members_that_race_get_every_step_once(store, policy):
    with ThreadPoolExecutor(4) as threads:
        with volstream.create("run.h5", store=store, arena_bytes="1M") as out:
            out.set_queue_policy(policy, 2)
            members = [threads.submit(numbers, join(backpressure=True)) for _ in range(4)]
            commit(out, 200)
        assert sorted(number for member in members for number in member.result()) == list(range(200))


@pytest.mark.parametrize("writer_ends_first", [False, True])
def test_the_step_of_a_killed_member_goes_to_another(python, store, writer_ends_first):
    code = """
        import volstream
        stream = volstream.follow("run.h5", group="pool")
        print(stream.next_step(None).phys, stream.next_step(None).phys)
        input()
    """
    with ThreadPoolExecutor() as threads, volstream.create("run.h5", store=store, arena_bytes="1M") as out:
        doomed, survivor = python(code), join()
        out.wait_subscribers(2, None)
        commit(out, 30)
        assert doomed.stdout.readline() == "0 1\n"
        assert numbers(survivor.steps(28)) == list(range(2, 30))
        if writer_ends_first:
            out.close()
        waiting = threads.submit(survivor.next_step, None)
        with pytest.raises(TimeoutError):
            waiting.result(0.2)
        doomed.send_signal(signal.SIGKILL)
        assert numbers([waiting.result()]) == [1]
        out.close()
        assert numbers(survivor) == []


def test_a_step_is_finished_by_closing_but_not_by_an_exception_or_by_being_dropped():
    with volstream.create("run.h5") as out:
        commit(out, 4)
    with pytest.raises(ZeroDivisionError), join() as stream:
        assert stream.next_step().phys == 0
        raise ZeroDivisionError
    assert join().next_step().phys == 0
    with join() as stream:
        assert stream.next_step().phys == 0
    assert numbers(join().steps(1)) == [1]
    assert numbers(join()) == [2, 3]


def test_a_group_keeps_its_place_while_it_has_no_member_until_the_file_is_made_anew():
    with volstream.create("run.h5") as out:
        commit(out, 2)
        with join(from_step=1) as stream:
            assert numbers(stream.steps(1)) == [1]
        commit(out, 2)
    assert numbers(join(from_step=0)) == [2, 3]
    assert numbers(join()) == []
    with volstream.create("run.h5") as out:
        commit(out, 2)
    assert numbers(join()) == [0, 1]


def test_steps_that_a_group_skips_are_counted_once(store):
    with volstream.create("run.h5", store=store) as out:
        out.set_queue_policy("discard", 2)
        first, second = join(), join()
        commit(out, 10)
        got = [member.next_step() for member in (first, second)]
        assert [(step.phys, step.missed) for step in got] == [(8, 8), (9, 0)]


def test_the_count_of_missed_steps_outlives_the_member_that_had_it():
    with volstream.create("run.h5", store="none") as out:
        commit(out, 3)
        first, second, third = join(from_step=0), join(), join()
        assert first.next_step(0) is None
        first.close()
        commit(out, 2)
        assert second.next_step().missed == 3
        del second
    assert [(step.phys, step.missed) for step in third] == [(3, 3), (4, 0)]


def test_a_group_follows_a_file_from_one_writer_to_the_next():
    with volstream.create("run.h5") as out:
        first, second = join(reopen=True), join(reopen=True)
        commit(out, 2)
    assert numbers(first.steps(2)) == [0, 1]
    with volstream.create("run.h5", "a") as out:
        commit(out, 2)
    assert numbers(second.steps(1)) + numbers(first.steps(1)) == [2, 3]
    with volstream.create("run.h5") as out:
        commit(out, 2)
    assert numbers(first.steps(1)) + numbers(second.steps(1)) == [0, 1]


def test_a_bad_group_is_refused():
    with volstream.create("run.h5"):
        for options, words in [
            ({"name": ""}, "not empty"),
            ({"name": "x" * 256}, "1 to 255 bytes"),
            ({"shard": (0, 2)}, "not both"),
        ]:
            with pytest.raises(ValueError, match=words):
                join(**options)
        with join("../é \n") as stream, pytest.raises(ValueError, match="cannot move"):
            stream.subscribe(from_step=0)
