"""Readers never see part of a record. WHOLE_RECORDS_CHECKS sets how many of each kind of look they take."""

import os
import sys

import h5py
import numpy as np
import pytest
import volstream
from history_support import FILE

CHECKS = int(os.environ.get("WHOLE_RECORDS_CHECKS", "50000"))


@pytest.fixture
def restless_writer(python):
    writer = python(
        """
        import itertools, volstream
        with volstream.create("run.h5") as out:
            for n in itertools.count(1):
                with out.step():
                    out.append("/x", n)
                    out.append("/y", -n)
                    out.write("/count", n)
                if n == 1:
                    print("started")
        """
    )
    assert writer.stdout.readline() == "started\n"
    yield
    assert writer.poll() is None


def last_element(dataset, length):
    value = np.empty(1, "i8")
    space = dataset.get_space()
    space.select_hyperslab((length - 1,), (1,))
    dataset.read(h5py.h5s.create_simple((1,)), space, value)
    return value[0]


@pytest.mark.usefixtures("restless_writer")
def test_every_snapshot_holds_whole_records():
    count, seen = np.zeros((), "i8"), []
    for _ in range(CHECKS // 1000):
        with volstream.snapshot(FILE) as f:
            x, y, counter = (f[name].id for name in ("x", "y", "count"))
            for _ in range(1000):
                counter.refresh()
                counter.read(h5py.h5s.ALL, h5py.h5s.ALL, count)
                n = int(count)
                assert x.shape == y.shape == (n,)
                assert (last_element(x, n), last_element(y, n)) == (n, -n)
                seen.append(n)
    assert seen == sorted(seen)
    assert seen[-1] > seen[0]


@pytest.mark.usefixtures("restless_writer")
def test_every_delivery_is_a_whole_record():
    with volstream.follow(FILE, tail=True, from_step=0) as stream:
        for n in range(1, CHECKS + 1):
            step = stream.next_step(60_000)
            assert (step["/x"].tolist(), step["/y"].tolist(), step["/count"]) == ([n], [-n], n)
            assert step.first_row["/x"] == step.first_row["/y"] == step.phys == n - 1


def test_the_example_shows_swmr_tear_records_and_vol_stream_keep_them(spawn, root):
    example = spawn([sys.executable, root / "examples/whole_records.py"])
    rows = [[cell.strip() for cell in line.split("|")] for line in example.stdout]
    assert example.wait() == 0
    seen = {stage: (swmr, ours) for stage, swmr, ours in rows}
    assert seen["record 2: x appended"] == ("x=[1, 2] y=[10] count=1 TORN", "x=[1] y=[10] count=1")
    assert seen["writer exits, no close"][1] == "x=[999, 2] y=[10, 20] count=2"
    assert seen["record 2 as published"][1] == "x=[1, 2] y=[10, 20] count=2"
    assert seen["reopen to append"] == ("refused", "works")
    assert not any("TORN" in ours for _, ours in seen.values())
