"""Waiting for a relay, and finding it."""

import shlex
import time
from pathlib import Path


def eventually(condition, seconds=30):
    """For what gives no notice, such as the end of a process that is not our child."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def announced(path="run.h5"):
    return {
        words[0]: words[-1] for words in map(shlex.split, Path(f"{path}.vsgroup").read_text().splitlines())
    }
