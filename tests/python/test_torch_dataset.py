"""`volstream.torch.StreamDataset`, with the real PyTorch."""

import functools
from concurrent.futures import ThreadPoolExecutor

import frames
import numpy as np
import pytest
import torch
import volstream
from torch.utils.data import DataLoader
from volstream.torch import StreamDataset

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*multi-threaded.*fork")

WRITER = """
    import sys, numpy as np, volstream
    with volstream.create("run.h5", store=sys.argv[1], arena_bytes="1M") as out:
        out.set_queue_policy(sys.argv[2], 4)
        out.wait_subscribers(int(sys.argv[3]), None)
        for n in range(40):
            with out.step():
                out.write("/frame", np.full(1 << 14, n))
        input()
"""

commit = functools.partial(frames.commit, elements=3)


def numbers(samples):
    return [int(sample["/frame"][0]) for sample in samples]


def loader(dataset, workers, context="fork", **options):
    context = context if workers else None
    return DataLoader(dataset, None, num_workers=workers, multiprocessing_context=context, **options)


def test_it_subscribes_when_it_is_constructed_and_batches(store):
    with volstream.create("run.h5", store=store) as out:
        commit(out, 1)
        dataset = StreamDataset("run.h5", transform=lambda sample: sample["/frame"][0] * 10)
        out.wait_subscribers(1, 0)
        commit(out, 4)
    assert [batch.tolist() for batch in DataLoader(dataset, batch_size=2)] == [[10, 20], [30, 40]]


@pytest.mark.parametrize(
    ("context", "store", "policy"),
    [
        ("fork", "file", "spill"),
        ("fork", "file", "block"),
        ("fork", "none", "spill"),
        ("fork", "none", "block"),
        ("spawn", "none", "block"),
        ("forkserver", "file", "block"),
    ],
)
def test_workers_see_each_step_once_and_in_order(python, context, store, policy):
    python(WRITER, store, policy, 1)
    dataset = StreamDataset("run.h5", backpressure=True, max_steps=40, timeout_ms=None)
    assert numbers(loader(dataset, 2, context)) == list(range(40))


@pytest.mark.parametrize("workers", [0, 2])
def test_ranks_see_each_step_once_between_them(python, monkeypatch, store, workers):
    python(WRITER, store, "spill", 2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    datasets = []
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        datasets.append(StreamDataset("run.h5", max_steps=20, timeout_ms=None))
    assert [numbers(loader(dataset, workers)) for dataset in datasets] == [
        list(range(n, 40, 2)) for n in (0, 1)
    ]


def test_workers_get_the_steps_of_a_writer_that_has_closed_since_construction():
    with volstream.create("run.h5") as out:
        commit(out, 3)
        dataset = StreamDataset("run.h5")
        commit(out, 5)
    assert numbers(loader(dataset, 2)) == [3, 4, 5, 6, 7]


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_an_epoch_goes_on_from_the_last_and_starts_again_after_the_end(workers, persistent):
    with volstream.create("run.h5") as out:
        commit(out, 7)
    epochs = loader(StreamDataset("run.h5", max_steps=3), workers, persistent_workers=persistent)
    assert [numbers(epochs) for _ in range(4)] == [[0, 1, 2], [3, 4, 5], [6], [0, 1, 2]]


@pytest.mark.parametrize("workers", [0, 2])
def test_epochs_of_a_live_stream_lose_nothing_between_them(python, store, workers):
    python(WRITER, store, "block", 1)
    epochs = loader(StreamDataset("run.h5", backpressure=True, max_steps=5, timeout_ms=None), workers)
    assert [number for _ in range(4) for number in numbers(epochs)] == list(range(20))


def test_what_workers_have_taken_is_not_kept_for_the_parent(python, monkeypatch):
    monkeypatch.setenv("VOL_STREAM_HISTORY_BYTES", "1M")  # the writer waits when the spill is full
    python(WRITER, "none", "spill", 1)
    dataset = StreamDataset("run.h5", max_steps=40, timeout_ms=None)
    assert numbers(loader(dataset, 2)) == list(range(40))


def test_a_worker_that_is_too_late_for_a_stream_with_no_file_says_so():
    with volstream.create("run.h5", store="none") as out:
        dataset = StreamDataset("run.h5")
        commit(out, 3)
    with pytest.raises(volstream.Error, match="left no file"):
        list(loader(dataset, 1))
    assert numbers(dataset) == [0, 1, 2]


def test_an_unrelated_fork_does_not_stop_iteration_in_this_process(store):
    with ThreadPoolExecutor() as threads, volstream.create("run.h5", store=store) as out:
        dataset = StreamDataset("run.h5")
        assert list(DataLoader([1], None, num_workers=1, multiprocessing_context="fork")) == [1]
        reading = threads.submit(numbers, dataset)
        commit(out, 3)
        out.close()
        assert reading.result() == [0, 1, 2]


def test_tensors_are_safe_to_modify(store):
    with volstream.create("run.h5", store=store) as out:
        dataset, other = StreamDataset("run.h5"), volstream.follow("run.h5")
        commit(out, 1)
        next(iter(dataset))["/frame"].fill_(9)
        assert other.next_step()["/frame"].tolist() == [0, 0, 0]


def test_masks_records_text_and_foreign_byte_orders_become_samples():
    with volstream.create("run.h5") as out:
        for n in (1, 2):
            with out.step():
                out.append("/rows", np.array(n, ">f4"))
                out.append("/record", np.array((n, "ab"), [("id", "i2"), ("name", "U2")]))
                out.append("/text", "words")
                out.write("/wide", np.longdouble(n))
    _, sample = StreamDataset("run.h5", "/*", include_step=True)
    assert (sample["/rows"].tolist(), sample["/rows:mask"].tolist()) == ([0, 2], [True, False])
    assert (sample["/record"]["id"].tolist(), sample["/record"]["name"][1]) == ([0, 2], "ab")
    assert (sample["/text"][1], sample["/wide"].item(), sample["step"]) == ("words", 2, 1)


def test_arrays_export_dlpack_with_no_copy(deliver):
    (step,) = deliver([lambda out: out.write("/d", np.arange(6.0).reshape(2, 3))])
    assert np.shares_memory(np.from_dlpack(step["/d"]), step["/d"])
    tensor = torch.from_dlpack(step["/d"])
    assert (tensor.data_ptr(), tensor.tolist()) == (step["/d"].ctypes.data, step["/d"].tolist())


RANK = """
    import datetime, pathlib, sys, torch.distributed as dist
    from torch.utils.data import DataLoader
    from volstream.torch import StreamDataset
    dist.init_process_group(
        "gloo", pathlib.Path("group").absolute().as_uri(), datetime.timedelta(seconds=60), 2, int(sys.argv[1])
    )
    dataset = StreamDataset("run.h5", backpressure=True, max_steps=20, timeout_ms=None)
    for sample in DataLoader(dataset, None, num_workers=int(sys.argv[2])):
        both = [sample["/frame"][:1].clone() for _ in range(2)]
        dist.all_gather(both, sample["/frame"][:1])
        print(*map(int, both))
    dist.destroy_process_group()
"""


def test_ranks_of_a_process_group_take_steps_in_turn_while_they_wait_for_each_other(python, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    python(WRITER, "none", "block", 2)
    ranks = [python(RANK, 0, 0), python(RANK, 1, 2)]
    for rank in ranks:
        assert rank.stdout.read().split() == [str(number) for number in range(40)]
        assert rank.wait() == 0


def test_workers_get_each_step_once_through_a_relay(relays, tmp_path, tmp_path_factory):
    with volstream.create("run.h5") as out:
        commit(out, 9)
    address = relays("tls") + str((tmp_path / "run.h5").relative_to(tmp_path_factory.getbasetemp()))
    assert numbers(loader(StreamDataset(address), 2)) == list(range(9))
    with pytest.raises(ValueError, match="cannot join a group"):
        StreamDataset(address, group="pool")
