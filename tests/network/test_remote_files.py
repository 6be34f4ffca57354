"""Snapshots and commands through a relay, and the relay that a writer starts."""

import os
import signal
import socket
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
import volstream
from frames import commit, numbers, unbroken
from network_support import announced, eventually


def run(*words):
    done = subprocess.run(["h5stream", *words], capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout, done.stderr


def write_history(out, count):
    for _ in range(count):
        number = out.steps
        with out.step(logical=10 * number):
            out.append("/rows", np.full(3000, number), compression="gzip")
            out.write("/name", f"step {number}")
        out.h5.attrs["between"] = number
        out.h5.flush()


@pytest.mark.parametrize("scheme", ["tcp", "tls", "ofi+tcp"])
def test_a_snapshot_shows_any_step_of_a_live_or_finished_stream(serve, scheme):
    address = serve(listen=f"{scheme}://127.0.0.1:0") / "sub folder/é?#%20.h5"

    def check():
        for number, options in [(29, {}), (0, {"step": 0}), (17, {"step": 17}), (5, {"logical": 50})]:
            with volstream.snapshot(address, **options) as file:
                assert file["name"].asstr()[()] == f"step {number}"
                assert file["rows"][:, 2999].tolist() == list(range(number + 1))
                assert file.attrs.get("between", -1) == (number - 1 if options else number)
        assert volstream.logical_steps(address) == list(range(0, 300, 10))
        with pytest.raises(KeyError, match="no step 30"):
            volstream.snapshot(address, 30)

    os.mkdir("sub folder")
    with volstream.create("sub folder/é?#%20.h5") as out:
        write_history(out, 30)
        check()
    check()


def test_a_snapshot_stays_at_its_step_across_a_cut_and_moves_on_refresh(wire):
    with volstream.create("run.h5") as out:
        commit(out, 1, 1 << 20)
        with volstream.snapshot(wire.address("run.h5")) as file:
            assert len(wire.down) < 100_000
            frame = file["frame"]
            commit(out, 2, 1 << 20)
            wire.cut()
            assert (frame[...] == 0).all()
            frame.refresh()
            assert (frame[...] == 2).all()


def test_a_frame_takes_memory_for_what_arrives_and_not_for_what_it_claims(wire, python):
    code = """
        import sys, volstream
        with volstream.snapshot(sys.argv[1]) as file:
            input("open\\n")
            print(file["/frame"][...].sum(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    with volstream.create("run.h5") as out:
        commit(out, 2, 1 << 14)
    reader = python(code, wire.address("run.h5"))
    assert reader.stdout.readline() == "open\n"

    def claim_a_gigabyte(_):
        wire.spoil = None
        threading.Timer(0.2, wire.cut).start()
        return struct.pack("<Q", 1 << 38 | 1)

    wire.spoil = claim_a_gigabyte
    total, peak_kilobytes = map(int, reader.communicate("\n")[0].split())
    assert (total, wire.spoil) == (1 << 14, None)
    assert peak_kilobytes < 512 << 10


def test_a_plain_file_and_its_links_inside_the_folder_open(relay):
    os.mkdir("scan")
    with volstream.create("scan/data.h5") as out, h5py.File("scan/master.h5", "w") as master:
        commit(out, 2)
        master["data"] = h5py.ExternalLink("data.h5", "/frame")
        master.close()
        # A file of the same name on the reader's side is not the one that is meant.
        with h5py.File("data.h5", "w") as decoy:
            decoy["frame"] = [-1]
        with volstream.snapshot(relay / "scan/master.h5") as file:
            assert (file["data"][...] == 1).all()


def test_an_unmodified_program_opens_an_address(relay):
    with volstream.create("run.h5") as out:
        write_history(out, 3)
    status, output, _ = run("run", "--", "h5dump", "-d", "/name", relay / "run.h5")
    assert (status, '"step 2"' in output) == (0, True)


def test_the_commands_that_only_read_say_the_same_through_a_relay(relay):
    with volstream.create("run.h5") as out:
        write_history(out, 40)
    address = relay / "run.h5"
    for command in ("list", "schema", "tail"):
        for options in ([], ["--json"]):
            assert run(command, address, *options) == run(command, "run.h5", *options)
    assert run("verify", address) == (0, f"'{address}' is intact: 40 steps checked\n", "")
    for options in ([], ["--step", "7"], ["--all"]):
        assert [
            run("export", path, name, "--force", *options)[0]
            for path, name in [(address, "a"), ("run.h5", "b")]
        ] == [0, 0]
        assert subprocess.run(["h5diff", "a", "b"]).returncode == 0
        assert os.path.getsize("a") == os.path.getsize("b")
    log = max(Path("run.h5.steps").glob("*log*"), key=lambda path: path.stat().st_size)
    damaged = bytearray(log.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    log.write_bytes(damaged)
    assert run("verify", address)[0] == run("verify", "run.h5")[0] == 3
    assert run("list", relay / "missing.h5")[0] == 1


@pytest.fixture
def port():
    """One that is free, and that no other socket is given while the test runs."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def is_listening(port):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    return any(row[1] == f"0100007F:{port:04X}" and row[3] == "0A" for row in rows)


@pytest.mark.parametrize("scheme", ["tcp", "ofi+tcp"])
def test_a_writers_relay_ends_once_the_writer_has_gone_and_its_subscribers_have_drained(port, store, scheme):
    with ThreadPoolExecutor() as threads:
        early = threads.submit(volstream.follow, f"{scheme}://127.0.0.1:{port}/run.h5", timeout_ms=None)
        with volstream.create("run.h5", store=store, na=f"{scheme}://:{port}") as out:
            out.wait_subscribers(1, None)
            commit(out, 50)
        with pytest.raises(TimeoutError):
            threads.submit(eventually, lambda: early.result().closed).result(2.5)
        with early.result() as stream:
            assert numbers(stream) == unbroken(50)
    eventually(lambda: not is_listening(port))


def test_a_reader_that_reaches_a_writers_relay_before_the_writer_keeps_waiting(port):
    subprocess.run(["h5stream", "relay", f"tcp://127.0.0.1:{port}", f"vol-stream-test-{port}"], check=True)
    eventually(lambda: is_listening(port))
    with pytest.raises(volstream.TimedOut):
        volstream.follow(f"tcp://127.0.0.1:{port}/run.h5", timeout_ms=100)


def test_it_serves_what_a_killed_writer_committed_and_is_no_child_of_that(python, port, store):
    code = """
        import os, sys, volstream
        out = volstream.create("run.h5", store=sys.argv[1])
        try:
            os.wait()
        except ChildProcessError:
            out.wait_subscribers(1, None)
        for n in range(3):
            with out.step():
                out.write("/frame", [n])
        os.killpg(0, 9)
    """
    environment = os.environ | {"VOL_STREAM_NA": f"tcp://127.0.0.1:{port}"}
    writer = python(code, store, env=environment, stderr=subprocess.STDOUT, start_new_session=True)
    with volstream.follow(f"tcp://localhost:{port}/run.h5", timeout_ms=None) as stream:
        assert (writer.communicate()[0], writer.returncode) == ("", -signal.SIGKILL)
        with pytest.warns(volstream.CrashWarning):
            assert numbers(stream) == unbroken(3)


def test_streams_that_name_one_port_share_its_relay(port):
    na = f"tcp://127.0.0.1:{port}"
    os.mkdir("other")
    with volstream.create("run.h5", na=na) as first, volstream.create("other/run.h5", na=na) as second:
        addresses = [announced(path)["relay"] for path in ("run.h5", "other/run.h5")]
        assert addresses == [f"{na}/run.h5", na + os.path.abspath("other/run.h5")]
        streams = [volstream.follow(address, reopen=True) for address in addresses]
        commit(first, 1)
        commit(second, 2)
    for _ in range(20):
        with volstream.create("run.h5", "a", na=na) as first:
            commit(first, 1)
    assert [numbers(streams[0].steps(21)), numbers(streams[1].steps(2))] == [unbroken(21), unbroken(2)]


def test_a_relay_that_cannot_start_fails_the_open_before_the_file_is_touched(relay):
    Path("run.h5").write_text("precious")
    for na, words in [
        (f"tcp://127.0.0.1:{relay.port}", "Address already in use"),
        ("ofi+pigeon", "no usable provider 'pigeon' on this host"),
        ("tcp://127.0.0.1:x", "valid values are"),
    ]:
        with pytest.raises((volstream.Error, ValueError), match=words):
            volstream.create("run.h5", na=na)
    assert (os.listdir(), Path("run.h5").read_text()) == (["run.h5"], "precious")


def test_what_cannot_be_reached_says_why(relay, port):
    with pytest.raises(volstream.TimedOut, match="Connection refused"):
        volstream.follow(f"tcp://127.0.0.1:{port}/run.h5", timeout_ms=50)
    with pytest.raises(volstream.Error, match=r"offers tcp://, not ofi\+tcp://"):
        volstream.open(f"ofi+tcp://127.0.0.1:{relay.port}/run.h5")


def test_a_program_that_uses_no_network_loads_none_of_its_libraries(python):
    code = """
        import volstream
        with volstream.create("run.h5"), volstream.follow("run.h5"):
            loaded = open("/proc/self/maps").read()
            print([name in loaded for name in ("libvol_stream.so", "stream_tcp", "fabric")])
    """
    assert python(code).stdout.readline() == "[True, False, False]\n"
