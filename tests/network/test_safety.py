"""Tokens, encryption, the relay's folder and its limits."""

import contextlib
import os
import socket
import stat
import struct
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import volstream
from frames import commit, numbers, unbroken
from network_support import announced, eventually

SECRET = np.frombuffer(b"what nobody else may see" * 8, "u1")


def own_token():
    return Path(os.environ["XDG_CONFIG_HOME"], "vol-stream", "own.token")


def write_secret(path):
    with volstream.create(path) as out, out.step():
        out.write("/secret", SECRET)


def test_by_default_a_relay_listens_on_loopback_only(serve):
    relay = serve(listen=":0")
    assert relay.address.startswith("tcp://127.0.0.1:")
    with volstream.create("run.h5", na="tcp"):
        ports = {relay.port, int(announced()["relay"].split(":")[2].split("/")[0])}
        tables = "".join(Path(f"/proc/net/{name}").read_text() for name in ("tcp", "tcp6"))
        bound = [line.split()[1].split(":") for line in tables.splitlines() if line.split()[3] == "0A"]
        assert sorted(host for host, port in bound if int(port, 16) in ports) == ["0100007F"] * 2


def test_a_client_needs_the_token_on_loopback_too(relay, monkeypatch, tmp_path):
    write_secret("run.h5")
    token = own_token()
    assert stat.S_IMODE(token.stat().st_mode) == 0o600
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "laptop"))
    folder = tmp_path / "laptop" / "vol-stream"
    folder.mkdir(parents=True)
    for _ in range(2):
        for call in (volstream.follow, volstream.snapshot):
            with pytest.raises(OSError, match="accepts no token"):
                call(relay / "run.h5")
        (folder / "wrong.token").write_text("0" * 64)
    (folder / "cluster.token").write_text(token.read_text())
    assert len(list(volstream.follow(relay / "run.h5"))) == 1


def test_a_relay_does_not_accept_the_tokens_that_its_user_has_for_other_relays(serve, monkeypatch):
    write_secret("run.h5")
    theirs = "1" * 64
    monkeypatch.setenv("XDG_CONFIG_HOME", os.path.abspath("home"))
    Path("home/vol-stream").mkdir(parents=True)
    Path("home/vol-stream/colleague.token").write_text(theirs)
    relay = serve()
    monkeypatch.setenv("VOL_STREAM_TOKEN", theirs)
    with pytest.raises(OSError, match="accepts no token"):
        volstream.open(relay / "run.h5")


def test_a_weak_or_public_token_is_refused():
    Path("public").write_text("2" * 64)
    Path("public").chmod(0o644)
    for options, environment, words in [
        (["--token-file", "public"], {}, "every user may read"),
        ([], {"VOL_STREAM_TOKEN": "secret"}, "needs 32 to"),
    ]:
        command = ["h5stream", "serve", ".", "--listen", ":0", *options]
        done = subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, timeout=20
        )
        assert (done.returncode, words in done.stderr) == (2, True)


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_the_token_is_never_sent_logged_or_in_a_command_line(relay, wire, scheme):
    write_secret("run.h5")
    token = own_token().read_text().strip()
    with volstream.follow(wire.address("run.h5", scheme)) as stream:
        assert (stream.next_step()["/secret"] == SECRET).all()
        commands = [
            Path(f"/proc/{pid}/cmdline").read_text() for pid in [relay.process.pid, *relay.sessions()]
        ]
    for text in (wire.up, wire.down, "".join(commands).encode(), relay.stop().encode()):
        assert token[:16].encode() not in text
        assert bytes.fromhex(token[:16]) not in text
    assert (SECRET.tobytes() in wire.down) == (scheme == "tcp")


def test_what_passes_a_forwarder_is_encrypted_even_on_loopback(serve, forward):
    write_secret("run.h5")
    wire = forward(serve(encrypts_by_default=True).port)
    assert (volstream.follow(wire.address("run.h5")).next_step()["/secret"] == SECRET).all()
    assert SECRET.tobytes() not in wire.down


def test_a_relay_that_listens_with_tls_encrypts_for_every_client(serve, forward):
    write_secret("run.h5")
    wire = forward(serve(listen="tls://127.0.0.1:0").port)
    assert (volstream.follow(wire.address("run.h5")).next_step()["/secret"] == SECRET).all()
    assert SECRET.tobytes() not in wire.down


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_a_writers_token_is_as_readable_as_its_file_and_opens_only_that(mode, monkeypatch):
    write_secret("run.h5")
    os.chmod("run.h5", mode)
    with volstream.create("run.h5", "a", na="tcp"), volstream.create("other.h5", na="tcp"):
        assert stat.S_IMODE(os.stat("run.h5.vsgroup").st_mode) == mode
        monkeypatch.setenv("VOL_STREAM_TOKEN", announced()["token"])
        volstream.open(announced()["relay"]).close()
        with pytest.raises(FileNotFoundError):
            volstream.open(announced("other.h5")["relay"])


def test_a_vsgroup_file_that_was_waiting_open_never_gets_the_token():
    write_secret("run.h5")
    os.chmod("run.h5", 0o600)
    with open("run.h5.vsgroup", "w+") as planted, volstream.create("run.h5", "a", na="tcp"):
        assert (len(announced()["token"]), planted.read()) == (64, "")


@pytest.fixture
def public(serve):
    """A relay of the folder "public", with a stream and a plain file outside it."""
    os.mkdir("public")
    write_secret("secret.h5")
    with h5py.File("plain.h5", "w") as plain:
        plain["secret"] = SECRET
    return serve(folder="public")


def test_no_name_or_symbolic_link_leads_out_of_the_folder(public, tmp_path):
    os.symlink("../secret.h5", "public/link.h5")
    os.symlink("..", "public/up")
    os.symlink("../missing.h5", "public/dangling.h5")
    write_secret("public/inside.h5")
    os.symlink("inside.h5", "public/alias.h5")
    for name in [
        "../secret.h5",
        "up/secret.h5",
        "link.h5",
        "dangling.h5",
        "../public/inside.h5",
        "a/../../plain.h5",
    ]:
        for call in (volstream.open, volstream.snapshot):
            with pytest.raises(OSError, match="nothing outside its folder"):
                call(public / name)
    with pytest.raises(FileNotFoundError):
        volstream.open(public / str(tmp_path / "secret.h5"))
    assert len(list(volstream.follow(public / "alias.h5"))) == 1


def test_nor_does_a_link_in_place_of_a_journal_or_a_vsgroup_file(public, store):
    with volstream.create("live.h5", store=store) as out:
        commit(out, 1)
        for suffix in (".steps", ".vsgroup"):
            os.symlink(f"../live.h5{suffix}", f"public/live.h5{suffix}")
        if store == "file":
            Path("public/live.h5").write_bytes(Path("live.h5").read_bytes())
        for call in (volstream.open, volstream.snapshot):
            with pytest.raises(OSError, match=r"Permission denied|no such stream|No such file"):
                call(public / "live.h5")


def test_only_hdf5_files_are_served(public):
    Path("public/notes.txt").write_text("private " * 200)
    os.mkfifo("public/pipe")
    for name in ("notes.txt", "pipe"):
        with pytest.raises(ValueError, match="not an HDF5 file"):
            volstream.snapshot(public / name)


@pytest.mark.parametrize("journal", [False, True])
def test_external_links_virtual_datasets_and_external_storage_lead_nowhere(
    public, forward, tmp_path, journal
):
    SECRET.tofile("raw.bin")

    def fill(file):
        file["ordinary"] = [1, 2]
        for name, target in {"relative": "../plain.h5", "absolute": tmp_path / "plain.h5"}.items():
            file[f"links/{name}"] = h5py.ExternalLink(str(target), "/secret")
        layout = h5py.VirtualLayout(SECRET.shape, "u1")
        layout[:] = h5py.VirtualSource(str(tmp_path / "plain.h5"), "secret", SECRET.shape)
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("external", data=SECRET, external=[(str(tmp_path / "raw.bin"), 0, SECRET.size)])
        if journal:
            file["virtual"][...] = SECRET

    if journal:
        with volstream.create("public/run.h5") as out, out.step():
            fill(out.h5)
    else:
        with h5py.File("public/run.h5", "w") as file:
            fill(file)
    wire = forward(public.port)
    address = wire.address("run.h5")
    assert list(volstream.follow(address, "/ordinary").next_step()["/ordinary"]) == [1, 2]
    with volstream.snapshot(public / "run.h5") as file:
        for path in ("/virtual", "/external"):
            with pytest.raises(volstream.Error, match=f"'{path}'.* a relay does not read"):
                volstream.follow(address, path).next_step()
            with pytest.raises(OSError, match="cannot be read through a relay"):
                file[path][...]
        for path in ("/links/relative", "/links/absolute"):
            with pytest.raises(KeyError):
                volstream.follow(address, path)
            with pytest.raises((KeyError, OSError)):
                file[path]
    assert SECRET.tobytes()[:24] not in wire.down


def test_a_relay_is_read_only(relay):
    write_secret("run.h5")
    before = Path("run.h5").read_bytes()
    for mode in "wa":
        with pytest.raises(OSError, match="read-only"):
            volstream.create(relay / "run.h5", mode)
    for words in (["recover"], ["prune", "--keep", "1"], ["revert", "--step", "0"]):
        done = subprocess.run(["h5stream", *words, relay / "run.h5"], capture_output=True, text=True)
        assert (done.returncode, "read-only" in done.stderr) == (2, True)
    assert Path("run.h5").read_bytes() == before


def greeted(relay, session, version=1):
    caller = socket.create_connection(("127.0.0.1", relay.port))
    caller.sendall(struct.pack("<8sIIQ", b"VSRELAY\n", version, 0, session))
    length = struct.unpack("<8sIIQ", caller.recv(24, socket.MSG_WAITALL))[2]
    return caller, caller.recv(length, socket.MSG_WAITALL).decode() if length else ""


def test_another_version_of_the_protocol_is_told_so(relay):
    caller, reason = greeted(relay, 1, version=2)
    with caller:
        assert reason == "it speaks version 1 of the protocol, not 2"


def test_clients_past_the_limit_are_refused_but_callers_with_no_token_keep_nobody_out(serve):
    relay = serve("--max-clients", "2")
    with volstream.create("run.h5") as out:
        strangers = [greeted(relay, session)[0] for session in range(5)]
        streams = [volstream.follow(relay / "run.h5") for _ in range(2)]
        with pytest.raises(volstream.Error, match="already has 2 connections"):
            volstream.follow(relay / "run.h5")
        streams.pop().close()
        eventually(lambda: len(relay.sessions()) == 1)
        streams.append(volstream.follow(relay / "run.h5"))
        commit(out, 2)
    assert [numbers(stream) for stream in streams] == [unbroken(2)] * 2
    for stranger in strangers:
        stranger.close()


def test_callers_with_no_token_do_not_cost_a_client_that_is_away_its_steps(serve, forward):
    relay = serve("--max-clients", "1")
    wire = forward(relay.port)
    with volstream.create("run.h5", store="none") as out:
        stream = volstream.follow(wire.address("run.h5"))
        commit(out, 3)
    wire.cut()

    def stranger_is_let_in():
        caller, refusal = greeted(relay, 1)
        caller.close()
        return not refusal

    eventually(stranger_is_let_in)
    assert numbers(stream) == unbroken(3)


def test_a_client_that_is_away_gives_its_place_to_one_with_a_token(serve, forward):
    relay = serve("--max-clients", "1")
    wire = forward(relay.port)
    with volstream.create("run.h5"), volstream.follow(wire.address("run.h5")):
        (away,) = relay.sessions()
        wire.close()
        streams = []

        def is_let_in():
            with contextlib.suppress(volstream.Error):
                streams.append(volstream.follow(relay / "run.h5"))
            return streams

        eventually(is_let_in)
        eventually(lambda: away not in relay.sessions())


def test_subscriptions_past_the_limits_are_refused_and_the_reader_goes_on(relay):
    with volstream.create("run.h5") as out, volstream.follow(relay / "run.h5", "/frame") as stream:
        for selections in [
            [f"/{n}*" for n in range(257)],
            "/" + "*a" * 513,
            [f"/{n}" for n in range(100_000)],
            [f"/{n}" + "x" * (1 << 20) for n in range(16)],
        ]:
            with pytest.raises(volstream.Error, match="one reader's limit"):
                stream.subscribe(selections)
        commit(out, 1)
        assert numbers(stream.steps(1)) == unbroken(1)


def test_the_limits_count_what_is_held_and_not_what_it_replaced(relay, wire):
    names = [f"/{n}" for n in range(20_000)]
    with volstream.create("run.h5") as out, volstream.open(wire.address("run.h5")) as stream:
        for _ in range(2):
            stream.subscribe([f"/x{n}*" for n in range(256)])
        with pytest.raises(volstream.Error, match="one reader's limit"):
            stream.subscribe("/y*")
        stream.subscribe(expect=dict.fromkeys(names, ((), "i8")))
        for name in names[:2000]:
            stream.subscribe_type(name, "u1")
        wire.cut()
        with out.step():
            for name in ("/1999", "/2000"):
                out.write(name, np.int64(7))
        assert [array.dtype for array in stream.next_step().values()] == ["u1", "i8"]


def test_a_client_that_needs_too_much_memory_is_told_so_and_harms_no_other(serve):
    relay = serve("--client-memory", "128M")
    with volstream.create("run.h5") as out, out.step():
        out.write("/large", np.zeros(20 << 20, "u1"))
    with volstream.follow(relay / "run.h5") as greedy, volstream.follow(relay / "run.h5") as modest:
        greedy.subscribe_type("/large", "f8")
        with pytest.raises(OSError, match="memory"):
            greedy.next_step()
        assert modest.next_step()["/large"].size == 20 << 20
        greedy.subscribe_type("/large", None)
        assert greedy.next_step()["/large"].size == 20 << 20


@pytest.mark.parametrize(
    "address", ["tcp://host:99999/a.h5", "tcp://host:1", "tls://[::1/a.h5", "tcp://h:x/a.h5"]
)
def test_a_bad_address_is_named(address):
    with pytest.raises(ValueError, match="is not the address of a stream"):
        volstream.follow(address)
