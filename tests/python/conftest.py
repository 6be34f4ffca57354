"""Runs a writer and a subscriber, so that a promise is checked on every route that a step can take."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import volstream

SMALL_ARENA = 1 << 20
RELAYED = Path(__file__).with_name("relayed")


@pytest.fixture(scope="session")
def relays(tmp_path_factory):
    """Gives the address of a relay for all the tests' folders, which is started on first use."""
    started = {}

    def relay(scheme):
        if scheme not in started:
            command = [
                "h5stream",
                "serve",
                tmp_path_factory.getbasetemp(),
                "--listen",
                f"{scheme}://127.0.0.1:0",
            ]
            process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            started[scheme] = process, process.stdout.readline().split()[-1]
        return started[scheme][1]

    yield relay
    for process, _ in started.values():
        process.terminate()
        process.communicate()


@pytest.fixture(params=["local", "tcp", "tls", "ofi+tcp"])
def transport(request, relays, tmp_path_factory, monkeypatch):
    """Runs a test once as it is, and once with its readers, in any process, behind each kind of relay."""
    if request.param != "local":
        monkeypatch.setenv("TEST_RELAY", relays(request.param))
        monkeypatch.setenv("TEST_RELAY_FOLDER", str(tmp_path_factory.getbasetemp()))
        monkeypatch.setenv("PYTHONPATH", str(RELAYED), prepend=os.pathsep)
        monkeypatch.syspath_prepend(RELAYED)
        import through_relay

        through_relay.install(monkeypatch.setattr)
    return request.param


@dataclass
class Route:
    store: str
    pace: str  # "live": in lockstep; "behind": once the arena has wrapped; "replay": after the close

    def __call__(self, script, selections=None, *, prepare=None, runs=False, **options):
        """Calls each function of `script` with the writer, a step for each. Returns what is delivered."""
        arena = SMALL_ARENA if self.pace == "behind" else None
        got = []

        def follow():
            stream = volstream.follow("run.h5", selections, **options)
            if prepare is not None:
                prepare(stream)
            return stream

        def take(stream, count):
            if runs:
                got.extend(iter(stream.get, None))
            else:
                got.extend(stream.steps(count, idle_timeout=20))

        with volstream.create("run.h5", store=self.store, arena_bytes=arena) as out:
            stream = None if self.pace == "replay" else follow()
            for write in script:
                with out.step():
                    write(out)
                if self.pace == "live":
                    take(stream, 1)
            if self.pace == "behind":
                self.wrap_arena(out)
                take(stream, len(script))
        if self.pace == "replay":
            stream = follow()
            take(stream, len(script))
        stream.close()
        if runs:
            return [run for run in got if run.phys < len(script)]
        assert [(step.phys, step.missed) for step in got] == [(n, 0) for n in range(len(script))]
        return got

    @staticmethod
    def wrap_arena(out):
        with volstream.follow("run.h5", expect={"/~filler": ((None,), "u1")}):
            for _ in range(24):
                with out.step():
                    out.write("/~filler", np.ones(SMALL_ARENA // 8, "u1"))


@pytest.fixture(params=["file-live", "file-behind", "file-replay", "none-live", "none-behind"])
def deliver(request):
    return Route(*request.param.split("-"))


@pytest.fixture(params=["file", "none"])
def store(request):
    return request.param
