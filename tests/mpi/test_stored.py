"""History and recovery of what an MPI job wrote."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import h5py
import model
import numpy as np
import pytest
import volstream
from job import MPIEXEC, SETTINGS

KILLS = int(os.environ.get("MPI_KILLS", "6"))


def check_history(steps):
    for step in steps:
        with volstream.snapshot("run.h5", step) as file:
            model.check_file(file, step)


def test_jobs_of_any_size_and_serial_writers_take_turns(start_job, h5stream):
    two, five = start_job(2), start_job(5)
    two("with create() as out: write(out, 2)")
    with volstream.follow("run.h5", model.selections(), tail=True, reopen=True) as stream:
        five("out = create('a'); write(out, 2)")
        check_history(range(4))
        five("out.close()")
        with volstream.create("run.h5", "a") as out, out.step():
            for path in model.REWRITTEN:
                out.write(path, model.field(4))
            for path in model.APPENDED:
                out.append(path, model.field(4))
            out.h5.attrs["step"] = 4
            out.h5.move("mark2", "mark4")
        two("with create('a', sync='full') as out: write(out, 1)")
        assert [model.check_step(step) for step in stream.steps(max_steps=6)] == list(range(6))
    check_history(range(6))
    assert h5stream("export", "run.h5", "third.h5", "--step", "3").returncode == 0
    with h5py.File("third.h5") as file:
        model.check_file(file, 3)

    def lane_blocks():
        return sum(lane.stat().st_blocks for lane in Path("run.h5.steps").glob("*.ranks/*"))

    before = lane_blocks()
    assert h5stream("prune", "run.h5", "--keep", "2").returncode == 0
    assert lane_blocks() < before * 0.7
    check_history([4, 5])
    assert h5stream("revert", "run.h5", "--step", "4").returncode == 0
    assert h5stream("verify", "run.h5").returncode == 0
    with h5py.File("run.h5") as file:
        model.check_file(file, 4)


def test_retention_frees_the_lanes(three, h5stream):
    three("""
        with create(history_bytes="2M") as out:
            for n in range(100):
                with out.step():
                    out.write("/x", np.full(10_000, n), start=[10_000 * rank], shape=[30_000])
    """)
    assert sum(file.stat().st_size for file in Path("run.h5.steps").rglob("*")) < 8 << 20
    assert h5stream("verify", "run.h5").returncode == 0
    steps = [(step.phys, set(step["/x"])) for step in volstream.follow("run.h5")]
    assert 0 < len(steps) < 50
    assert steps == [(n, {n}) for n in range(100 - len(steps), 100)]


def test_a_damaged_lane_is_found(three, h5stream):
    three("with create() as out: write(out, 3)")
    (lane,) = Path("run.h5.steps").glob("*.ranks/2")
    lane.write_bytes(bytes(64) + lane.read_bytes()[64:])
    result = h5stream("verify", "run.h5")
    assert result.returncode != 0
    assert str(lane) in result.stderr


def test_a_rank_reads_what_another_has_written_in_the_open_step(three):
    """With the smallest metadata cache, it also has to read what others have written of that."""
    three("""
        with create() as out:
            config = out.h5.id.get_mdc_config()
            config.set_initial_size, config.initial_size = True, 1024
            config.min_size = config.max_size = 1024
            config.dirty_bytes_threshold = 1024
            out.h5.id.set_mdc_config(config)
            for step in range(3):
                with out.step():
                    model.write_step(out.h5, comm, step)
                    comm.Barrier()
                    model.check_file(out.h5, step)
                    with out.h5["collective"].collective:
                        assert (out.h5["collective"][...] == model.field(step)).all()
    """)
    check_history(range(3))


def test_zeros_replace_what_another_rank_put_in_new_space(three, h5stream):
    three("""
        with create() as out, out.step():
            x = out.h5.create_dataset("x", (9000,), "i8")
            for turn, where, value in [(2, np.s_[:], 7), (1, np.s_[1000:8000], 0)]:
                if turn == rank:
                    x[where] = np.full(9000, value)[where]
                comm.Barrier()
    """)
    assert h5stream("verify", "run.h5").returncode == 0
    with h5py.File("run.h5") as file:
        np.testing.assert_array_equal(file["x"], np.repeat([7, 0, 7], [1000, 7000, 1000]))


def test_a_dataset_that_one_rank_writes_under_two_names_arrives_under_both(three):
    three("""
        with create() as out:
            out.h5.create_dataset("a/x", (3,), "i4")
            out.h5["b/y"] = out.h5["a/x"]
        with create("a") as out:
            x = out.h5["a/x"]
            with out.step():
                if rank == 2:
                    x[:] = 5
                x.attrs["unit"] = "m"
    """)
    (step,) = volstream.follow("run.h5")
    assert {path: array.tolist() for path, array in step.items()} == {"/a/x": [5] * 3, "/b/y": [5] * 3}


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_killed_rank_costs_only_the_open_step(start_job, seed, h5stream):
    chance = random.Random(seed)
    store = "none" if seed % 3 == 2 else "file"
    job = start_job(3)
    job(f"out = create(store={store!r}, history_bytes={'64M' if store == 'none' else None!r})")
    with volstream.follow("run.h5", model.selections(), tail=True) as stream:
        job.send("""
            for step in range(300):
                write(out, 1)
                open(f"ended{step}", "w").close()
            __import__("signal").pause()
        """)
        delivered = [model.check_step(stream.next_step(60_000))]
        time.sleep(chance.uniform(0, 1.2))
        os.kill(chance.choice(job.pids), signal.SIGKILL)
        with pytest.warns(volstream.CrashWarning):
            delivered += [model.check_step(step) for step in stream]
        assert stream.state == "crashed"
    job.process.wait()
    ended = len(list(Path().glob("ended*")))
    assert delivered == list(range(len(delivered)))
    if store == "none":
        # The ranks had agreed on the last, but one may have died before it published its part.
        assert ended - 1 <= len(delivered) <= ended + 1
        return
    assert ended <= len(delivered) <= ended + 1
    with pytest.raises(OSError, match=r"truncated|lock"):
        h5py.File("run.h5")
    last = len(delivered) - 1
    if seed % 3 == 0:
        assert h5stream("recover", "run.h5").returncode == 0
    else:
        start_job(2)("with create('a') as out: write(out, 1)")
        last += 1
    with h5py.File("run.h5") as file:
        model.check_file(file, last)
    check_history([0, chance.randint(0, last)])
    assert h5stream("verify", "run.h5").returncode == 0


def test_a_file_is_not_recovered_under_a_rank_that_has_outlived_rank_0(start_job, h5stream):
    job = start_job(2)
    job("out = create(); write(out, 1)")
    with job.unsupervised():
        with volstream.follow("run.h5") as stream, pytest.warns(volstream.CrashWarning):
            os.kill(job.pids[0], signal.SIGKILL)
            assert list(stream) == []
        assert "lock" in h5stream("recover", "run.h5").stderr


def test_a_subscriber_is_told_of_a_dead_rank_while_the_others_wait_for_it(start_job):
    job = start_job(3)
    job("out = create()")
    with volstream.follow("run.h5", model.selections(), tail=True) as stream:
        job("write(out, 2)")
        with job.unsupervised(), pytest.warns(volstream.CrashWarning):
            os.kill(job.pids[2], signal.SIGKILL)
            assert [model.check_step(step) for step in stream] == [0, 1]
            assert stream.state == "crashed"


def test_a_job_reads_any_step_of_a_live_stream(three, start_job):
    three("out = create(); write(out, 3)")
    start_job(2, env=_under_connector())("""
        with open_mpio("run.h5", "r") as file:
            assert file.driver == "mpio"
            model.check_file(file, 2)
            assert call("H5Fseek_step", file, 1) == 0
            with file["field"].collective:
                assert (file["field"][...] == model.field(1)).all()
    """)


def _under_connector(**settings):
    shown = subprocess.run(
        ["h5stream", "run", "--", "env"], capture_output=True, text=True, check=True
    ).stdout
    return dict(line.split("=", 1) for line in shown.splitlines() if line.startswith("HDF5_")) | settings


PROGRAM = """
import h5py, model
from mpi4py import MPI
for mode, steps in ("w", range(3)), ("a", range(3, 5)):
    with h5py.File("run.h5", mode, driver="mpio", comm=MPI.COMM_WORLD) as file:
        file.atomic = True
        assert file.atomic and file.driver == "mpio"
        for step in steps:
            model.write_step(file, MPI.COMM_WORLD, step)
            file.flush()
"""


def test_an_unmodified_program_gets_a_step_for_each_flush():
    environment = os.environ | SETTINGS | {"PYTHONPATH": os.path.dirname(model.__file__)}
    command = [*MPIEXEC, "-n", "3", "python", "-c", PROGRAM]
    subprocess.run(["h5stream", "run", "--", *command], env=environment, check=True)
    check_history(range(5))
    assert [step.phys for step in volstream.follow("run.h5")] == list(range(5))
    refused = ["h5stream", "run", "--step-on", "write:/field", "--", *command]
    assert (
        "an MPI job cannot" in subprocess.run(refused, env=environment, capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize("rule", ["extend", "create:/frame*"])
def test_other_rules_end_steps_on_every_rank_though_one_writes(start_job, rule):
    start_job(3, env=_under_connector(VOL_STREAM_STEP_ON=rule))("""
        with open_mpio("run.h5", "w") as file:
            for step in range(3):
                frame = file.create_dataset(f"frame{step}", (1,), "i4")
                x = file.require_dataset("x", (step,), "i4", maxshape=(None,))
                x.resize((step + 1,))
                if rank == 1:
                    x[step] = step + 5
    """)
    assert [step["/x"].tolist() for step in volstream.follow("run.h5", "/x", tail=True)] == [[5], [6], [7]]


def test_no_rank_keeps_a_chunk_or_a_compact_value_to_itself(three):
    three("""
        with create() as out:
            with out.step():
                compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
                compact.set_layout(h5py.h5d.COMPACT)
                small = out.h5.create_dataset("small", (2,), "i4", dcpl=compact)
                small[:] = 9
                x = out.h5.create_dataset("x", (6,), "i8", compression="gzip", rdcc_nbytes=1 << 20)
            mine = np.s_[2 * rank : 2 * rank + 2,]
            for _ in range(3):
                with out.step():
                    with x.collective:
                        values = x[...]
                    model.put(x, mine, values[mine] + values.sum() + 1, collective=True)
            with out.step():
                x.resize((3,))
            with out.step():
                x.resize((6,))
                model.put(x, mine, np.full(2, 5), collective=True)
    """)
    for step, values in enumerate([[0] * 6, [1] * 6, [8] * 6, [57] * 6, [57] * 3, [5] * 6]):
        with volstream.snapshot("run.h5", step) as file:
            assert (file["small"][:].tolist(), file["x"][:].tolist()) == ([9, 9], values)
    with h5py.File("run.h5") as file:
        assert file["x"][:].tolist() == [5] * 6


def test_an_abort_takes_back_storage_that_opening_a_dataset_allocated(three):
    with h5py.File("run.h5", "w") as file:
        file.create_dataset("late", (3000,), "i4")
    three("""
        with create("a") as out:
            def step():
                kept.append(out.h5["late"])
                out.write("/gone", 1)
                raise ZeroDivisionError
            kept = []
            in_step(out, step)
            with out.step():
                if rank == 1:
                    kept[0][:] = 4
                out.write("/next", np.full(3000, 6))
    """)
    with h5py.File("run.h5") as file:
        assert {name: set(file[name][:]) for name in file} == {"late": {4}, "next": {6}}


def test_attributes_are_replaced_alike_on_every_rank(three):
    three("""
        with create() as out:
            for step in range(12):
                with out.step():
                    for name in range(9):
                        space = h5py.h5s.create_simple((1,))
                        made = h5py.h5a.create(out.h5.id, b"a%d" % name, h5py.h5t.STD_I64LE, space)
                        made.write(np.array([step]))
    """)
    with h5py.File("run.h5") as file:
        assert {name: int(value[0]) for name, value in file.attrs.items()} == {f"a{n}": 11 for n in range(9)}


def test_a_refused_write_and_a_link_to_an_open_file_leave_an_unmodified_program_going(start_job):
    start_job(2, env=_under_connector())("""
        with open_mpio("run.h5", "w") as file, open_mpio("master.h5", "w") as master:
            x = file.create_dataset("x", (4,), "i8", chunks=(4,), compression="gzip")
            file.create_dataset("y", (2,), "i4")
            mine = np.s_[2 * rank : 2 * rank + 2,]
            assert error_of(lambda: model.put(x, mine, np.ones(3, "i8"), collective=True))
            model.put(x, mine, np.full(2, 7), collective=True)
            master["y"] = h5py.ExternalLink("run.h5", "y")
            y = master["y"]
            if rank == 1:
                y[:] = 3
            del y
    """)
    with h5py.File("run.h5") as file:
        assert (file["x"][:].tolist(), file["y"][:].tolist()) == ([7] * 4, [3, 3])
