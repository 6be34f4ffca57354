"""`h5stream view`, asked what its page asks."""

import http.client
import io
import json
import os
import signal
import socket
import subprocess
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit

import h5py
import numpy as np
import pytest
import volstream


def write(**datasets):
    with volstream.create("run.h5") as out, out.step():
        for name, values in datasets.items():
            out.h5[name] = values


def until(statuses, **expected):
    return next(status for status in statuses if expected.items() <= status.items())


def refusal(call, *arguments, **query):
    with pytest.raises(HTTPError) as error:
        call(*arguments, **query)
    return error.value.code, json.load(error.value)["message"]


def status_of(client, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(client.url).netloc)
    connection.request(method, path, headers=headers)
    return connection.getresponse().status


def test_each_step_is_shown_whole_and_an_open_one_is_not(view):
    with volstream.create("run.h5") as out:
        for n in range(3):
            with out.step(logical=2**63 + n):
                out.write("/field", np.full((2, 2), n))
                out.append("/series", n)
                out.h5["field"].attrs["n"] = n
        client = view()
        with out.step():
            out.write("/field", np.full((2, 2), 99))
            out.h5.flush()
            assert next(client.statuses())["end"] == 3
            for n in (2, 0, 1):
                outline = client.json("outline", step=n, open="/", path="/field")
                assert [child["shape"] for child in outline["groups"]["%2F"]["children"]] == [[2, 2], [n + 1]]
                assert outline["selected"]["attributes"] == [{"name": "n", "text": str(n)}]
                assert outline["logical"] == [str(2**63 + n)]
                assert (client.reduced("image", step=n, path="/field", rows=9, columns=9).values == n).all()
            assert refusal(client.get, "outline", step=3)[0] == 404


@pytest.mark.parametrize("relayed", [False, True])
def test_the_status_follows_writers_that_close_reopen_crash_and_start_anew(view, writer, spawn, relayed):
    step = writer()
    folder = spawn(["h5stream", "serve", ".", "--listen", "127.0.0.1:0"]).stdout.readline() if relayed else ""
    client = view((folder.split()[-1] if relayed else "") + "run.h5")
    statuses = client.statuses()
    run = until(statuses, state="live", end=0)["run"]
    step("out.write('/x', 1)")
    until(statuses, state="live", end=1)
    step.close()
    until(statuses, state="closed", end=1)
    step = writer(mode="a")
    step("out.write('/x', 2)")
    until(statuses, state="live", end=2, run=run)
    step.kill()
    until(statuses, state="crashed", end=2)
    assert [client.json("table", run=run, step=n, path="/x") for n in (0, 1)] == [["1"], ["2"]]
    writer()("out.write('/x', 3)")
    again = until(statuses, state="live", end=1)["run"]
    assert client.json("table", run=again, step=0, path="/x") == ["3"]
    assert refusal(client.get, "table", run=run, step=0, path="/x")[0] == 410


def test_a_file_that_is_made_anew_again_and_again_ends_up_as_its_last_run(view):
    write(x=0)
    client = view()
    statuses = client.statuses()
    until(statuses, state="closed", end=1)
    for steps in range(2, 12):
        with volstream.create("run.h5") as out:
            for _ in range(steps):
                with out.step():
                    out.write("/x", steps)
            if steps % 4 == 0:
                until(statuses, state="live", end=steps, problem="")
    run = until(statuses, state="closed", end=11, problem="")["run"]
    assert client.json("table", run=run, step=10, path="/x") == ["11"]


def test_a_stopped_viewer_holds_up_no_writer_and_then_skips_to_the_newest_step(view):
    with volstream.create("run.h5", arena_bytes="64K") as out:
        out.set_queue_policy("block", 1)
        client = view()
        statuses = client.statuses()
        until(statuses, end=0)
        with pytest.raises(volstream.TimedOut):
            out.wait_subscribers(1, timeout_ms=0)
        client.process.send_signal(signal.SIGSTOP)
        os.waitpid(client.process.pid, os.WUNTRACED)
        for n in range(200):
            with out.step():
                out.write("/x", np.full(4096, n))
        client.process.send_signal(signal.SIGCONT)
        assert next(status["end"] for status in statuses if status["end"]) == 200


def test_steps_that_retention_drops_leave_the_slider(view):
    with volstream.create("run.h5") as out:
        for n in range(5):
            with out.step():
                out.write("/x", n)
    client = view()
    statuses = client.statuses()
    until(statuses, first=0, end=5)
    subprocess.run(["h5stream", "prune", "run.h5", "--keep", "2"], check=True)
    until(statuses, first=3, end=5)
    assert client.json("table", step=3, path="/x") == ["3"]
    assert refusal(client.get, "table", step=2, path="/x")[0] == 404


@pytest.mark.parametrize("relayed", [False, True])
def test_a_stream_with_no_file_shows_what_its_newest_step_wrote(view, writer, spawn, relayed):
    step = writer(store="none")
    folder = spawn(["h5stream", "serve", ".", "--listen", "127.0.0.1:0"]).stdout.readline() if relayed else ""
    client = view((folder.split()[-1] if relayed else "") + "run.h5")
    statuses = client.statuses()
    until(statuses, kind="no file", state="live")
    for n in range(3):
        step(f"out.append('/a/frames', np.full((2, 3), {n})); out.h5['a'].attrs['note'] = 'n={n}'")
    until(statuses, first=2, end=3)
    assert client.json("outline", step=2)["selected"]["shape"] == [1, 2, 3]
    assert client.json("table", step=2, path="/a/frames") == ["2"] * 6
    assert client.json("attr", step=2, path="/a") == {"note": "n=2"}
    step.kill()
    until(statuses, state="crashed", end=3)


def test_a_plain_file_is_one_step_and_stays_free_for_a_writer(view):
    with h5py.File("run.h5", "w") as f:
        f["x"] = 1
    client = view()
    statuses = client.statuses()
    until(statuses, kind="plain", state="closed", end=1)
    assert client.json("table", step=0, path="/x") == ["1"]
    with volstream.create("run.h5", "a") as out:
        with out.step():
            out.write("/x", 2)
        newest = until(statuses, kind="journaled", state="live")["end"] - 1
        assert client.json("table", step=newest, path="/x") == ["2"]


@pytest.mark.parametrize("dtype", ["u1", ">i2", "u2", "i8", "f2", "f4", "f8"])
def test_an_image_is_binned_to_the_pixels_that_show_it(view, dtype):
    frames = np.random.default_rng(0).integers(1, 250, (2, 101, 64)).astype(dtype)
    if frames.dtype.kind == "f":
        frames[1, 10, 3] = np.nan
    write(frames=frames)
    client = view()
    padded = np.pad(frames[1, 5:, 2:].astype("f8"), [(0, 4), (0, 2)], constant_values=np.nan)
    for binning, combine in ("mean", np.nanmean), ("max", np.nanmax):
        query = {"path": "/frames", "selection": "1,5:101,2:", "binning": binning}
        image = client.reduced("image", step=0, rows=20, columns=17, **query)
        expected = combine(padded.reshape(20, 5, 16, 4), axis=(1, 3))
        assert image.bins == (5, 4)
        np.testing.assert_allclose(image.values, expected, rtol=1e-6)
        np.testing.assert_allclose(image.bounds, [expected.min(), expected.max(), expected.min()], rtol=1e-6)
    whole = client.reduced("image", step=0, path="/frames", selection=":,7,:", rows=500, columns=500)
    np.testing.assert_array_equal(whole.values, frames[:, 7])


def test_a_line_keeps_its_spikes_and_its_precision(view):
    series = 1e15 + np.random.default_rng(0).integers(0, 10, 100_003)
    series[[777, 100_002]] += [500, -500]
    series[:2] = np.nan
    write(series=series)
    indices, values = view().reduced("line", step=0, path="/series", points=300).values.T
    assert 150 <= len(indices) <= 300 and (np.diff(indices) > 0).all()
    assert {777, 100_002} <= set(indices)
    assert values.tolist() == series[indices.astype(int)].tolist()


def test_a_vast_dataset_is_sampled_and_never_sent_whole(view):
    with volstream.create("run.h5") as out, out.step():
        out.h5.create_dataset("vast", (10**6, 10**6), "u1", chunks=(64, 64))[500_000, 250_000] = 7
        out.h5.create_dataset("long", (10**12,), "u1", chunks=(64,))[10**11] = 7
    client = view()
    image = client.reduced("image", step=0, path="/vast", rows=4, columns=4)
    assert image.is_sampled and np.argwhere(image.values == 7).tolist() == [[2, 1]]
    assert [1e11, 7] in client.reduced("line", step=0, path="/long", points=20).values.tolist()
    for what, query in ("table", {}), ("data", {}), ("data", {"format": "bin"}):
        code, message = refusal(client.get, what, step=0, path="/vast", **query)
        assert code == 422 and "smaller slice" in message


def test_a_stack_that_was_made_ahead_says_where_the_step_wrote(view):
    with volstream.create("run.h5") as out:
        out.h5.create_dataset("unwritten", (99, 99, 99), "u1")
        stack = out.h5.create_dataset("stack", (10, 4, 5), "u2")
        with out.step():
            stack[3] = 1
    selected = view().json("outline", step=0)["selected"]
    assert (selected["path"], selected["written"]) == ("/stack", [3, 3, 4])


def test_values_of_every_type_are_spelled_exactly(view):
    cases = {
        "2**63 + 1": (np.uint64(2**63 + 1), "9223372036854775809"),
        "float32": (np.float32(0.1), "0.1"),
        "half": (np.float16(1.5), "1.5"),
        "big-endian": (np.array(258, ">i4"), "258"),
        "nan": (np.nan, "NaN"),
        "bool": (True, "TRUE"),
        "text": ("<b>é</b>", "<b>é</b>"),
        "bytes": (np.bytes_(b"a\xff"), "a\ufffd"),
        "opaque": (np.void(b"\x01\xfe"), "0x01fe"),
        "complex": (1 - 2j, '{"r":1.0,"i":-2.0}'),
        "record": (np.array((1, [2, 3], b"x"), "i1, 2u2, S3"), '{"f0":1,"f1":[2,3],"f2":"x"}'),
    }
    with volstream.create("run.h5") as out, out.step():
        for name, (value, _) in cases.items():
            out.h5[name] = out.h5.attrs[name] = value
        out.h5.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))[0] = [4, 5]
        out.h5.attrs.update(grid=[[1, 2], [3, 4]], empty=h5py.Empty("f4"), reference=out.h5.ref)
    client = view()
    texts = {name: text for name, (_, text) in cases.items()}
    assert {name: client.json("table", step=0, path="/" + name)[0] for name in cases} == texts
    assert client.json("table", step=0, path="/ragged") == ["[4,5]", "[]"]
    attributes = client.json("outline", step=0, path="/")["selected"]["attributes"]
    texts |= {"grid": "[[1,2],[3,4]]", "empty": "null", "reference": "<reference>"}
    assert {each["name"]: each["text"] for each in attributes} == texts


def test_a_slice_can_be_exported_for_numpy(view):
    values = np.arange(24, dtype=">i2").reshape(2, 3, 4)
    write(values=values)
    exported = np.load(
        io.BytesIO(view().get("data", step=0, path="/values", selection="1,:,:", format="npy"))
    )
    np.testing.assert_array_equal(exported, values[1])


def test_a_large_group_is_listed_in_parts(view):
    write(**{f"{n:03}": n for n in range(300)})
    listing = view().json("outline", step=0, open="/", limit=7)["groups"]["%2F"]
    assert (listing["size"], [child["name"] for child in listing["children"]]) == (
        300,
        [f"{n:03}" for n in range(7)],
    )


def test_only_this_stream_is_served(view):
    with h5py.File("other.h5", "w") as other:
        other["secret"] = [42]
    Path("secret.raw").write_bytes(b"\x2a")
    layout = h5py.VirtualLayout((1,), "i8")
    layout[:] = h5py.VirtualSource("other.h5", "secret", (1,))
    with volstream.create("run.h5") as out, out.step():
        out.h5["link"] = h5py.ExternalLink("other.h5", "/")
        out.h5["soft"] = h5py.SoftLink("/link/secret")
        out.h5.create_virtual_dataset("virtual", layout)
        out.h5.create_dataset("stored", (1,), "u1", external="secret.raw")
    client = view()
    for what in "table", "data", "line":
        codes = [
            refusal(client.get, what, step=0, path=path, points=9, file="other.h5")[0]
            for path in ("/secret", "/link/secret", "/soft", "/virtual", "/stored")
        ]
        assert codes == [404, 404, 400, 422, 422]
    assert client.json("outline", step=0, path="/link")["selected"]["target"] == "other.h5:/"
    assert sorted(client.json("paths", step=0, path="/")) == ["/", "/stored", "/virtual"]
    root = urlsplit(client.url).path
    for path in "run.h5", "../../../bin/h5stream", "%2e%2e/%2e%2e/%2e%2e/bin/h5stream":
        assert status_of(client, root + path) == 404


def test_a_request_needs_the_token_this_host_and_this_origin(view):
    write(x=1)
    client = view()
    site = urlsplit(client.url)
    assert site.hostname == "127.0.0.1" and urlsplit(view().url).path != site.path
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", site.port))
    wrong = site.path[:-2] + "x/"
    for name in "", "main.js", "events", "outline":
        assert status_of(client, site.path + name, Origin=f"http://{site.netloc}") == 200
        assert status_of(client, site.path + name, Host="localhost:9") == 200  # through a tunnel
        assert status_of(client, "/" + name) == status_of(client, wrong + name) == 403
        for host in f"rebound.example:{site.port}", "localhost.example", "127.0.0.1.example:80":
            assert status_of(client, site.path + name, Host=host) == 403
        for origin in "null", "http://other.example", "http://127.0.0.1:9":
            assert status_of(client, site.path + name, Origin=origin) == 403
        assert status_of(client, site.path + name, "POST") == 403


def test_a_bad_request_is_told_why(view):
    write(x=np.zeros((3, 4)), text="a")
    client = view()
    good = {"step": 0, "path": "/x", "rows": 9, "columns": 9}
    for change, cause in [
        ({"step": -1}, "step must be a whole number"),
        ({"path": "x"}, "must start with '/'"),
        ({"path": "/text"}, "does not hold real numbers"),
        ({"selection": "0,0,0"}, "shape is (3, 4)"),
        ({"selection": "0:4,:"}, "shape is (3, 4)"),
        ({"selection": f"{2**64 - 1},:"}, "shape is (3, 4)"),
        ({"selection": "0,:"}, "needs 2 ranges"),
        ({"rows": 10**6}, "2 to 8192 pixels"),
        ({"binning": "median"}, "mean or max"),
    ]:
        code, message = refusal(client.get, "image", **good | change)
        assert code == 400 and cause in message
    assert client.reduced("image", **good).values.shape == (3, 4)


def test_the_command_says_why_it_cannot_start(view):
    def error(*arguments):
        result = subprocess.run(["h5stream", "view", "--wait=0", *arguments], capture_output=True, text=True)
        assert result.returncode != 0 and result.stdout == ""
        return result.stderr

    assert "there is no stream" in error("run.h5")
    Path("notes.txt").write_text("not HDF5")
    assert "notes.txt" in error("notes.txt")
    write(x=1)
    port = urlsplit(view().url).port
    assert f"port {port} of 127.0.0.1: Address already in use" in error("run.h5", f"--port={port}")


def test_the_browser_is_started_with_no_token_on_its_command_line(spawn, tmp_path):
    write(x=1)
    opener = tmp_path / "xdg-open"
    opener.write_text('#!/bin/sh\necho "$@"\n')
    opener.chmod(0o755)
    changes = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "DISPLAY": "none", "TMPDIR": str(tmp_path)}
    output = spawn(["h5stream", "view", "run.h5"], env=os.environ | changes).stdout
    url, lead = output.readline().strip(), Path(output.readline().strip())
    assert url in lead.read_text() and lead.stat().st_mode & 0o077 == 0
