"""What one program does with its files: sharing, threads, forks, exits, drivers and other connectors."""

import os

import h5py
import pytest
from side_by_side import beside, rows, run, same_as_native


@pytest.mark.parametrize("history", [[0], [0, 1]])
def test_every_pair_of_opens_of_one_file(history):
    code = """
        modes = ["r", "r+", "a", "w", "x"]
        for first in modes[:4]:
            for second in modes:
                name = f"{first}-{second}.h5"
                with h5py.File(name, "w") as f:
                    for value in eval(sys.argv[1]):
                        f.flush() if value else None
                        append(f, value)
                one = h5py.File(name, first)
                def both():
                    if first != "r":
                        append(one, 10)
                    with h5py.File("./" + name, second) as two:
                        if second != "r":
                            append(two, 20)
                        return two.mode, one == two, one["x"][:].tolist(), two["x"][:].tolist()
                print(first, second, end=" ")
                attempt(both)
                one.close()
                print(read(name))
    """
    lines = same_as_native(code, history)
    assert f"r+ r ('r+', True, {[*history, 10]}, {[*history, 10]})" in lines
    assert "r w OSError None" in lines


def test_a_program_reads_its_own_writes_whichever_id_closes_first():
    code = """
        writer = h5py.File("run.h5", "w")
        writer["s"] = ["one", "two"]
        reader = h5py.File("run.h5", "r")
        for value in range(2):
            append(writer, value)
            print(reader["x"][:], reader["s"][:])
            writer.flush()
        append(writer, 2)
        writer.close()
        print(reader["x"][:], reader["s"][:])
        write("run.h5", [3], "a")
        reader.close()
        print(read("run.h5"))
    """
    assert same_as_native(code)[-1] == "[0, 1, 2, 3]"
    assert [row for step in rows("run.h5") for row in step] == [0, 1, 2, 3]


def test_a_second_thread_may_flush():
    code = """
        import ctypes, threading
        flush = ctypes.CDLL(h5py.defs.__file__).H5Fflush  # holds neither Python's lock nor h5py's
        f = h5py.File("run.h5", "w")
        file_id, done, flushed = ctypes.c_int64(f.id.id), threading.Event(), threading.Event()
        def keep_flushing():
            while not done.is_set():
                assert flush(file_id, 0) == 0
                flushed.set()
        thread = threading.Thread(target=keep_flushing)
        thread.start()
        for value in range(200):
            append(f, value)
            if value % 10 == 0:
                flushed.clear()
                flushed.wait()
        done.set()
        thread.join()
        f.close()
        print(read("run.h5") == list(range(200)))
    """
    assert same_as_native(code) == ["True"]
    steps = rows("run.h5")
    assert len(steps) > 5
    assert [row for step in steps for row in step] == list(range(200))


@pytest.mark.parametrize("mode", ["w", "r"])
def test_forked_workers_read_the_files_that_they_inherit_and_write_their_own(mode):
    code = """
        import multiprocessing
        def fill(f):
            f["a"] = numpy.arange(100_000)
            f.flush()
            f["a"][:50_000] = 1
            f.flush()
            f["a"][:25_000] = 2
            f["s"] = ["one", "two"]
        if sys.argv[1] == "r":
            with h5py.File("run.h5", "w") as f:
                fill(f)
        f = h5py.File("run.h5", sys.argv[1])
        if sys.argv[1] == "w":
            fill(f)
        def work(n):
            write(f"part{n}.h5", [n, n])
            with h5py.File("run.h5", "r") as again:
                return int(f["a"][:].sum()), f["s"][n], int(again["a"][0])
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(work, range(2)))
        f.flush()
        if os.fork() == 0:
            f.flush()
            f.close()
            os._exit(0)
        print(os.wait()[1])
        f.close()
        print(read("part1.h5"))
    """
    assert same_as_native(code, mode, env={"PYTHONWARNINGS": "ignore"})[-1] == "[1, 1]"
    assert rows("part0.h5") == [[0], [0]]


def test_a_child_that_outlives_a_close_does_not_keep_the_file_locked():
    code = """
        f = h5py.File("run.h5", "w")
        append(f, 0)
        f.flush()
        started, told = os.pipe(), os.pipe()
        if os.fork() == 0:
            os.write(started[1], b".")
            os.read(told[0], 1)
            sys.exit()
        os.read(started[0], 1)
        f.close()
        write("run.h5", [1], "a")
        os.write(told[1], b".")
        assert os.wait()[1] == 0
    """
    run(code)
    assert rows("run.h5") == [[0], [1]]


@pytest.mark.parametrize("way", ["pass", "ctypes.CDLL(None).exit(0)"])
def test_exit_with_no_close_ends_a_step(way):
    code = f"""
        import ctypes
        f = h5py.File("run.h5", "w", libver="latest")
        append(f, 0)
        f.flush()
        append(f, 1)
        x = f["x"]
        for each in f, x:
            h5py.h5i.inc_ref(each.id)  # so that h5py cannot close it either
        {way}
    """
    same_as_native(code)
    for name in "run.h5", "native/run.h5":
        with h5py.File(name) as f:
            assert f["x"][:].tolist() == [0, 1]
    assert rows("run.h5") == [[0], [1]]
    assert beside() == ["run.h5", "run.h5.steps"]


def test_other_drivers_write_the_same_bytes_and_nothing_else():
    code = """
        import ctypes, hashlib, io
        def logged(name, mode):
            access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
            access.set_fapl_log(b"log.txt", 0, 0)
            if mode == "w":
                return h5py.File(h5py.h5f.create(name.encode(), fapl=access))
            return h5py.File(h5py.h5f.open(name.encode(), h5py.h5f.ACC_RDWR * (mode == "a"), access))
        memory = io.BytesIO()
        for opener in [
            lambda mode: h5py.File("core.h5", mode, driver="core"),
            lambda mode: h5py.File("n" * 5000, mode, driver="core", backing_store=False),
            lambda mode: h5py.File("family%d.h5", mode, driver="family", memb_size=4096),
            lambda mode: h5py.File("split", mode, driver="split"),
            lambda mode: h5py.File("stdio.h5", mode, driver="stdio"),
            lambda mode: logged("log.h5", mode),
            lambda mode: h5py.File(memory, mode),
        ]:
            for mode in "w", "a", "r":
                def use():
                    with opener(mode) as f:
                        if mode != "r":
                            append(f, 1)
                            f.attrs["text"] = mode
                            f.flush()
                        return f.driver, f["x"][:].tolist(), f.attrs["text"]
                attempt(use)
        print(hashlib.md5(memory.getvalue()).hexdigest())
        for name in sorted(set(os.listdir()) - {"native", "log.txt", "log.h5"}):
            print(name, hashlib.md5(open(name, "rb").read()).hexdigest())
    """
    lines = same_as_native(code)
    assert sum(line.endswith("[1, 1], 'a')") for line in lines) == 12


@pytest.mark.parametrize(
    "stack",
    [
        "vol-stream under_vol=1;under_info={under_vol=0;under_info={}}",
        "pass_through under_vol=1091;under_info={under_vol=0;under_info={}}",
    ],
)
def test_a_stack_of_connectors_from_the_environment_makes_steps(stack):
    code = """
        import ctypes
        write("run.h5", [0, 1])
        write("run.h5", [2], "a")
        with h5py.File("run.h5", "a") as f:
            f.attrs["text"] = "one"
        with h5py.File("run.h5", "r") as f:
            print(f["x"][:], f.attrs["text"])
    """
    result = run(code, prefix=["h5stream", "run", "--", "env", f"HDF5_VOL_CONNECTOR={stack}"])
    assert (result.stdout, result.stderr) == ("[0 1 2] one\n", "")
    assert rows("run.h5") == [[0], [1], [2], []]


def test_hundreds_of_files_are_streams_within_the_usual_limit_of_descriptors():
    code = """
        import resource, select
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        files = [h5py.File(f"{n}.h5", "w") for n in range(800)]
        for step in range(2):
            for n, f in enumerate(files):
                f.require_dataset("x", (300,), "i8")[:] = numpy.arange(300) + n + step
                f.flush()
        pipes = [os.pipe() for _ in range(20)]
        print(select.select([pipes[-1][0]], [], [], 0))
        if os.fork() == 0:
            for name in "0.h5", "400.h5", "799.h5":
                os.system(f"h5stream recover {name} 2>&1 | grep -c 'being written' >> refused")
            os._exit(0)
        os.wait()
        for f in files:
            f.close()
        files = [h5py.File(f"{n}.h5", "r") for n in range(800)]
        print(all(f["x"][0] == n + 1 for n, f in enumerate(files)))
    """
    assert same_as_native(code, env={"VOL_STREAM_SYNC": "off", "PYTHONWARNINGS": "ignore"})[-1] == "True"
    with open("refused") as refused:
        assert refused.read().split() == ["1"] * 3
    for n in 0, 400, 799:
        assert [step[0] for step in rows(f"{n}.h5")] == [n, n + 1]
    assert not [name for name in os.listdir() if name.endswith(".vsgroup")]


def test_what_a_program_prints_to_closed_streams_goes_nowhere():
    code = """
        import contextlib
        os.closerange(0, 3)
        with h5py.File("run.h5", "w") as f:
            for value in range(2):
                append(f, value)
                f.flush()
                for fd in 1, 2:
                    with contextlib.suppress(OSError):
                        os.write(fd, b"noise" * 1000)
    """
    run(code)
    with h5py.File("run.h5") as f:
        assert f["x"][:].tolist() == [0, 1]
    assert rows("run.h5") == [[0], [1]]


def test_a_limit_on_the_size_of_files_does_not_stop_a_program_that_keeps_within_it():
    code = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, 10_000_000))
        write("run.h5", range(3))
        print(read("run.h5"))
    """
    assert same_as_native(code) == ["[0, 1, 2]"]
