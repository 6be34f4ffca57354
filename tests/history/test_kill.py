"""kill -9 at random instants. KILL_TEST_ROUNDS sets how many, and KILL_TEST_FIRST_SEED which."""

import itertools
import os
import random
import signal
import time

import h5py
import pytest
import volstream
from history_support import FILE, add_steps, after, at_step, forked, h5stream, stock, write_crashed

FIRST_SEED = int(os.environ.get("KILL_TEST_FIRST_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("KILL_TEST_ROUNDS", "60")))
SESSIONS, STEPS_IN_SESSION = 3, 4


def kill_during(work, chance, lines_before):
    """Kills `work` a random moment after it has said so many lines, and returns all that it said."""
    with forked(work) as (child, lines):
        said = list(itertools.islice(lines, lines_before))
        time.sleep(chance.random() * chance.choice([0.0005, 0.003, 0.01]))
        os.kill(child, signal.SIGKILL)
        said += lines
    assert not [line for line in said if line.startswith("failed")]
    return said


def recover_by_opening(say):
    say("opening")
    writer = volstream.create(FILE, "a")
    say("closing")
    writer.close()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_kill_loses_only_the_open_step(seed):
    chance = random.Random(seed)
    # A small bound ends a segment every few steps, so checkpoints and retention run beside the steps.
    settings = {
        "sync": chance.choice(["normal", "full", "off"]),
        "history_bytes": chance.choice([None, "512K"]),
    }

    def write(say):
        for _ in range(SESSIONS):
            say("opening")
            with volstream.create(FILE, "a", **settings) as writer:
                say("open")
                for _ in range(STEPS_IN_SESSION):
                    add_steps(writer, 1)
                    say("committed")

    after(0)
    said = kill_during(write, chance, chance.randint(1, SESSIONS * (STEPS_IN_SESSION + 2)))
    returned = said.count("committed")
    if "open" not in said:
        # No file was promised yet, but what is there must not stand in the way.
        with volstream.create(FILE, "a") as writer:
            add_steps(writer, 1)
        assert stock() == after(1)
        return

    newest = at_step()
    steps = returned if newest == after(returned) else returned + 1
    assert newest == after(steps)

    for _ in range(2):
        try:
            unrecovered = h5py.File(FILE, "r")
        except OSError:
            pass
        else:
            unrecovered.close()
            assert stock() == newest
        kill_during(recover_by_opening, chance, chance.randint(1, 2))

    if seed % 2:
        h5stream("recover", FILE)
        assert stock() == newest
    with volstream.create(FILE, "a") as writer:
        assert writer.steps == steps
        add_steps(writer, 1)
    assert stock() == after(steps + 1)
    old = steps if settings["history_bytes"] else chance.randint(0, steps)
    assert at_step(old) == after(old + 1)
    h5stream("verify", FILE)


@pytest.mark.parametrize("mode", ["r", "r+", "a"])
def test_stock_hdf5_refuses_a_crashed_file_and_does_it_no_harm(mode):
    write_crashed(5)
    with pytest.raises(OSError, match="truncated file"):
        h5py.File(FILE, mode)
    h5stream("recover", FILE)
    assert stock() == after(5)
    assert [at_step(n) for n in range(5)] == [after(n + 1) for n in range(5)]
