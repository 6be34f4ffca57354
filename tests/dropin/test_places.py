"""Where a file may be: behind links, at awkward paths, in folders that take no journal, and with no locks."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import h5py
import pytest
import volstream
from side_by_side import RUN, beside, program, rows, run, same_as_native


def test_the_journal_is_beside_the_file_that_a_symbolic_link_leads_to():
    code = """
        import ctypes
        os.makedirs("real/deep")
        os.symlink("real/deep", "folder")
        os.symlink("folder/../run.h5", "latest.h5")
        os.symlink("loop", "loop")
        write("real/data.h5", [7])
        write("latest.h5", [0])
        with h5py.File("latest.h5", "a") as f:
            f["linked"] = h5py.ExternalLink("data.h5", "/x")  # relative to the link's target
            print(f.filename, f["linked"][:], read("real/run.h5"))
        with h5py.File("latest.h5", "r") as f:
            print(f.filename, f["linked"][:])
        attempt(lambda: write("loop", [0]))
        print(ctypes.CDLL(h5py.defs.__file__).H5Fdelete(b"latest.h5", ctypes.c_int64(0)), read("real/run.h5"))
    """
    assert same_as_native(code)[1] == "latest.h5 [7]"
    assert beside() == ["folder", "loop", "real"]
    assert rows("real/run.h5") == [[0], []]


def test_a_writer_may_change_folder_and_its_folder_may_be_renamed():
    code = """
        os.makedirs("out/elsewhere")
        os.chdir("out")
        f = h5py.File("run.h5", "w")
        os.chdir("elsewhere")
        append(f, 0)
        f.flush()
        write("run.h5", [5, 6])
        os.chdir("../..")
        os.rename("out", "old")
        os.mkdir("out")
        with h5py.File("out/run.h5", "w") as new:
            append(f, 1)
            f.close()
            append(new, 9)
        print(read("old/run.h5"), read("old/elsewhere/run.h5"), read("out/run.h5"))
    """
    assert same_as_native(code) == ["[0, 1] [5, 6] [9]"]
    assert rows("old/run.h5") == [[0], [1]]
    assert beside("old") == ["elsewhere", "run.h5", "run.h5.steps"]


def test_a_file_may_be_renamed_or_deleted_while_it_is_open():
    code = """
        import shutil
        os.mkdir("scratch")
        for name, act in [
            ("moved.h5", lambda: os.rename("moved.h5", "final.h5")),
            ("deleted.h5", lambda: os.remove("deleted.h5")),
            ("scratch/run.h5", lambda: shutil.rmtree("scratch")),
        ]:
            with h5py.File(name, "w") as f:
                append(f, 0)
                f.flush()
                act()
                append(f, 1)
                f.flush()
                print(f["x"][:])
        print(read("final.h5"))
    """
    assert same_as_native(code)[-1] == "[0, 1]"
    assert beside() == ["final.h5", "moved.h5.steps"]


def test_a_name_may_be_used_again_while_its_old_file_is_open():
    code = """
        old = h5py.File("run.h5", "w")
        append(old, 0)
        old.flush()
        os.rename("run.h5", "old.h5")
        write("run.h5", [5, 6])
        append(old, 1)
        print(read("run.h5"))
        old.close()
        print(read("old.h5"), read("run.h5"))
    """
    assert same_as_native(code, warnings=1)[-1] == "[0, 1] [5, 6]"


NAMES = [
    "n" * 255,
    "n" * 254 + "m",
    "n" * 248,
    "温" * 85,
    "é ü\n$(x) %d*.h5",
    os.fsdecode(b"\xff\xfe.h5"),
    "-",
]


def test_any_name_has_its_own_stream():
    code = """
        files = [h5py.File(name, "w") for name in sys.argv[1:]]
        for step in range(2):
            for n, f in enumerate(files):
                append(f, 10 * n + step)
                f.flush()
        for f in files:
            print(ascii(f.filename))
            f.close()
    """
    same_as_native(code, *NAMES)
    assert [rows(name) for name in NAMES] == [[[10 * n], [10 * n + 1]] for n in range(len(NAMES))]
    assert len(beside()) == 2 * len(NAMES)
    with h5py.File(NAMES[0], "a") as f:
        f["changed"] = 1
    assert "a new one begins" in run("write(sys.argv[1], [2], 'a')", NAMES[0]).stderr


@pytest.mark.parametrize("relative", [False, True])
def test_a_path_may_be_as_long_as_the_kernel_takes(relative, python, tmp_path):
    while (left := 4095 - len(os.getcwd()) - len("/run.h5") + 600 * relative) > 0:
        os.mkdir(name := "d" * (left - 1 if left <= 256 else 200))
        os.chdir(name)
    path = "run.h5" if relative else os.path.abspath("run.h5")
    # NumPy cannot start in so deep a folder.
    enter = f"list(map(os.chdir, {Path.cwd().parts}))"
    native = run(
        enter + "; write(sys.argv[1], [5]); print(read(sys.argv[1]))", path, prefix=[], folder=tmp_path
    )
    assert native.stdout == "[5]\n"
    code = f"""
        {enter}
        f = h5py.File(sys.argv[1], "w")
        for value in range(2):
            append(f, value)
            f.flush()
            print(value)
            input()
        os._exit(0)
    """
    writer = python(program(code), path, prefix=RUN, cwd=tmp_path, stderr=subprocess.PIPE)
    assert writer.stdout.readline() == "0\n"
    with volstream.follow(path, "/x") as stream:
        print(file=writer.stdin)
        assert stream.next_step()["/x"][1] == 1
    assert "kept 2 steps" in writer.communicate("\n")[1]
    assert rows(path) == [[0], [1]]
    assert beside() == ["run.h5", "run.h5.steps"]


def test_opens_fail_as_they_do_natively(open_to_all):
    code = """
        os.umask(0)
        os.mkdir("folder")
        os.mkdir("locked")
        open("empty", "w").close()
        open("text", "w").write("text" * 500)
        write("fixed.h5", [0, 1])
        os.chmod("fixed.h5", 0o444)
        os.chmod("locked", 0o555)
        os.chmod(".", 0o777)
        become_nobody()
        names = "no/run.h5 text/run.h5 folder new/ locked/new.h5 fixed.h5 empty text".split()
        for name in *names, "n" * 256:
            for mode in "r", "r+", "x", "w":
                print(name, mode, end=" ")
                attempt(lambda: h5py.File(name, mode).close())
        print(sorted(name for name in os.listdir() if name != "native" and not name.endswith(".steps")))
    """
    assert "fixed.h5 r+ PermissionError 13" in same_as_native(code)


@pytest.mark.parametrize("reachable", [True, False])
def test_a_writable_file_in_a_read_only_folder_is_written_as_natively(reachable, open_to_all):
    os.mkdir("here")
    os.chmod(".", 0o755 if reachable else 0o700)
    os.chdir("here")
    code = """
        with h5py.File("run.h5", "w") as f:
            append(f, 0)
        os.chmod("run.h5", 0o666)
        become_nobody()
        if os.stat(".").st_uid == os.geteuid():
            os.chmod(".", 0o555)
        write("run.h5", [1, 2], "a")
        with h5py.File("run.h5", "a") as f:
            append(f, 3)
            print(read("run.h5"))
        write("run.h5", [4])
        print(read("run.h5"))
    """
    assert same_as_native(code, warnings=1) == ["[0, 1, 2, 3]", "[4]"]
    assert beside() == ["first.h5", "first.h5.steps", "run.h5"]


@pytest.fixture
def open_to_all(monkeypatch):
    """Moves the test to a folder that every user can reach by its absolute path."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        monkeypatch.chdir(folder)
        yield


def test_a_journal_that_exists_goes_on_in_a_read_only_folder(open_to_all):
    code = """
        os.umask(0)
        write("run.h5", [0, 1])
        become_nobody()
        if os.stat(".").st_uid == os.geteuid():
            os.chmod(".", 0o555)
        write("run.h5", [2], "a")
        print(read("run.h5"))
        write("run.h5", [3, 4])
        print(read("run.h5"))
    """
    assert same_as_native(code) == ["[0, 1, 2]", "[3, 4]"]
    assert rows("run.h5") == [[3], [4]]


def test_a_file_may_be_used_by_one_who_may_not_use_its_journal(open_to_all):
    code = """
        write("run.h5", [0, 1])
        os.chmod("run.h5", 0o666)
        os.chmod(".", 0o777)
        if os.path.exists("run.h5.steps"):
            os.chmod("run.h5.steps", 0)
        become_nobody()
        print(read("run.h5"))
        write("run.h5", [2], "a")
        print(read("run.h5"))
    """
    assert same_as_native(code, warnings=1) == ["[0, 1]", "[0, 1, 2]"]


def test_a_writer_takes_the_place_of_a_dead_one_of_another_user(open_to_all):
    dead = """
        import volstream
        os.umask(0)
        os.chmod(".", 0o777)
        out = volstream.create("run.h5")
        with out.step():
            out.write("/x", 1)
        os._exit(0)
    """
    run(dead, prefix=[])
    os.chmod("run.h5.vsgroup", 0o444)
    code = """
        import volstream
        volstream.create("warm.h5").close()
        become_nobody()
        with volstream.create("run.h5", "a") as out, volstream.follow("run.h5"):
            out.wait_subscribers(1, 10_000)
            print(out.steps)
    """
    assert run(code, prefix=[]).stdout == "1\n"
    assert not os.path.exists("run.h5.vsgroup")


def without_locks(error_number):
    """The environment of a program on a filesystem where every lock fails with this error."""
    library = Path(shutil.which("h5stream")).parents[1] / "lib/libno_locks.so"
    assert library.exists()
    return {"LD_PRELOAD": str(library), "NO_LOCKS_ERRNO": str(error_number)}


ENOLCK, ENOSYS, ENOTSUPP = 37, 38, 524


@pytest.mark.parametrize(
    ("error_number", "variable", "working"),
    [
        (ENOSYS, None, 3),
        (ENOSYS, "TRUE", 0),
        (ENOLCK, None, 1),
        (ENOLCK, "BEST_EFFORT", 0),
        (ENOTSUPP, "FALSE", 4),
    ],
)
def test_with_no_locks_the_same_opens_work_and_make_steps(error_number, variable, working):
    code = """
        for locking in False, None, True, "best-effort":
            name = f"{locking}.h5"
            attempt(lambda: write(name, [0, 1], locking=locking) or read(name, locking=locking))
    """
    env = without_locks(error_number) | ({"HDF5_USE_FILE_LOCKING": variable} if variable else {})
    assert same_as_native(code, env=env).count("[0, 1]") == working
    if working:
        assert rows("False.h5") == [[0], [1]]


def test_with_no_locks_a_live_writer_is_still_told_from_a_dead_one(python):
    env = os.environ | without_locks(ENOSYS)
    code = """
        f = h5py.File("run.h5", "w")
        append(f, 0)
        f.flush()
        print(os.getpid())
        input()
    """
    writer = python(program(code), prefix=RUN, env=env, stderr=subprocess.PIPE)
    pid = int(writer.stdout.readline())
    code = """
        import volstream
        stream = volstream.follow("run.h5", from_step=0)
        print(stream.next_step()["/x"], stream.state)
        print(list(stream), stream.state)
    """
    reader = python(code, env=env | {"PYTHONWARNINGS": "ignore"})
    assert reader.stdout.readline() == "[0] live\n"
    assert run("attempt(lambda: write('run.h5', [9]))", env=env).stdout == "BlockingIOError 11\n"
    os.kill(pid, signal.SIGKILL)
    assert reader.stdout.readline() == "[] crashed\n"
    assert "kept 1 step" in writer.communicate()[1]
    assert run("write('run.h5', [1], 'a'); print(read('run.h5'))", env=env).stdout == "[0, 1]\n"
