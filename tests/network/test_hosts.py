"""A writer and its subscribers on two hosts."""

import ast
import os
import signal
import subprocess

import pytest
from frames import assert_accounts_for, unbroken
from hosts import Cable, Host
from network_support import eventually

MARK = b"what nobody on the way may see.."

# Each line of its input is a number of steps to write.
WRITER = f"""
    import sys, numpy as np, volstream
    bounds = dict(arena_bytes="1M", history_bytes=sys.argv[2] or None)
    with volstream.create("run.h5", store=sys.argv[1], **bounds) as out:
        out.wait_subscribers(int(sys.argv[3]), None)
        for line in sys.stdin:
            for _ in range(int(line)):
                number = out.steps
                with out.step():
                    out.write("/frame", np.full(512, number))
                    out.write("/mark", np.frombuffer({MARK!r}, "u1"))
            print(out.steps)
"""
READER = """
    import sys, volstream
    for step in volstream.follow(sys.argv[1], timeout_ms=None):
        assert (step["/frame"] == step.phys).all()
        sys.stdout.write(f"{step.phys}, {step.missed}\\n")  # in one write, since it is read without blocking
"""


class Site:
    def __init__(self, spawn, python, private):
        self.spawn, self.python = spawn, python
        self.near, self.far = (Host(spawn, f"10.9.0.{n}", private) for n in (1, 2))
        self.cable = Cable(self.near, self.far)

    def writer(self, store, na="na+sm", history_bytes="", readers=1):
        environment = os.environ | {"VOL_STREAM_NA": na, "VOL_STREAM_RECONNECT_SECONDS": "20"}
        return self.python(WRITER, store, history_bytes, readers, prefix=self.near.prefix, env=environment)

    def reader(self, address, **options):
        return self.python(READER, address, prefix=self.far.prefix, **options)

    def serve(self, listen):
        relay = self.spawn([*self.near.prefix, "h5stream", "serve", ".", "--listen", listen])
        assert relay.stdout.readline().startswith("serving")
        return relay


@pytest.fixture
def make_site(spawn, python, tmp_path):
    made = []

    def make(shared_folder=False):
        (tmp_path / "disk").mkdir()
        made.append(Site(spawn, python, "" if shared_folder else tmp_path / "disk"))
        return made[-1]

    yield make
    made[0].cable.close()


def write(writer, count):
    writer.stdin.write(f"{count}\n")
    return int(writer.stdout.readline())


def read(reader, count=None):
    lines = reader.stdout if count is None else [reader.stdout.readline() for _ in range(count)]
    return [ast.literal_eval(line) for line in lines]


def finish(writer, reader):
    writer.stdin.close()
    rest = read(reader)
    assert (writer.wait(), reader.wait()) == (0, 0)
    return rest


@pytest.mark.parametrize(("scheme", "store"), [("tcp", "file"), ("tcp", "none"), ("ofi+tcp", "none")])
def test_loss_and_a_partition_cost_no_step_and_never_hold_the_writer(make_site, scheme, store):
    site = make_site()
    writer = site.writer(store, f"{scheme}://0.0.0.0:7000")
    reader = site.reader(f"{scheme}://10.9.0.1:7000/run.h5")
    site.cable.loss = 0.02
    write(writer, 300)
    got = read(reader, 300)
    assert site.cable.dropped > 0
    site.cable.loss = 1
    assert write(writer, 300) == 600
    writer.stdin.close()
    assert writer.wait() == 0
    # Long enough for both ends to give the connection up.
    with pytest.raises(subprocess.TimeoutExpired):
        reader.wait(6.5)
    site.cable.loss = 0
    assert got + finish(writer, reader) == unbroken(600)
    assert site.cable.carried.count(b"VSRELAY\n") >= 4
    assert MARK not in site.cable.carried


def test_a_killed_relay_and_a_client_that_stops_reading_leave_an_exact_account(make_site, store):
    site = make_site()
    relay = site.serve("0.0.0.0:7000")
    writer = site.writer(store, history_bytes="2M" if store == "none" else "", readers=2)
    steady, stopping = (site.reader("tcp://10.9.0.1:7000/run.h5") for _ in range(2))
    write(writer, 10)
    got = [read(reader, 10) for reader in (steady, stopping)]
    stopping.send_signal(signal.SIGSTOP)
    write(writer, 1000)
    relay.kill()
    relay.wait()
    write(writer, 500)
    stopping.send_signal(signal.SIGCONT)
    site.serve("0.0.0.0:7000")
    # With no file, a reader has to be back before the writer ends.
    for reader, steps in zip((steady, stopping), got, strict=True):
        os.set_blocking(reader.stdout.fileno(), False)

        def has_newest(reader=reader, steps=steps):
            total = write(writer, 1)
            steps += read(reader)
            return steps[-1][0] >= min(total - 1, 1510)

        eventually(has_newest)
        os.set_blocking(reader.stdout.fileno(), True)
    total = write(writer, 1)
    for reader, steps in zip((steady, stopping), got, strict=True):
        steps += finish(writer, reader)
        assert_accounts_for(steps, total)
        assert store == "none" or steps == unbroken(total)


def test_encryption_beyond_loopback_can_be_turned_off_at_the_relay(make_site, monkeypatch):
    site = make_site()
    monkeypatch.setenv("VOL_STREAM_ENCRYPT", "off")
    writer = site.writer("none", "tcp://10.9.0.1:7000")
    monkeypatch.delenv("VOL_STREAM_ENCRYPT")
    reader = site.reader("tcp://10.9.0.1:7000/run.h5")
    write(writer, 3)
    assert finish(writer, reader) == unbroken(3)
    assert MARK in site.cable.carried


def test_a_plain_path_on_another_host_leads_to_the_writers_relay(make_site, store, tmp_path):
    site = make_site(shared_folder=True)
    # It has no token of the writer's user, only the right to read the file.
    reader = site.reader("run.h5", env=os.environ | {"XDG_CONFIG_HOME": str(tmp_path / "stranger")})
    writer = site.writer(store, "tcp://0.0.0.0")
    write(writer, 50)
    assert finish(writer, reader) == unbroken(50)
    assert len(site.cable.carried) > 50 * 512 * 8
