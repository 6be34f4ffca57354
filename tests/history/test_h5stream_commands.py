"""Every command of h5stream but `run`."""

import json
import os
import pty
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import volstream
from history_support import (
    FILE,
    add_steps,
    after,
    all_bytes,
    at_step,
    contents,
    h5stream,
    listed_steps,
    live_writer,
    stock,
    write_closed,
    write_crashed,
)

FAILURE, USAGE, DAMAGED, BUSY, BROKE_OFF = 1, 2, 3, 4, 5
COMMANDS = {
    "list": [],
    "schema": [],
    "tail": ["--wait", 0],
    "export": ["out.h5"],
    "verify": [],
    "recover": [],
    "prune": ["--keep", 1],
    "revert": ["--step", 0],
}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_and_names_a_missing_file(command):
    assert command in h5stream("--help").stdout
    assert "FILE" in h5stream(command, "--help").stdout
    assert "FILE" in h5stream(command, status=USAGE).stderr
    assert FILE in h5stream(command, FILE, *COMMANDS[command], status=FAILURE).stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_refuses_what_is_not_hdf5_and_leaves_it_alone(command):
    Path(FILE).write_text("not HDF5\n" * 100)
    before = all_bytes()
    done = h5stream(command, FILE, *COMMANDS[command], status=None)
    assert done.returncode != 0
    assert FILE in done.stderr
    assert all_bytes() == before


@pytest.mark.parametrize("command", ["list", "export", "verify", "prune", "revert"])
def test_a_plain_file_is_said_to_have_no_steps(command):
    h5py.File(FILE, "w").close()
    before = all_bytes()
    assert "has no steps" in h5stream(command, FILE, *COMMANDS[command], status=FAILURE).stderr
    assert all_bytes() == before


@pytest.mark.parametrize(
    "words",
    [
        ["prune", "--keep", 0],
        ["prune"],
        ["revert", "--step", -1],
        ["revert"],
        ["tail", "--max-steps", "many"],
        ["export", "out.h5", "--all", "--step", 1],
    ],
)
def test_bad_options_are_usage_errors(words):
    assert "--" in h5stream(words[0], FILE, *words[1:], status=USAGE).stderr


def test_list_shows_steps_ids_paths_and_the_writers_state():
    with live_writer(3):
        assert "3 steps, live" in h5stream("list", FILE).stderr
    assert "3 steps, crashed" in h5stream("list", FILE).stderr
    h5stream("recover", FILE)
    text = h5stream("list", FILE)
    assert "3 steps, closed" in text.stderr
    assert [line.split()[1] for line in text.stdout.splitlines()] == ["0", "1", "2"]
    steps = json.loads(h5stream("list", FILE, "--json").stdout)
    assert [(step["step"], step["logical"]) for step in steps] == [(0, [0]), (1, [10]), (2, [20])]
    assert {"/rows", "/events/2", "/@step"} <= set(steps[2]["paths"])


def test_names_cannot_send_control_codes_to_the_terminal():
    name = '/a\x1b[2J"\nb'
    with volstream.create(FILE) as writer, writer.step():
        writer.write(name, 1)
    for command in ["list", "schema", "tail"]:
        assert '/a\\x1b[2J"\\x0ab' in h5stream(command, FILE).stdout
    assert json.loads(h5stream("list", FILE, "--json").stdout)[0]["paths"] == [name]


def test_schema_describes_the_last_commit_and_not_the_open_step():
    with live_writer(3):
        entries = {entry["path"]: entry for entry in json.loads(h5stream("schema", FILE, "--json").stdout)}
        assert "/rows" in h5stream("schema", FILE).stdout
    assert (entries["/rows"]["shape"], entries["/rows"]["max_shape"]) == ([3, 300], [None, 300])
    assert entries["/@step"]["is_attr"]
    assert [path for path in entries if path.startswith("/events")] == ["/events/1", "/events/2"]


def test_tail_prints_each_step_as_it_commits_and_ends_with_the_writer(spawn):
    tail = spawn(["h5stream", "tail", FILE, "--json", "--from-step", 0, "--wait", 60])
    with volstream.create(FILE) as writer:
        for n in range(3):
            add_steps(writer, 1)
            line = json.loads(tail.stdout.readline())
            assert (line["step"], line["logical"], line["missed"]) == (n, [10 * n], 0)
    assert tail.wait() == 0
    lines = h5stream("tail", FILE, "--from-step", 1, "--max-steps", 1).stdout.splitlines()
    assert [line.split()[1] for line in lines] == ["1"]


def test_tail_says_when_the_writer_dies(spawn):
    with live_writer(2):
        tail = spawn(["h5stream", "tail", FILE, "--from-step", 0], stderr=subprocess.PIPE)
        assert [tail.stdout.readline().split()[1] for _ in range(2)] == ["0", "1"]
    assert tail.wait() == BROKE_OFF
    assert "died" in tail.stderr.read()


@pytest.mark.parametrize("write", [write_closed, write_crashed])
def test_export_writes_plain_files_and_changes_nothing(write):
    write(4)
    before = all_bytes()
    assert "step 3" in h5stream("export", FILE, "newest.h5").stdout
    h5stream("export", FILE, "one.h5", "--step", 1)
    h5stream("export", FILE, "all.h5", "--all")
    assert "no step 4" in h5stream("export", FILE, "none.h5", "--step", 4, status=FAILURE).stderr
    assert (stock("newest.h5"), stock("one.h5")) == (after(4), after(2))
    assert stock("all.h5") == {"step": {str(n): after(n + 1) for n in range(4)}}
    assert all_bytes().items() >= before.items()
    assert {path.name for path in all_bytes().keys() - before.keys()} == {"newest.h5", "one.h5", "all.h5"}


def test_export_of_a_live_stream_leaves_out_the_open_step():
    with live_writer(3):
        h5stream("export", FILE, "out.h5")
    assert stock("out.h5") == after(3)


def test_export_of_all_steps_keeps_links_and_references_inside_their_step():
    with volstream.create(FILE) as writer:
        for n in range(2):
            with writer.step():
                writer.write("/x", [n])
                if n == 0:
                    writer.h5["soft"] = h5py.SoftLink("/x")
                    writer.h5["refs"] = np.array([writer.h5["x"].ref], h5py.ref_dtype)
    h5stream("export", FILE, "all.h5", "--all")
    with h5py.File("all.h5") as f:
        assert list(f) == ["step"]
        for n in range(2):
            assert f[f"step/{n}/soft"][0] == f[f[f"step/{n}/refs"][0]][0] == n


def test_export_overwrites_only_when_forced_and_never_the_stream():
    write_closed(2)
    write_closed(1, "out.h5")
    os.symlink(FILE, "alias.h5")
    before = all_bytes()
    assert "--force" in h5stream("export", FILE, "out.h5", status=FAILURE).stderr
    assert "itself" in h5stream("export", FILE, "alias.h5", "--force", status=USAGE).stderr
    with volstream.create("out.h5", "a"):
        h5stream("export", FILE, "out.h5", "--force", status=BUSY)
    assert stock("out.h5") == after(1)
    assert Path(FILE).read_bytes() == before[Path(FILE)]
    h5stream("export", FILE, "out.h5", "--force")
    assert stock("out.h5") == after(2)
    assert not Path("out.h5.steps").exists()


def test_an_export_is_no_more_readable_than_its_stream():
    write_closed(1)
    os.chmod(FILE, 0o600)
    h5stream("export", FILE, "one.h5")
    h5stream("export", FILE, "all.h5", "--all")
    assert [os.stat(name).st_mode & 0o777 for name in ("one.h5", "all.h5")] == [0o600, 0o600]


def test_verify_passes_live_crashed_and_closed_streams():
    with live_writer(3):
        assert "intact: 3 steps" in h5stream("verify", FILE).stdout
    assert "h5stream recover" in h5stream("verify", FILE).stdout
    h5stream("recover", FILE)
    assert "recover" not in h5stream("verify", FILE).stdout


@pytest.mark.parametrize("command", ["recover", "prune", "revert"])
def test_commands_that_write_refuse_a_live_stream(command):
    with live_writer(3):
        assert "being written" in h5stream(command, FILE, *COMMANDS[command], status=BUSY).stderr
        os.remove(FILE + ".vsgroup")
        h5stream(command, FILE, *COMMANDS[command], status=BUSY)
    assert listed_steps() == [0, 1, 2]


def test_space_that_was_only_prepared_is_not_said_to_be_dropped():
    write_crashed(3)
    planned = h5stream("recover", FILE, "--dry-run").stdout
    for path in FILE, *Path(FILE + ".steps").glob("*.log-data"):
        os.truncate(path, os.path.getsize(path) + (9 << 20))
    assert h5stream("recover", FILE, "--dry-run").stdout == planned


def test_recover_says_what_it_keeps_and_drops_and_a_dry_run_changes_nothing():
    write_crashed(3)
    before = all_bytes()
    planned = h5stream("recover", FILE, "--dry-run").stdout
    assert "would keep 3 steps" in planned
    assert "never committed" in planned
    assert all_bytes() == before
    assert h5stream("recover", FILE).stdout == planned.replace("would keep", "kept").replace(
        "drop", "dropped"
    )
    assert stock() == after(3)
    assert sorted(os.listdir()) == [FILE, FILE + ".steps"]
    before = all_bytes()
    assert "needs no recovery" in h5stream("recover", FILE).stdout
    assert all_bytes() == before


@pytest.mark.parametrize("write", [write_closed, write_crashed])
def test_revert_adds_a_step_that_a_writer_can_go_on_from(write):
    write(6)
    assert "no step 6" in h5stream("revert", FILE, "--step", 6, status=FAILURE).stderr
    assert "step 6 restores step 1" in h5stream("revert", FILE, "--step", 1).stdout
    assert stock() == after(2)
    with volstream.create(FILE, "a") as writer, writer.step():
        assert contents(writer.h5) == after(2)
        writer.write("/more", np.arange(50_000))
    assert [at_step(n) for n in range(7)] == [after(n) for n in (1, 2, 3, 4, 5, 6, 2)]
    with volstream.follow(FILE, "/rows", from_step=6) as stream:
        assert stream.next_step()["/rows"].shape == (2, 300)
    h5stream("verify", FILE)


def test_long_work_shows_a_progress_bar_only_on_a_terminal(spawn):
    with volstream.create(FILE, sync="off") as writer:
        for n in range(20_000):
            with writer.step():
                writer.write("/x", n)
    controller, terminal = pty.openpty()
    export = spawn(["h5stream", "export", FILE, "out.h5", "--all"], stderr=terminal)
    os.close(terminal)
    with open(controller, "rb", buffering=0) as screen:
        shown = b""
        while not shown.endswith(b"\r\x1b[K"):
            shown += screen.read(4096)
    assert b"exporting [" in shown
    assert b"%" in shown
    assert export.wait() == 0
    assert h5stream("export", FILE, "out.h5", "--all", "--force").stderr == ""
