"""Cut connections, killed relays and peers that stop."""

import ctypes
import fcntl
import os
import random
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import volstream
from frames import assert_accounts_for, commit, numbers, unbroken
from network_support import eventually


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_cuts_at_any_moment_leave_no_gap_and_no_repeat(wire, store, scheme):
    chance = random.Random(3)
    got = []
    with volstream.create("run.h5", store=store, arena_bytes="1M") as out:
        stream = volstream.follow(wire.address("run.h5", scheme), {"/frame": np.s_[::2]})
        stream.subscribe_type("/frame", "u2")
        for _ in range(8):
            commit(out, 200, 1 << 13)
            for step in stream.steps(chance.randrange(100)):
                assert (step["/frame"].dtype, step["/frame"].shape) == ("u2", (1 << 12,))
                got += numbers([step])
            wire.cut()
    wire.cut()
    assert got + numbers(stream) == unbroken(1600)
    assert stream.state == "closed"


@pytest.mark.parametrize("scheme", ["tcp", "ofi+tcp"])
def test_after_a_relay_is_killed_and_restarted_every_step_is_accounted_for(serve, store, scheme):
    relay = serve(listen=f"{scheme}://127.0.0.1:0")
    with volstream.create("run.h5", store=store, arena_bytes="1M") as out:
        stream = volstream.follow(relay / "run.h5")
        commit(out, 20)
        got = numbers(stream.steps(10))
        relay.process.kill()
        relay.process.wait()
        commit(out, 500)
        got += numbers(stream.steps(idle_timeout=0.1))
        serve(listen=f"{scheme}://127.0.0.1:{relay.port}")
        assert "/frame" in stream.schema()
        commit(out, 5)
    got += numbers(stream)
    assert_accounts_for(got, 525)
    assert got == unbroken(525) if store == "file" else got[-4:] == unbroken(521, 525)


def connections():
    """This process's TCP connections, by their descriptors: the port of each peer."""
    found = {}
    for fd in map(int, os.listdir("/proc/self/fd")):
        peer = ctypes.create_string_buffer(16)
        ctypes.CDLL(None).getpeername(fd, peer, ctypes.byref(ctypes.c_uint(len(peer))))
        if peer.raw[0] == socket.AF_INET:
            found[fd] = int.from_bytes(peer.raw[2:4])
    return found


def test_messages_that_the_fabric_loses_leave_no_gap(serve):
    relay = serve(listen="ofi+tcp://127.0.0.1:0")
    others = connections()
    with volstream.create("run.h5") as out:
        stream = volstream.follow(relay / "run.h5")
        commit(out, 1)
        got = numbers(stream.steps(1))
        (fabric,) = {fd for fd, port in connections().items() - others.items() if port != relay.port}
        commit(out, 1)
        # As if it had gone with a connection that the provider then made again.
        lost = ctypes.create_string_buffer(1 << 16)
        eventually(lambda: ctypes.CDLL(None).recv(fabric, lost, len(lost), int(socket.MSG_DONTWAIT)) > 0)
        commit(out, 3)
    assert got + numbers(stream) == unbroken(5)


@pytest.mark.parametrize("way", ["group", "shard", "latest"])
def test_cuts_while_a_writer_and_its_readers_all_run_leave_an_exact_account(wire, store, way):
    chance = random.Random(4)
    options = {"group": ["pool"] * 2, "shard": [(0, 2), (1, 2)], "latest": [True]}[way]
    with ThreadPoolExecutor() as threads:
        with volstream.create("run.h5", store=store, arena_bytes="1M") as out:
            streams = [volstream.follow(wire.address("run.h5"), **{way: value}) for value in options]
            readings = [threads.submit(numbers, stream) for stream in streams]
            for _ in range(15):
                out.wait_subscribers(len(streams))
                commit(out, chance.randrange(1, 100))
                wire.cut()
                eventually(lambda: wire.connections == len(streams))
            total = out.steps
        got = [reading.result() for reading in readings]
    if way == "group":
        assert sorted({*got[0], *got[1]}) == unbroken(total)
        assert len(got[0]) + len(got[1]) <= total + 15 * len(streams)
    elif way == "shard":
        assert got == [unbroken(n, total, 2) for n in range(2)]
    else:
        assert_accounts_for(got[0], total)


def has_subscriber(out):
    try:
        out.wait_subscribers(1, 0)
    except volstream.TimedOut:
        return False
    return True


def test_steps_that_are_lost_with_none_after_them_are_an_error(serve):
    relay = serve()
    with volstream.create("run.h5", store="none") as out:
        stream = volstream.follow(relay / "run.h5")
        commit(out, 2)
        assert numbers(stream.steps(2)) == unbroken(2)
        relay.stop()
        eventually(lambda: not has_subscriber(out))  # until then the writer keeps its steps for it
        commit(out, 3)
        serve(listen=f"127.0.0.1:{relay.port}")
        assert "/frame" in stream.schema()
    with pytest.raises(volstream.Error, match=r"the last 3 steps .* were lost"):
        list(stream)
    assert (list(stream), stream.position, stream.state) == ([], 5, "closed")


def test_in_an_outage_state_schema_and_close_do_not_wait_for_the_relay(relay):
    with volstream.create("run.h5") as out:
        stream = volstream.follow(relay / "run.h5", group="pool", reopen=True)
        commit(out, 1)
        assert stream.next_step().phys == 0
        relay.stop()
        with pytest.raises(volstream.TimedOut):
            stream.schema(10)
        assert stream.state == "live"
        stream.close()
    assert numbers(volstream.follow("run.h5", group="pool")) == unbroken(1)


def test_waiting_for_a_stream_to_appear_takes_one_connection(wire):
    with pytest.raises(volstream.TimedOut):
        volstream.follow(wire.address("run.h5"), timeout_ms=300)
    assert wire.up.count(b"VSRELAY\n") == 1


def test_after_a_frame_that_makes_no_sense_the_reader_can_go_on(wire, store):
    with volstream.create("run.h5", store=store) as out:
        stream = volstream.follow(wire.address("run.h5"))
        commit(out, 3)
        wire.spoil = lambda data: b"\xff" * len(data)
        with pytest.raises(volstream.Error, match=r"tcp://.*a message has"):
            stream.next_step()
        wire.spoil = None
    assert numbers(stream) == unbroken(3)


def test_a_member_of_a_group_keeps_its_step_across_a_restart(serve):
    relay = serve()
    with volstream.create("run.h5") as out:
        commit(out, 3)
    stream = volstream.follow(relay / "run.h5", group="pool")
    assert stream.next_step().phys == 0
    relay.stop()
    serve(listen=f"127.0.0.1:{relay.port}")
    assert numbers(stream) == unbroken(1, 3)


def test_a_relay_that_stays_away_is_an_error_and_the_reader_can_still_go_on(serve, monkeypatch):
    monkeypatch.setenv("VOL_STREAM_RECONNECT_SECONDS", "1")
    relay = serve()
    with volstream.create("run.h5") as out:
        stream = volstream.follow(relay / "run.h5")
        relay.stop()
        commit(out, 2)
    with pytest.raises(volstream.FileError, match=r"out of reach for 1 seconds.*Connection refused"):
        list(stream)
    assert stream.position == 0
    serve(listen=f"127.0.0.1:{relay.port}")
    assert numbers(stream) == unbroken(2)


def test_a_stream_that_went_or_was_made_anew_meanwhile_is_not_taken_for_the_same(serve, store):
    relay = serve()
    with volstream.create("run.h5", store=store) as out:
        stream = volstream.follow(relay / "run.h5")
        commit(out, 2)
        assert numbers(stream.steps(2)) == unbroken(2)
        relay.stop()
    if store == "file":
        with volstream.create("run.h5") as out:
            commit(out, 5)
    serve(listen=f"127.0.0.1:{relay.port}")
    with pytest.raises(volstream.Error, match="steps from 2 on are"):
        stream.next_step()


def test_an_idle_writer_and_a_busy_subscriber_are_not_taken_for_dead(relay, wire):
    with ThreadPoolExecutor() as threads, volstream.create("run.h5", store="none") as out:
        waiting, busy = (volstream.follow(wire.address("run.h5"), "/" + name) for name in ("*x", "frame"))
        commit(out, 20, 1 << 18)
        assert len(list(waiting.steps(20))) == 20
        got = numbers(busy.steps(1))
        reading = threads.submit(waiting.next_step, None)
        with pytest.raises(TimeoutError):
            reading.result(7)
        out.wait_subscribers(2, 0)
        commit(out, 1)
        assert reading.result().phys == 20
        assert got + numbers(busy.steps(20)) == unbroken(21)
    assert wire.up.count(b"VSRELAY\n") == 2


def test_a_stopped_subscriber_releases_a_blocking_writer_and_later_gets_every_step(relay, python, store):
    code = """
        import sys, volstream
        print([step.phys for step in volstream.follow(sys.argv[1], backpressure=True)])
    """
    with volstream.create("run.h5", store=store) as out:
        out.set_queue_policy("block", 1)
        reader = python(code, relay / "run.h5")
        out.wait_subscribers(1, None)
        reader.send_signal(signal.SIGSTOP)
        commit(out, 10)
    reader.send_signal(signal.SIGCONT)
    assert reader.stdout.readline() == f"{list(range(10))}\n"


def test_a_silent_relay_is_noticed_and_dialled_again(relay, wire):
    with volstream.create("run.h5") as out, volstream.follow(wire.address("run.h5")) as stream:
        (session,) = relay.sessions()
        os.kill(session, signal.SIGSTOP)
        try:
            commit(out, 2)
            eventually(lambda: stream.next_step(100) is None and wire.up.count(b"VSRELAY\n") == 2, 10)
        finally:
            os.kill(session, signal.SIGCONT)
        assert numbers(stream.steps(2)) == unbroken(2)


def test_with_no_file_a_client_that_stops_reading_never_holds_the_writer(relay):
    with volstream.create("run.h5", store="none", arena_bytes="1M", history_bytes="2M") as out:
        stream = volstream.follow(relay / "run.h5")
        commit(out, 1)
        got = numbers(stream.steps(1))
        commit(out, 999, 1 << 14)
    got += numbers(stream)
    assert_accounts_for(got, 1000)
    assert len(got) < 1000


def private_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def test_a_hundred_subscribers_get_every_step_in_bounded_memory(relay, store):
    """The stream is 64 MiB for each, and half of them do not read until it has ended."""
    with ThreadPoolExecutor(50) as threads:
        with volstream.create("run.h5", store=store, arena_bytes="16M") as out:
            streams = [volstream.follow(relay / "run.h5", {"/frame": np.s_[: 1 << 11]}) for _ in range(100)]
            commit(out, 1, 1 << 15)
            assert [numbers(stream.steps(1)) for stream in streams] == [unbroken(1)] * 100
            reading = [threads.submit(numbers, stream) for stream in streams[:50]]
            commit(out, 255, 1 << 15)
        assert [each.result() for each in reading] == [unbroken(1, 256)] * 50
    assert len(relay.sessions()) == 100
    assert max(map(private_megabytes, relay.sessions())) < 24
    assert [numbers(stream) for stream in streams[50:]] == [unbroken(1, 256)] * 50
    for stream in streams:
        stream.close()
    eventually(lambda: relay.sessions() == [])


def test_a_dead_writers_lock_that_lingers_is_waited_out(python):
    """As on NFS, until the lease of a host that went down runs out."""
    with socket.create_server(("127.0.0.1", 0)) as dead, open("run.h5.vsgroup", "w") as stale:
        # This spelling of loopback passes for another host.
        relay = f"tcp://127.1:{dead.getsockname()[1]}/run.h5"
        stale.write(f'vol-stream 1\nstore none\nsocket gone\ntoken {"t" * 32}\nrelay "{relay}"\nend\n')
        stale.flush()
        fcntl.lockf(stale, fcntl.LOCK_EX)
        reader = python(
            "import volstream; print([step.phys for step in volstream.follow('run.h5', None, None)])"
        )
        dead.settimeout(30)
        for _ in range(2):
            dead.accept()[0].close()
        os.remove("run.h5.vsgroup")
    with volstream.create("run.h5") as out:
        out.wait_subscribers(1, 30_000)
        commit(out, 2)
    assert reader.stdout.read() == "[0, 1]\n"
