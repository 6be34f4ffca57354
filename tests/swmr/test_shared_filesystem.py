"""A reader on another host, simulated: it has a mirror of the writer's folder, which is updated late and
out of order. It has no socket, and no view of the writer's locks.
MIRROR_TEST_ROUNDS sets how many seeds run."""

import contextlib
import os
import random
import re
import shutil
import threading
import time
from pathlib import Path

import pytest
import volstream
from swmr_support import Puppet, h5stream, records, row, stock_records

THERE, HERE = "there/run.h5", "here/run.h5"
PAGE = 4096


class Mirror:
    def __init__(self, seed=0):
        self.chance = random.Random(seed)
        self.there, self.here = Path("there"), Path("here")
        self.there.mkdir()
        self.here.mkdir()

    def update(self, share=lambda name: 1):
        """Each entry, size and page that differs is brought up to date with the chance `share(name)`."""

        def happens(path):
            return self.chance.random() < share(path.name)

        for copy in sorted(self.here.rglob("*"), reverse=True):
            if not (self.there / copy.relative_to(self.here)).exists() and happens(copy) and copy.is_file():
                copy.unlink()
        for source in sorted(self.there.rglob("*")):
            copy = self.here / source.relative_to(self.there)
            if not copy.parent.exists() or not (copy.exists() or happens(source)):
                continue
            if source.is_dir():
                copy.mkdir(exist_ok=True)
                continue
            try:
                truth = source.read_bytes()
            except FileNotFoundError:
                continue
            if not copy.exists():
                copy.touch()
            with copy.open("r+b", buffering=0) as file:
                if copy.stat().st_size != len(truth) and happens(source):
                    file.truncate(len(truth))  # which leaves zeros until the pages come
                seen = file.read()
                pages = list(range(0, min(len(seen), len(truth)), PAGE))
                self.chance.shuffle(pages)
                for at in pages:
                    page = truth[at : min(at + PAGE, len(seen))]
                    if seen[at : at + len(page)] != page and happens(source):
                        os.pwrite(file.fileno(), page, at)

    @contextlib.contextmanager
    def running(self, share):
        stop = threading.Event()

        def run():
            while not stop.wait(0.004):
                self.update(share)

        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


@pytest.fixture
def remote(python, connector_environment):
    """A writer under the connector, on another host."""
    library = Path(shutil.which("h5stream")).parents[1] / "lib/libother_host.so"
    settings = {"LD_PRELOAD": str(library), "VOL_STREAM_STEP_ON": "write:/count", "VOL_STREAM_SYNC": "off"}
    return Puppet(python, os.environ | connector_environment | settings)


def expect_record(step, count):
    assert int(step["/count"]) == count
    assert step["/x"].tolist() == [count]
    assert step["/y"].tolist() == [row(count - 1).tolist()]


SLOW = ["run.h5", ".log", "head.", ".undo"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("MIRROR_TEST_ROUNDS", "4"))))
def test_a_subscriber_and_a_reader_that_refreshes_get_every_record_whole(remote, ours, seed):
    slow = SLOW[seed % len(SLOW)]
    mirror, reader = Mirror(seed), ours()
    sessions, each = 3, 15
    swmr = (seed + seed // len(SLOW)) % 2 == 1
    # Each close makes a checkpoint.
    start, again = f"create({THERE!r}, {'call' if swmr else 'never'!r})", f"reopen({THERE!r}, {swmr})"
    failures = []

    def write():
        try:
            asking.wait()
            while not re.search("nanosleep|poll", Path(f"/proc/self/task/{subscriber}/wchan").read_text()):
                os.sched_yield()
            for session in range(sessions):
                remote(again if session else start)
                for _ in range(each):
                    remote("record()")
                    time.sleep(0.003)
                # Without its journal, a closed file could not be told from one that never had any.
                assert attached.wait(60)
                remote("f.close()")
        except Exception as error:
            failures.append(error)

    # The writer starts once the subscriber has gone to sleep, waiting for the stream.
    subscriber = threading.get_native_id()
    asking, attached = threading.Event(), threading.Event()

    def share(name):
        return 0.1 if slow in name else 0.6

    writing = threading.Thread(target=write)
    with mirror.running(share):
        writing.start()
        asking.set()
        with volstream.follow(HERE, from_step=0, tail=True, reopen=True, timeout_ms=60_000) as stream:
            attached.set()
            count = seen = 0
            while count < sessions * each:
                step = stream.next_step(60_000)
                assert step.missed == 0
                if "/y" not in step:
                    continue
                expect_record(step, count := count + 1)
                if count == 1:
                    reader(f"follow({HERE!r})")
                if count % 3 == 0:
                    before, (seen, *others) = seen, reader("answer = lengths()")
                    assert before <= seen and others == [seen, seen]
                    assert reader("answer = y[:].tolist()") == [row(n).tolist() for n in range(seen)]
        writing.join()
    assert not failures
    mirror.update()
    assert stock_records(HERE) == sessions * each


def test_a_step_whose_data_is_late_times_out_and_then_arrives(remote):
    mirror = Mirror()
    remote(f"create({THERE!r}); record()")
    mirror.update()
    with volstream.follow(HERE, tail=True) as stream:
        assert stream.state == "live"
        # Rows that start a chunk are in the file alone.
        remote("[record() for _ in range(4)]")
        mirror.update(lambda name: name != "run.h5")
        delivered = []
        while step := stream.next_step(100):
            delivered.append(step)
        assert len(delivered) < 4 and not stream.end_of_stream
        remote("f.close()")
        mirror.update()
        delivered += stream
        for count, step in enumerate(delivered, 2):
            expect_record(step, count)
        assert len(delivered) == 4 and stream.state == "closed"


def test_a_file_that_is_ahead_of_its_journal_is_waited_for(remote):
    mirror = Mirror()
    remote(f"create({THERE!r}); record()")
    mirror.update()
    remote("y[0] = row(7); y.flush(); record()")
    mirror.update(lambda name: name == "run.h5")
    with mirror.running(lambda name: 0.2 * (".undo" in name)), volstream.snapshot(HERE) as f:
        assert records(f) == 1


def test_recovery_leaves_a_writer_on_another_host_alone(remote):
    mirror = Mirror()
    remote(f"create({THERE!r}); record()")
    remote.kill()  # which cannot be seen from here
    mirror.update()
    refused = h5stream("recover", HERE)
    assert refused.returncode == 4 and "being written" in refused.stderr


def test_the_copy_of_a_crashed_file_is_not_taken_for_a_live_one(ours):
    mirror, writer = Mirror(), ours(step_on="write:/count")
    writer(f"create({THERE!r}); record(); record(); x.resize(3, 0); x.flush()")
    writer.kill()
    mirror.update()
    with volstream.follow(HERE) as stream, pytest.warns(Warning):
        assert [int(step["/count"]) for step in stream] == [0, 1, 2]
    assert h5stream("recover", HERE).returncode == 0
    assert stock_records(HERE) == 2


def test_a_refresh_while_both_heads_are_on_their_way_is_no_recreation(remote, ours):
    mirror, reader = Mirror(), ours()
    remote(f"create({THERE!r}, 'never'); record()")
    mirror.update()
    reader(f"follow({HERE!r})")
    remote("record()")
    mirror.update()
    for head in Path(f"{HERE}.steps").glob("head.*"):
        os.truncate(head, 20)
    assert reader("answer = lengths()") == [2] * 3
