"""An error on one rank is an error on all."""

import os
import subprocess

import h5py
import model
import pytest
import volstream


def assert_goes_on(job, stream):
    """The failed step has left nothing behind."""
    job("write(out, 1); out.close()")
    assert [model.check_step(step) for step in stream] == [0, 1]
    if os.path.exists("run.h5"):
        with h5py.File("run.h5") as file:
            model.check_file(file, 1)
            assert "new" not in file
        subprocess.run(["h5stream", "verify", "run.h5"], check=True)


@pytest.fixture
def stream(three, store):
    three(f"out = create(store={store!r})")
    with volstream.follow("run.h5", model.selections(), tail=True) as stream:
        three("write(out, 1)")
        yield stream


@pytest.mark.parametrize("store", ["file"])
def test_swmr_mode_is_refused_on_every_rank_and_does_no_harm(three, stream):
    for error in three("answer = error_of(out.h5.id.start_swmr_write)"):
        assert "an MPI job cannot write" in error
    assert_goes_on(three, stream)
    errors = three("""
        access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        access.set_fapl_mpio(comm, MPI.INFO_NULL)
        assert C.H5Pset_fapl_stream(ctypes.c_int64(access.id), None) == 0
        flags = h5py.h5f.ACC_RDWR | h5py.h5f.ACC_SWMR_WRITE
        answer = error_of(lambda: h5py.h5f.open(b"run.h5", flags, access))
    """)
    assert all("SWMR" in error for error in errors)
    with h5py.File("run.h5") as file:
        model.check_file(file, 1)
    subprocess.run(["h5stream", "verify", "run.h5"], check=True)


@pytest.mark.parametrize("culprit", [0, 2])
def test_an_exception_on_one_rank_takes_the_step_back_on_all(three, stream, culprit):
    for before in "pass", "model.write_step(out.h5, comm, 1)":
        errors = three(f"""
            def step():
                kept.append(out.h5.create_dataset("new", (9,), "i4"))
                {before}
                if rank == {culprit}:
                    raise ZeroDivisionError
                model.write_step(out.h5, comm, 2)
            kept = []
            answer = in_step(out, step)
            if rank == 1:
                kept.clear()
        """)
        assert errors.pop(culprit).startswith("ZeroDivisionError")
        assert all(f"on rank {culprit}: it aborts the step" in error for error in errors), errors
    assert_goes_on(three, stream)


@pytest.mark.parametrize("path", ["field", "packed_field"])
def test_a_write_that_fails_on_one_rank_fails_the_step_even_if_it_is_ignored(three, stream, path):
    errors = three(f"""
        values = np.ones((1, 5 if rank == 2 else model.COLUMNS), "i8")
        put = lambda: model.put(out.h5["{path}"], np.s_[rank:rank + 1, :], values, True)
        answer = in_step(out, lambda: error_of(put))
    """)
    assert all("on rank 2" in error for error in errors), errors
    assert_goes_on(three, stream)


def test_ranks_that_give_different_shapes_are_refused(three):
    three("out = create()")
    stream = volstream.follow("run.h5", model.selections(), tail=True)
    three("write(out, 1)")
    for action in (
        "out.h5.create_dataset('new', (5 + rank,), 'i4')",
        "out.h5['frames'].resize(2 + rank, axis=0)",
    ):
        errors = three(f"answer = in_step(out, lambda: {action})")
        assert all("different names, shapes" in error for error in errors), errors
    assert_goes_on(three, stream)


@pytest.mark.parametrize("culprit", [0, 2])
def test_a_disk_that_fills_at_any_write_of_one_rank_loses_only_that_step(start_job, culprit, h5stream, root):
    faults = os.path.abspath("faults.so")
    source = root / "tests/history/faults.c"
    subprocess.run(
        [os.environ["CC"], "-shared", "-fPIC", "-D_GNU_SOURCE", source, "-ldl", "-o", faults], check=True
    )
    job = start_job(3, options=["-genv", "LD_PRELOAD", faults])
    failures = job(f"""
        import ctypes, errno, itertools
        faults = ctypes.CDLL({faults!r})
        out = create()
        write(out, 1)
        answer = []
        for count in itertools.count(1, 5):
            if rank == {culprit}:
                faults.fail_call(ctypes.c_long(count), errno.ENOSPC)
            error = error_of(lambda: write(out, 1))
            faults.fail_call(ctypes.c_long(0), 0)
            if comm.allreduce(error is None):
                break
            answer.append(error)
            model.check_file(out.h5, 0)
        assert error is None
        out.close()
    """)
    assert len(failures[0]) > 2
    assert all("No space left" in error for errors in failures for error in errors), failures
    assert h5stream("verify", "run.h5").returncode == 0
    with h5py.File("run.h5") as file:
        model.check_file(file, 1)


def test_a_rank_that_closes_inside_a_step_ends_it_for_all(three):
    errors = three("""
        def step():
            if rank == 1:
                return out.close()
            model.write_step(out.h5, comm, 1)
        out = create()
        write(out, 1)
        answer = in_step(out, step)
        error_of(out.close)
    """)
    assert all("on rank 1: it closes the file" in errors[rank] for rank in (0, 2)), errors
    with h5py.File("run.h5") as file:
        model.check_file(file, 0)


def test_an_open_fails_on_every_rank_or_none(three):
    def errors(action):
        return three(f"answer = error_of(lambda: {action})")

    with volstream.create("run.h5"):
        assert all("unable to lock" in error for error in errors("create()"))
    assert all("File exists" in error for error in errors("create('x')"))
    assert all("different" in error for error in errors("create(store='none' if rank == 1 else 'file')"))
    os.mkdir("elsewhere")
    assert all(
        "on rank 2" in error and "same file" in error
        for error in errors("volstream.create('elsewhere/b.h5' if rank == 2 else 'b.h5', comm=comm)")
    )
    with open("text.h5", "w") as text:
        text.write("not HDF5" * 100)
    assert all("signature" in error for error in errors("volstream.create('text.h5', 'a', comm=comm)"))
    assert not os.path.exists("text.h5.steps")
    three("with create() as out: write(out, 1)")
