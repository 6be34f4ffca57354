"""What every Python test shares. Programs come from PATH, and `volstream` from PYTHONPATH."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session", autouse=True)
def usual_signals():
    """In the background or under nohup these are ignored, and every child would ignore them too."""
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)


@pytest.fixture(scope="session", autouse=True)
def own_tokens(tmp_path_factory):
    """Relays and their clients share a token that is not the user's."""
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test runs in a folder of its own, with default settings."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("VOL_STREAM_", "HDF5_VOL_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def root():
    """The checkout."""
    return ROOT


@pytest.fixture
def spawn():
    """Starts a command with text pipes for its input and output, and kills it when the test ends."""
    started = []

    def start(command, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        started.append(subprocess.Popen([str(word) for word in command], **(pipes | options)))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def python(spawn):
    """Starts Python code as `spawn` does. `prefix` is a command to run it under."""

    def start(code, *arguments, prefix=(), **options):
        return spawn([*prefix, sys.executable, "-u", "-c", textwrap.dedent(code), *arguments], **options)

    return start
