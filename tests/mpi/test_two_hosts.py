"""Ranks in two network namespaces, with a relay each."""

import ast
import os
import signal
from pathlib import Path

import pytest
from hosts import Cable, Host

READER = """
    import sys, warnings, numpy as np, model, volstream
    where, options = eval(sys.argv[2]), eval(sys.argv[3])
    warnings.simplefilter("ignore")
    with volstream.follow(sys.argv[1], model.selections(where), tail=True, **options) as stream:
        print("subscribed")
        input()
        print(([(model.check_step(step, where), step.missed) for step in stream], stream.state))
"""


class Site:
    def __init__(self, spawn, python, start_job):
        self.python = python
        self.hosts = [Host(spawn, f"10.9.0.{n}") for n in (1, 2)]
        self.cable = Cable(*self.hosts)
        self.job = start_job((2, self.hosts[0].prefix), (3, self.hosts[1].prefix))

    def relays(self):
        return Path("run.h5.vsgroup").read_text().split('"')[1::2]

    def reader(self, host, path="run.h5", where="np.s_[:, :]", **options):
        environment = os.environ | {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{Path(__file__).parent}"}
        reader = self.python(READER, path, where, options, prefix=self.hosts[host].prefix, env=environment)
        assert reader.stdout.readline() == "subscribed\n"
        return reader


def result(reader):
    return ast.literal_eval(reader.communicate("\n")[0])


def unbroken(steps, state="closed"):
    return [(step, 0) for step in steps], state


@pytest.fixture
def site(spawn, python, start_job):
    site = Site(spawn, python, start_job)
    yield site
    site.cable.close()


def test_subscribers_on_either_host_get_whole_steps(site, store):
    site.job(f"out = create(store={store!r}, na='tcp://0.0.0.0:0', arena_bytes='1M')")
    assert [relay.split(":")[1] for relay in site.relays()] == ["//10.9.0.1", "//10.9.0.2"]
    readers = [site.reader(0), site.reader(1), site.reader(1, site.relays()[0])]
    shard, latest = site.reader(0, shard=(1, 3)), site.reader(1, latest=True)
    member = site.reader(0, group="pool")
    site.job("out.wait_subscribers(6); write(out, 2)")
    late = site.reader(1, where="np.s_[::3, 20:90]")
    site.job("write(out, 12); out.close()")
    assert [result(reader) for reader in [*readers, member]] == [unbroken(range(14))] * 4
    assert result(late) == unbroken(range(2, 14))
    assert result(shard) == unbroken(range(1, 14, 3))
    assert result(latest) == ([(13, 13)], "closed")


def test_a_host_sends_only_what_its_ranks_have_of_the_selection(site):
    site.job("out = create(store='none', na='tcp://0.0.0.0:0')")
    code = """
        import sys, volstream
        stream = volstream.follow("run.h5", {"/x": ((0,), (int(sys.argv[1]),))})
        print("subscribed")
        print([set(step["/x"].tolist()) for step in stream.steps(max_steps=1)])
    """
    for ranks, crossing in (2, range(30_000)), (3, range(800_000, 900_000)):
        reader = site.python(code, ranks * 100_000, prefix=site.hosts[0].prefix)
        assert reader.stdout.readline() == "subscribed\n"
        site.cable.carried.clear()
        site.job("with out.step(): out.write('/x', [rank] * 10**5, start=[10**5 * rank], shape=[5 * 10**5])")
        assert reader.stdout.readline() == f"{[set(range(ranks))]}\n"
        assert len(site.cable.carried) in crossing
        reader.wait()


def test_a_rank_that_dies_on_the_other_host_is_a_crash(site, store):
    site.job(f"out = create(store={store!r}, na='tcp://0.0.0.0:0')")
    reader = site.reader(0)
    site.job("write(out, 3)")
    os.kill(site.job.pids[3], signal.SIGKILL)
    assert result(reader) == unbroken(range(3), "crashed")


def test_with_no_relays_the_file_serves_and_a_stream_with_none_says_why_not(site):
    site.job("out = create()")
    readers = [site.reader(0), site.reader(1)]
    site.job("write(out, 3); out.close()")
    assert [result(reader) for reader in readers] == [unbroken(range(3))] * 2
    site.job("out = create(store='none')")
    code = "import volstream\ntry: volstream.follow('run.h5')\nexcept Exception as error: print(error)"
    assert "VOL_STREAM_NA" in site.python(code, prefix=site.hosts[0].prefix).stdout.readline()
