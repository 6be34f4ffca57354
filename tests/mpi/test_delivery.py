"""M ranks to N subscribers."""

import subprocess

import h5py
import model
import numpy as np
import pytest
import volstream

FOLLOW = """
    where = model.slab(rank, comm.size)
    stream = volstream.follow("run.h5", model.selections(where), tail=True, timeout_ms=60_000, {})
"""
READ = "answer = [(model.check_step(step, where), step.missed) for step in stream], stream.state"


@pytest.mark.parametrize(("writers", "readers"), [(1, 1), (3, 2), (7, 3), (16, 5)])
def test_each_subscriber_gets_its_slab_exactly(start_job, writers, readers):
    job, subscribers = start_job(writers), start_job(readers)

    def whole(steps):
        return [([(step, 0) for step in steps], "closed")] * readers

    for store in "none", "file":
        # In lockstep.
        job(f"out = create(store={store!r}); out.set_queue_policy('block', 0)")
        subscribers(FOLLOW.format("backpressure=True"))
        subscribers.send(READ)
        pushed = job(
            f"out.wait_subscribers({readers}); write(out, 3); answer = out.bytes_pushed; out.close()"
        )
        assert subscribers.answers() == whole(range(3))
        # No rank has carried another's part.
        for rank, carried in enumerate(pushed):
            own = 5 * model.field(0)[model.block(rank, writers)].nbytes + model.field(0)[rank::writers].nbytes
            assert carried == 3 * (own + (8 if rank == 0 else 0))

        # Joining late, and then lagging by more than the arenas hold.
        job(f"out = create(store={store!r}, arena_bytes='64K'); write(out, 2)")
        subscribers(FOLLOW.format(""))
        job("write(out, 5); out.close()")
        assert subscribers(READ) == whole(range(2, 7))

    # ROMIO's sieve rewrites what lies between a rank's chunks, and can undo another rank's write there.
    job("""
        unsieved = MPI.Info.Create({"romio_ds_write": "disable"})
        with h5py.File("native.h5", "w", driver="mpio", comm=comm, info=unsieved) as file:
            for step in range(7):
                model.write_step(file, comm, step)
    """)
    assert (
        subprocess.run(["h5diff", "-c", "run.h5", "native.h5"], capture_output=True, check=True).stdout == b""
    )
    with h5py.File("run.h5") as stock:
        model.check_file(stock, 6)


def test_what_no_rank_wrote_is_masked_and_predicates_and_types_apply(three, store):
    three(f"out = create(store={store!r})")
    with volstream.follow("run.h5", ["/part", "/hits"]) as stream:
        three("""
            with out.step():
                out.write("/part", np.full(2 * (rank != 1), rank), start=[2 * rank], shape=[6])
                out.write("/hits", np.arange(2) + 2 * rank, start=[2 * rank], shape=[6])
        """)
        stream.subscribe_predicate("/hits", ">", 2)
        stream.subscribe_type("/part", "f4")
        step = stream.next_step()
        assert step["/part"].dtype == "f4"
        assert step["/part"].tolist() == [0, 0, None, None, 2, 2]
        assert step["/hits"].tolist() == [None, None, None, 3, 4, 5]
        assert {path: var.shape for path, var in stream.schema().items()} == {"/part": (6,), "/hits": (6,)}


def test_the_later_of_two_ranks_writes_wins_live_as_in_the_file(three, store):
    three(f"out = create(store={store!r})")
    with volstream.follow("run.h5") as stream:
        three("""
            datasets = [out.h5.create_dataset(f"x{size}", (size,), "i8") for size in (2, 5000)]
            for order in [(2, 1, 0), (0, 2, 1), (1, 0, 2)]:
                with out.step():
                    for turn in order:
                        for x in datasets:
                            if turn == rank:
                                x[:] = 10 * out.steps + rank + 1
                        comm.Barrier()
            out.close()
        """)
        assert [{int(n) for x in step.values() for n in x} for step in stream] == [{1}, {12}, {23}]
    if store == "file":
        assert [{int(n) for x in step.values() for n in x} for step in volstream.follow("run.h5")] == [
            {1},
            {12},
            {23},
        ]
        assert subprocess.run(["h5stream", "verify", "run.h5"], check=False).returncode == 0


def test_waiting_for_subscribers_ends_alike_on_every_rank(three, store):
    three(f"out = create(store={store!r})")
    wait = "answer = error_of(lambda: out.wait_subscribers(1, timeout_ms=120))"
    assert all("did not get 1 subscribers" in error for error in three(wait))
    with volstream.follow("run.h5"):
        assert three(wait) == [None] * 3


def test_block_holds_every_rank_and_discard_none(three, store):
    three(f"out = create(store={store!r}); out.set_queue_policy('block', 2)")
    steps = "for _ in range(12): in_step(out, lambda: out.append('/x', [out.steps], start=[rank], shape=[3]))"
    with (
        volstream.follow("run.h5", tail=True, backpressure=True) as stream,
        volstream.follow("run.h5") as other,
    ):
        three.send(steps)
        assert [step.phys for step in other.steps(max_steps=3)] == [0, 1, 2]
        assert other.next_step(300) is None
        assert [step["/x"].tolist() for step in stream.steps(max_steps=12)] == [[[n] * 3] for n in range(12)]
        three.answers()
        three(f"out.set_queue_policy('discard', 2)\n{steps}\nout.close()")
        assert [(step.missed, step["/x"].tolist()) for step in stream] == [(10, [[22] * 3]), (0, [[23] * 3])]


def test_groups_shards_and_a_relay_work_as_with_any_stream(three, store):
    three(f"out = create(store={store!r}, na='tcp')")
    relay = next(line for line in open("run.h5.vsgroup") if line.startswith("relay")).split('"')[1]  # noqa: SIM115

    def follow(path="run.h5", **options):
        return volstream.follow(path, model.selections(), tail=True, **options)

    members, shard, remote = [follow(group="pool") for _ in range(2)], follow(shard=(1, 2)), follow(relay)
    three("write(out, 4); out.close()")
    assert [model.check_step(members[turn % 2].next_step()) for turn in range(4)] == [0, 1, 2, 3]
    assert [model.check_step(step) for step in shard] == [1, 3]
    assert [model.check_step(step) for step in remote] == [0, 1, 2, 3]


def test_the_python_writer_takes_blocks(three):
    answers = three("""
        with create() as out:
            for n in range(2):
                with out.step():
                    out.append("/row", [rank + n], start=[rank], shape=[3], compression="gzip")
                    out.extend("/particles", np.full((rank, 2), rank), start=[rank // 2, 0], shape=[3, 2])
                    out.write("/time", 0.5 * n + rank)
                    out.append("/times", n + rank)
                    out.write("/grows", [rank] * (n + 1), start=[rank * (n + 1)], shape=[3 * (n + 1)])
            answer = error_of(lambda: out.write("/x", [1, 2], start=[2], shape=[3]))
    """)
    assert answers == ["ValueError: '/x' has the shape (3,), and no block of (2,) at (2,)"] * 3
    with h5py.File("run.h5") as file:
        assert {name: np.asarray(file[name]).tolist() for name in file} == {
            "row": [[0, 1, 2], [1, 2, 3]],
            "particles": [[1, 1], [2, 2], [2, 2]] * 2,
            "time": 0.5,
            "times": [0, 1],
            "grows": [0, 0, 1, 1, 2, 2],
        }


def test_a_collective_call_orders_writes_however_late_a_rank_is(three, store):
    three(f"out = create(store={store!r})")
    with volstream.follow("run.h5") as stream:
        three("""
            with out.step():
                x = out.h5.create_dataset("x", (2,), "i4", maxshape=(None,))
                if rank == 1:
                    __import__("time").sleep(0.1)
                    x[:] = 3
                x.resize((3,))
                if rank == 0:
                    x[:] = 4
        """)
        assert stream.next_step()["/x"].tolist() == [4, 4, 4]
