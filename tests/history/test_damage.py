"""Damage gives the last good step or a clear message: never a crash, a hang or wrong data."""

import os
import random
import shutil
from pathlib import Path

import h5py
import pytest
import volstream
from history_support import (
    FILE,
    JOURNAL,
    add_steps,
    after,
    all_bytes,
    at_step,
    h5stream,
    listed_steps,
    stock,
    write_closed,
    write_crashed,
)

DAMAGED = 3
STEPS = 6
REFUSALS = (volstream.Error, OSError, KeyError, RuntimeError)
JOURNAL_FILES = ["head.0", "head.1", "*.log", "*.log-data", "*.undo", "*.undo-data"]


def write_two_sessions(crashed):
    write_closed(2)
    write_closed(1, mode="a")
    (write_crashed if crashed else write_closed)(STEPS - 3, mode="a")


def flip_bit(path, offset, bit=0):
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), offset)


def readable_steps():
    """How many steps can be read. Each of those must be right."""
    count = 0
    for step in range(STEPS):
        try:
            found = at_step(step)
        except REFUSALS:
            continue
        assert found == after(step + 1)
        count += 1
    return count


@pytest.mark.parametrize("seed", range(int(os.environ.get("DAMAGE_TEST_ROUNDS", "2"))))
@pytest.mark.parametrize("harm", ["flip", "truncate", "delete"])
@pytest.mark.parametrize("name", JOURNAL_FILES)
@pytest.mark.parametrize("crashed", [False, True], ids=["closed", "crashed"])
def test_a_damaged_journal_gives_right_data_or_an_error(crashed, name, harm, seed):
    write_two_sessions(crashed)
    chance = random.Random(f"{name}{harm}{seed}")
    [victim] = JOURNAL.glob(name)
    offset = chance.randrange(victim.stat().st_size)
    if harm == "flip":
        flip_bit(victim, offset, chance.randrange(8))
    elif harm == "truncate":
        os.truncate(victim, offset)
    else:
        victim.unlink()

    verified = h5stream("verify", FILE, status=None)
    readable = readable_steps()
    if verified.returncode != 0:
        assert verified.returncode == DAMAGED, verified.stderr
        assert FILE in verified.stderr
    else:
        # The tail of a crashed log that was cut off looks just as if it had never been written.
        assert readable == (len(listed_steps()) if crashed and harm == "truncate" else STEPS)

    said = h5stream("recover", FILE).stdout
    recovered = stock()
    if "only the last checkpoint" in said:
        # Rows that the checkpoint had not written may hold later data, as `said` warns.
        assert recovered["field"] in [after(n)["field"] for n in range(3, STEPS + 1)]
    else:
        assert recovered in [after(n) for n in range(3 if crashed else STEPS, STEPS + 1)]
    with volstream.create(FILE, "a") as writer, writer.step():
        writer.write("/later", 1)
    assert stock().items() > recovered.items()
    assert at_step() == stock()


def test_verify_finds_a_flipped_bit_anywhere_in_the_file():
    write_closed(STEPS)
    status = os.stat(FILE)
    for offset in random.Random(0).sample(range(status.st_size), 25):
        flip_bit(FILE, offset)
        os.utime(FILE, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert FILE in h5stream("verify", FILE, status=DAMAGED).stderr
        flip_bit(FILE, offset)
    h5stream("verify", FILE)


def edit_in_place():
    with h5py.File(FILE, "r+") as f:
        f["field"][7] = 7


def add_dataset():
    with h5py.File(FILE, "r+") as f:
        f["theirs"] = range(5000)


def recreate():
    with h5py.File(FILE, "w") as f:
        f["theirs"] = 1


def replace_with_another_stream():
    write_closed(2, "other.h5")
    os.replace("other.h5", FILE)


@pytest.mark.parametrize(
    ("write", "meddle"),
    [(write_closed, meddle) for meddle in (edit_in_place, add_dataset, recreate, replace_with_another_stream)]
    + [(write_crashed, recreate), (write_crashed, replace_with_another_stream)],
)
def test_history_is_never_applied_over_the_changes_of_other_software(write, meddle, capfd):
    write(4)
    meddle()
    theirs, before = stock(), all_bytes()
    assert at_step() == theirs
    with pytest.raises(volstream.Error, match="other software"):
        at_step(1)
    for words in (
        ["list"],
        ["verify"],
        ["revert", "--step", 0],
        ["prune", "--keep", 1],
        ["export", "out.h5"],
    ):
        assert "other software" in h5stream(words[0], FILE, *words[1:], status=DAMAGED).stderr
    assert all_bytes() == before

    with volstream.create(FILE, "a") as writer, writer.step():
        writer.write("/ours", 1)
    [aside] = Path().glob(f"{JOURNAL}.stale-*")
    assert aside.name in capfd.readouterr().err
    assert stock().items() > theirs.items()
    assert listed_steps() == [0]


@pytest.mark.parametrize("write", [write_closed, write_crashed])
@pytest.mark.parametrize("command", [["cp", "-r"], ["cp", "-a"], ["mv"]], ids=" ".join)
def test_copying_or_moving_both_together_keeps_history(write, command, spawn):
    write(4)
    os.mkdir("elsewhere")
    for suffix in ("", ".steps"):
        assert spawn([*command, FILE + suffix, "elsewhere/new.h5" + suffix]).wait() == 0
    path = "elsewhere/new.h5"
    assert at_step(None, path) == after(4)
    write_closed(1, path, "a")
    assert [at_step(n, path) for n in range(5)] == [after(n + 1) for n in range(5)]
    h5stream("verify", path)


def test_a_closed_file_needs_no_journal():
    write_closed(4)
    shutil.rmtree(JOURNAL)
    assert at_step() == stock() == after(4)


@pytest.mark.parametrize("replaced", [False, True], ids=["lost", "another file's"])
def test_without_its_journal_only_recover_salvages_a_crashed_file(replaced):
    write_two_sessions(crashed=True)
    shutil.rmtree(JOURNAL)
    if replaced:
        write_closed(5, "other.h5")
        os.rename("other.h5.steps", JOURNAL)
    marked = Path(FILE).read_bytes()
    for attempt in (at_step, lambda: volstream.create(FILE, "a"), lambda: volstream.follow(FILE).next_step()):
        with pytest.raises(volstream.Error, match="h5stream recover"):
            attempt()
    assert "would keep only the last checkpoint" in h5stream("recover", FILE, "--dry-run").stdout
    assert Path(FILE).read_bytes() == marked
    assert "kept only the last checkpoint" in h5stream("recover", FILE).stdout
    salvaged = stock()
    checkpoint = after(len(salvaged["notes"]["values"][1]))
    assert salvaged["@step"] == checkpoint["@step"]
    assert all(salvaged[name] == checkpoint[name] for name in ("field", "rows", "packed", "notes", "events"))


@pytest.mark.parametrize("write", [write_closed, write_crashed])
def test_a_truncated_file_gives_right_data_or_an_error(write):
    write(STEPS)
    os.truncate(FILE, os.stat(FILE).st_size // 2)
    assert FILE in h5stream("verify", FILE, status=DAMAGED).stderr
    assert readable_steps() < STEPS


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644], ids=oct)
def test_the_journal_is_no_more_readable_than_the_file(mode):
    h5py.File(FILE, "w").close()
    os.chmod(FILE, mode)
    with volstream.create(FILE, "a") as writer:
        add_steps(writer, 3)
        assert os.stat(FILE + ".vsgroup").st_mode & 0o077 & ~mode == 0
    assert {path.stat().st_mode & 0o777 for path in JOURNAL.iterdir()} == {mode}
    assert JOURNAL.stat().st_mode & 0o066 == mode & 0o066


def test_a_writer_makes_the_journal_of_a_file_that_was_made_private_private_too():
    write_closed(2)
    os.chmod(FILE, 0o600)
    write_closed(1, mode="a")
    assert JOURNAL.stat().st_mode & 0o077 == 0
