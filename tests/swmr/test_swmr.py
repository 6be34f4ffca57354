"""Unmodified SWMR writers and readers. This process is the stock reader."""

import os
import random
import shutil
import subprocess
import time

import h5py
import pytest
import volstream
from swmr_support import FILE, RefusedError, h5stream, records, row, stock_records

GROW = ["x.resize({n} + 1, 0)", "y.resize({n} + 1, 0)"]
WRITE = ["x[{n}] = {n} + 1", "y[{n}] = row({n})", "count[()] = {n} + 1"]
FLUSH = ["x.flush()", "y.flush()", "count.flush()"]
ORDERS = {
    "each in turn": [GROW[0], WRITE[0], FLUSH[0], GROW[1], WRITE[1], FLUSH[1], WRITE[2], FLUSH[2]],
    "extend all first": [*GROW, WRITE[0], FLUSH[0], WRITE[1], FLUSH[1], WRITE[2], FLUSH[2]],
    "flush all last": [*GROW, *WRITE, *FLUSH],
    "flush the file": [*GROW, *WRITE, "f.flush()"],
}


def view(f):
    """What a stock SWMR reader finds now."""
    found = []
    for name in "x", "y", "count":
        dataset = f[name]
        dataset.refresh()
        found.append(dataset[()].tolist())
    return found


def steps(name=FILE):
    numbers = [step.phys for step in volstream.follow(name)]
    shapes = []
    for number in numbers:
        with volstream.snapshot(name, number) as f:
            shapes.append((len(f["x"]), len(f["y"]), int(f["count"][()])))
    return shapes


@pytest.mark.parametrize("rule", ["flush", "write:/count", "extend", "off"])
def test_a_stock_reader_sees_after_every_call_what_it_does_natively(native, ours, rule):
    writers = {"native.h5": native(), FILE: ours(step_on=rule)}
    for start in ("call", "create", "open") if rule == "flush" else ("call",):
        for order, statements in ORDERS.items():
            for name, writer in writers.items():
                writer(f"create({name!r}, {start!r})")
            with h5py.File("native.h5", swmr=True) as expected, h5py.File(FILE, swmr=True) as actual:
                for statement in [each.format(n=n) for n in range(5) for each in statements]:
                    for writer in writers.values():
                        writer(statement)
                    assert view(actual) == view(expected), (start, order, statement)
                for writer in writers.values():
                    writer("f.close()")
                assert view(actual) == view(expected)
            assert stock_records() == 5
            if rule == "write:/count":
                assert steps()[-5:] == [(n, n, n) for n in range(1, 6)], order


def test_a_step_waits_only_once_for_a_flush_that_does_not_come(ours):
    writer, reader = ours(), ours()
    writer(f"create({FILE!r})")
    reader(f"follow({FILE!r})")
    seen = []
    for n in range(4):
        writer(f"count[()] = {n + 1}; x.resize({n + 1}, 0); x[{n}] = 1; x.flush()")
        seen.append(reader("answer = lengths()")[0])
    assert seen == [0, 2, 3, 4]


def test_a_count_that_is_never_flushed_still_ends_steps(ours):
    writer = ours(step_on="write:/count")
    writer(f"create({FILE!r})")
    for n in range(4):
        for statement in [*GROW, *WRITE]:
            writer(statement.format(n=n))
    writer.kill()
    with pytest.warns(Warning):
        assert steps()[-4:] == [(n, n, n) for n in range(1, 5)]


def test_a_reader_under_the_connector_never_sees_half_a_record(ours):
    writer, reader = ours(step_on="write:/count"), ours()
    writer(f"create({FILE!r})")
    reader(f"follow({FILE!r})")
    with h5py.File(FILE, swmr=True) as stock:
        halves = 0
        for n in range(3):
            for statement in ORDERS["each in turn"]:
                writer(statement.format(n=n))
                whole = n + 1 if statement == FLUSH[2] else n
                assert reader("answer = lengths()") == [whole] * 3
                x, y, count = view(stock)
                halves += not len(x) == len(y) == count
        assert halves > 0

    # The same at full speed, with a subscriber too.
    with volstream.follow(FILE, from_step=0, tail=True) as stream:
        writer.send("[record() for _ in range(300)]; f.close()")
        count = 0
        while count < 303:
            x, y, count = reader("answer = lengths()")
            assert x == y == count
        counts = []
        for step in stream:
            if "/y" in step:
                counts.append(int(step["/count"]))
                assert step["/x"].tolist() == counts[-1:]
                assert step["/y"].tolist() == [row(counts[-1] - 1).tolist()]
        assert counts == list(range(1, 304))


def test_a_reader_under_the_connector_sees_new_objects_and_strings(ours):
    writer, reader = ours(), ours()
    writer(f"create({FILE!r})")
    reader(f"follow({FILE!r})")
    writer('f["new/notes"] = numpy.array(["é" * 5000, "b"], h5py.string_dtype())')
    writer('f.attrs["who"] = "me"; f.flush()')
    assert reader('answer = "new" in f') is False
    reader("x.refresh()")
    assert reader('answer = f["new/notes"].asstr()[:].tolist(), f.attrs["who"]') == [["é" * 5000, "b"], "me"]


def test_a_reader_under_the_connector_follows_a_stock_writer_of_a_file_with_old_history(native, ours):
    first, writer, reader = ours(), native(), ours()
    first(f"create({FILE!r}); record(); f.close()")
    writer(f"reopen({FILE!r})")
    reader(f"follow({FILE!r})")
    for n in 2, 3:
        writer("record()")
        assert reader("answer = lengths()") == [n] * 3


@pytest.mark.parametrize("master_has_history", [False, True])
def test_a_reader_under_the_connector_follows_links_and_virtual_datasets_into_a_live_file(
    ours, master_has_history
):
    writer, reader = ours(), ours()
    writer(f"create({FILE!r}); record()")
    layout = h5py.VirtualLayout((1,), "i8", maxshape=(None,))
    layout[: h5py.h5s.UNLIMITED] = h5py.VirtualSource(FILE, "x", (1,), maxshape=(None,))[: h5py.h5s.UNLIMITED]
    with h5py.File("master.h5", "w", libver="latest") as master:
        master.create_virtual_dataset("x", layout)
        for name in "y", "count":
            master[name] = h5py.ExternalLink(FILE, name)
    if master_has_history:
        with volstream.create("master.h5", "a") as out, out.step():
            out.write("/note", 1)
    reader("follow('master.h5')")
    for n in 2, 3, 4:
        writer("record()")
        assert reader("answer = lengths()") == [n] * 3


def test_a_reader_under_the_connector_refuses_a_crashed_file_without_its_journal(ours):
    writer, reader = ours(), ours()
    writer(f"create({FILE!r}); record(); record()")
    writer.kill()
    shutil.rmtree(f"{FILE}.steps")
    with pytest.raises(RefusedError, match="journal"):
        reader(f"follow({FILE!r})")
    assert h5stream("recover", FILE).returncode == 0
    assert stock_records() == 2


def test_a_stock_reader_can_open_and_read_at_every_moment_up_to_the_close(ours):
    # A small history makes for many checkpoints.
    writer = ours(history_bytes="256K")
    writer(f"create({FILE!r})")
    writer.send("[record() for _ in range(400)]; f.close(); os._exit(0)")
    opens = 0
    while writer.process.poll() is None:
        with h5py.File(FILE, swmr=True) as f:
            count = int(f["count"][()])
            assert f["x"][:count].tolist() == list(range(1, count + 1))
            assert count == 0 or f["y"][count - 1].tolist() == row(count - 1).tolist()
        opens += 1
    assert opens > 0
    assert stock_records() == 400


def test_other_opens_are_refused_as_they_are_natively(ours):
    writer, second = ours(), ours()
    writer(f"create({FILE!r}); record()")
    for mode in "r", "r+":
        with pytest.raises(OSError):
            h5py.File(FILE, mode)
    with pytest.raises(RefusedError, match="another writer"):
        second(f"reopen({FILE!r})")
    with pytest.raises(RefusedError, match="already in SWMR"):
        writer("f.swmr_mode = True")
    writer("record(); f.close()")
    assert stock_records() == 2


SEEDS = range(int(os.environ.get("KILL_TEST_ROUNDS", "8")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_kill_loses_only_the_open_record(ours, seed):
    chance = random.Random(seed)
    writer = ours(
        step_on="write:/count",
        sync=chance.choice(["normal", "full", "off"]),
        history_bytes=chance.choice(["2G", "128K"]),
    )
    writer(f"create({FILE!r}, {chance.choice(['call', 'open'])!r}); record()")
    writer.send('[(record(), print("done")) for _ in range(40)]; f.close()')
    for _ in range(said := chance.randint(0, 40)):
        assert writer.process.stdout.readline() == "done\n"
    time.sleep(chance.random() * chance.choice([0.0005, 0.003]))
    writer.kill()
    returned = 1 + said + writer.process.stdout.read().count("done")

    with volstream.snapshot(FILE) as f:
        kept = records(f)
    assert kept in (returned, returned + 1)
    # Stock tools refuse the file, or show no less.
    for options in {}, {"swmr": True}:
        try:
            f = h5py.File(FILE, **options)
        except OSError:
            continue
        with f:
            assert f["count"][()] >= kept
            assert f["x"][:kept].tolist() == list(range(1, kept + 1))
    assert h5stream("verify", FILE).returncode == 0

    if seed % 2:
        assert h5stream("recover", FILE).returncode == 0
        assert stock_records() == kept
    volstream.create(FILE, "a").close()
    assert stock_records() == kept
    assert steps()[-1] == (kept, kept, kept)
    assert h5stream("verify", FILE).returncode == 0


def test_after_a_kill_stock_tools_show_no_older_step_and_do_no_harm(ours):
    writer = ours(step_on="write:/count")
    writer(f"create({FILE!r}); record(); record(); x.resize(3, 0); x[2] = 3; x.flush()")
    writer.kill()
    for tool in ["h5dump", FILE], ["h5ls", FILE], ["h5clear", "-s", FILE], ["h5repack", FILE, "out.h5"]:
        assert subprocess.run(tool, capture_output=True).returncode != 0, tool
    with h5py.File(FILE, swmr=True) as f:
        assert view(f)[0] == [1, 2, 3]
        # Recovery would take a row from under this reader.
        assert "lock" in h5stream("recover", FILE).stderr
    assert "kept 3 steps" in h5stream("recover", FILE).stdout
    assert stock_records() == 2


@pytest.mark.parametrize("limit", [0, 30_000, 100_000])
def test_a_full_disk_is_named_and_closing_leaves_whole_records(ours, limit):
    writer = ours(step_on="write:/count")
    writer(f"create({FILE!r}); record()")
    writer("import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN)")
    set_limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({}, -1))"
    writer(set_limit.format(limit))
    done = 1
    with pytest.raises(RefusedError, match=r"File too large.*until closing it"):
        while True:
            writer("record()")
            done += 1
    with volstream.snapshot(FILE) as f:
        assert records(f) == done
    writer(set_limit.format(-1))
    with pytest.raises(RefusedError, match="File too large"):
        writer("f.close()")
    assert stock_records() == done
    assert steps()[1:] == [(n, n, n) for n in range(1, done + 1)]
    assert h5stream("verify", FILE).returncode == 0
