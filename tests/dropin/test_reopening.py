"""Programs that open, append and close for every step, link files together, or make a file anew."""

import os
from pathlib import Path

import h5py
import pytest
import volstream
from side_by_side import RUN, beside, program, rows, run, same_as_native

CYCLES = int(os.environ.get("REOPEN_TEST_CYCLES", "1000"))

# Creates the file, and then appends in as many more opens as each line of input says.
MODEL = """
    value = 0
    for line in sys.stdin:
        for value in range(value, value + int(line)):
            with h5py.File("run.h5", "a") as f:
                append(f, value)
        value += 1
        print(len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")))
"""

FOLLOWER = """
    import sys, volstream
    print("waiting")
    with volstream.follow("run.h5", "/x", None, tail=True, reopen=True, from_step=0) as stream:
        for n, step in enumerate(stream.steps(int(sys.argv[1]))):
            assert (step.phys, step.missed, step["/x"].tolist()) == (n, 0, [n]), (n, step.phys, step["/x"])
            if n == 0:
                print("following")
"""

VIEWER = """
    import select
    print(read("run.h5"))
    lengths = set()
    while not select.select([sys.stdin], [], [], 0.005)[0]:
        values = read("run.h5")
        assert values == list(range(len(values))) and len(values) >= max(lengths, default=0)
        lengths.add(len(values))
    print(len(lengths) > 1)
"""


def cycles(writer, count):
    print(count, file=writer.stdin)
    return writer.stdout.readline().split()


def test_each_of_a_thousand_closes_is_one_step_for_three_readers(python):
    early = python(FOLLOWER, CYCLES + 1)
    assert early.stdout.readline() == "waiting\n"
    writer = python(program(MODEL), prefix=RUN, env=os.environ | {"VOL_STREAM_SYNC": "off"})
    at_first = cycles(writer, 1)
    assert early.stdout.readline() == "following\n"
    late = python(FOLLOWER, CYCLES + 1)
    viewer = python(program(VIEWER), prefix=RUN)
    assert [late.stdout.readline(), late.stdout.readline()] == ["waiting\n", "following\n"]
    assert viewer.stdout.readline() == "[0]\n"

    assert cycles(writer, CYCLES) == at_first
    assert (early.wait(), late.wait(), viewer.communicate("\n")[0]) == (0, 0, "True\n")
    assert rows("run.h5") == [[n] for n in range(CYCLES + 1)]
    journal = list(Path("run.h5.steps").iterdir())
    assert len(journal) <= 2 + 4 * (1 + CYCLES // 250)
    assert sum(path.stat().st_size for path in journal) < 1000 * CYCLES


@pytest.mark.parametrize("creator", [RUN, []])
def test_a_file_with_no_journal_stays_step_0_when_it_is_appended_to(creator):
    run("with h5py.File('run.h5', 'w') as f: append(f, 0)", prefix=creator)
    run("h5py.File('run.h5', 'a').close()")
    assert beside() == ["run.h5"]
    with (
        volstream.follow("run.h5", "/x", reopen=True) as ahead,
        volstream.follow("run.h5", "/x", reopen=True) as behind,
        volstream.follow("run.h5", "/x") as once,
    ):
        assert ahead.next_step().phys == 0
        run("with h5py.File('run.h5', 'a') as f: f['x'][0] = 7")
        assert [(step.phys, step["/x"][0]) for step in ahead.steps(idle_timeout=0)] == [(1, 7)]
        assert [(step.phys, step["/x"][0]) for step in behind.steps(idle_timeout=0)] == [(0, 0), (1, 7)]
        assert once.next_step()["/x"][0] == 0
    with volstream.snapshot("run.h5", 0) as f:
        assert f["x"][0] == 0


@pytest.mark.parametrize("flushes", [False, True])
def test_a_follower_starts_again_when_the_file_is_made_anew(flushes):
    code = """
        with h5py.File("run.h5", "w") as f:
            f["x"] = [int(sys.argv[1])]
            if sys.argv[2] == "True":
                f.flush()
    """
    run(code, 0, flushes)
    with volstream.follow("run.h5", "/x", reopen=True) as stream:
        for value in range(3):
            assert [(step.phys, step["/x"][0]) for step in stream.steps(idle_timeout=0)] == [(0, value)]
            if value == 1:
                os.system("rm -r run.h5*")
            run(code, value + 1, flushes)


def test_a_reader_of_a_file_that_is_made_anew_gets_an_error_and_never_the_new_data(python):
    code = """
        with h5py.File("run.h5", "w") as f:
            f["a"] = numpy.full(100_000, int(sys.argv[1]))
            f.flush()
    """
    run(code, 1)
    reading = """
        f = h5py.File("run.h5", "r")
        a = f["a"]
        print(a[0])
        input()
        try:
            print(a[-1])
        except OSError as error:
            print("recreated" in str(error))
        f.close()
        print(h5py.File("run.h5", "r")["a"][-1])
    """
    reader = python(program(reading), prefix=RUN)
    assert reader.stdout.readline() == "1\n"
    run(code, 2)
    assert reader.communicate("\n")[0] == "True\n2\n"


MASTER = """
    def make_master(f):
        layout = h5py.VirtualLayout((2, 3), "i8")
        for n in range(2):
            f[f"entry/data/data_{n}"] = h5py.ExternalLink(f"data_{n}.h5", "/x")
            layout[n] = h5py.VirtualSource(f"data_{n}.h5", "/frames", (3,))
        f.create_virtual_dataset("entry/data/data", layout, fillvalue=-1)
        f["entry"].attrs["NX_class"] = "NXentry"

    def add_frame(f, value):
        append(f, value)
        f.require_dataset("frames", (3,), "i8")[len(f["x"]) - 1] = value

    def show(f):
        data = f["entry/data"]
        print([data[f"data_{n}"][:].tolist() for n in range(2)], data["data"][:].tolist())
"""


@pytest.mark.parametrize("master_has_steps", [False, True])
def test_a_master_file_leads_to_the_last_steps_of_its_live_data_files(master_has_steps, python):
    code = """
    with h5py.File("master.h5", "w") as master:
        make_master(master)
        if sys.argv[1] == "True":
            master.flush()
    files = [h5py.File(f"data_{n}.h5", "w") for n in range(2)]
    for frame in range(3):
        for n, f in enumerate(files):
            add_frame(f, 10 * n + frame + 1)
        if frame == 2:
            print("in the third frame")
            input()
        for f in files:
            f.flush()
    """
    writer = python(program(MASTER + code), master_has_steps, prefix=RUN)
    assert writer.stdout.readline() == "in the third frame\n"
    viewer = MASTER + "\n    show(h5py.File('master.h5', 'r'))"
    assert run(viewer).stdout == "[[1, 2], [11, 12]] [[1, 2, 0], [11, 12, 0]]\n"
    with volstream.follow("data_1.h5", "/x", tail=True) as stream:
        writer.communicate("\n")
        assert [step["/x"].tolist() for step in stream] == [[13]]
    assert rows("data_0.h5") == [[1], [2], [3]]
    with h5py.File("master.h5") as f:
        assert f["entry/data/data"][:].tolist() == [[1, 2, 3], [11, 12, 13]]


@pytest.mark.parametrize("mode", ["r", "a"])
def test_one_program_may_use_a_master_file_and_its_data_files_in_any_order(mode):
    code = """
    with h5py.File("master.h5", "w") as master:
        make_master(master)
    files = [h5py.File(f"data_{n}.h5", "w") for n in range(2)]
    for n, f in enumerate(files):
        add_frame(f, n + 1)
    with h5py.File("master.h5", sys.argv[1]) as master:
        show(master)
        for f in files:
            f.flush()
            f.close()
        show(master)
        held = master["entry/data/data_0"]
        with h5py.File("data_0.h5", "r") as f:
            print(f["x"][:])
        del held
    write("data_0.h5", [5], "a")
    with h5py.File("master.h5", sys.argv[1]) as master:
        show(master)
    """
    assert same_as_native(MASTER + code, mode)[0] == "[[1], [2]] [[1, 0, 0], [2, 0, 0]]"
    assert rows("data_0.h5") == [[1], [5]]


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_data_file_keeps_its_history_when_a_writer_of_the_master_reads_it(libver):
    code = """
        with h5py.File("data.h5", "w", libver=sys.argv[1]) as f:
            f["large"] = numpy.ones(10 << 20, "u1")  # too large to be recognised by its contents
            append(f, 0)
        write("data.h5", [1], "a")
        with h5py.File("master.h5", "w") as master:
            master["x"] = h5py.ExternalLink("data.h5", "/x")
            print(master["x"][:])
        write("data.h5", [2], "a")
    """
    assert same_as_native(code, libver) == ["[0 1]"]
    assert rows("data.h5") == [[0], [1], [2]]


def test_a_flush_through_a_link_ends_a_step_of_the_file_that_it_reaches():
    code = """
        with h5py.File("data.h5", "w") as data, h5py.File("master.h5", "w") as master:
            append(data, 0)
            master["x"] = h5py.ExternalLink("data.h5", "/x")
            for value in 1, 2:
                master["x"].flush()
                append(master, value)
    """
    same_as_native(code)
    assert rows("data.h5") == [[0], [1], [2]]
