"""Bounded history frees disk space, and what is kept stays right."""

import numpy as np
import pytest
import volstream
from history_support import (
    FILE,
    after,
    at_step,
    h5stream,
    journal_disk_bytes,
    listed_steps,
    stock,
    write_closed,
    write_crashed,
)

FIELD_BYTES = 256 << 10


def field(n):
    return np.random.default_rng(n).random(FIELD_BYTES // 8)


def rewrite(writer, steps):
    for _ in range(steps):
        n = writer.steps
        with writer.step():
            writer.write("/field", field(n))


def assert_kept_steps_are_right(last):
    kept = listed_steps()
    assert kept == list(range(kept[0], last + 1))
    for n in kept:
        with volstream.snapshot(FILE, n) as f:
            assert np.array_equal(f["field"], field(n))
    with pytest.raises(KeyError, match="no longer kept"):
        volstream.snapshot(FILE, kept[0] - 1)
    h5stream("verify", FILE)
    return kept


@pytest.mark.parametrize("steps", [12, 100])
def test_prune_frees_the_disk_space_of_old_steps(steps):
    with volstream.create(FILE) as writer:
        rewrite(writer, steps)
    assert journal_disk_bytes() > (steps - 2) * FIELD_BYTES
    assert "kept 3 steps and freed" in h5stream("prune", FILE, "--keep", 3).stdout
    assert journal_disk_bytes() < 6 * FIELD_BYTES
    assert len(assert_kept_steps_are_right(steps - 1)) == 3
    with volstream.create(FILE, "a") as writer:
        rewrite(writer, 2)
    assert len(assert_kept_steps_are_right(steps + 1)) == 5


@pytest.mark.parametrize("write", [write_closed, write_crashed])
def test_prune_loses_nothing_of_the_file_or_of_the_steps_it_keeps(write):
    write(12)
    assert "kept 12 steps" in h5stream("prune", FILE, "--keep", 99).stdout
    for keep in [7, 1]:
        h5stream("prune", FILE, "--keep", keep)
        assert [at_step(n) for n in listed_steps()] == [after(n + 1) for n in range(12 - keep, 12)]
        assert stock() == after(12)
        h5stream("verify", FILE)
    assert "kept 1 step " in h5stream("prune", FILE, "--keep", 5).stdout


@pytest.mark.parametrize("bound", [{"max_steps": 5}, {"max_bytes": "8M"}])
def test_retention_bounds_the_disk_space_of_history(bound):
    with volstream.create(FILE) as writer:
        writer.set_retention(**bound)
        rewrite(writer, 200)
    assert journal_disk_bytes() <= 10 << 20
    assert len(assert_kept_steps_are_right(199)) >= 5


def test_a_subscriber_is_told_how_many_steps_were_pruned():
    write_closed(6)
    h5stream("prune", FILE, "--keep", 2)
    with volstream.follow(FILE, "/rows", from_step=1) as stream:
        assert [(step.phys, step.missed) for step in stream] == [(4, 3), (5, 0)]
