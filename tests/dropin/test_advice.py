"""What is said to a program whose rule ends no steps. The tests move its clock by hand."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import volstream

FRAMES = 12

PROGRAM = """
import ctypes, h5py
def wait(milliseconds):
    ctypes.CDLL(None).pass_milliseconds(milliseconds)
with h5py.File("run.h5", "w") as f, h5py.File("second.h5", "w") as second:
    for name in "channel1", "channel2", "channel3":
        f[name] = 0
    count = f.create_dataset("it's a count", data=0)
    x, y = (f.create_dataset(name, (1,), "i8", maxshape=(None,)) for name in "xy")
    {setup}
    for n in range({frames}):
        {frame}
        wait({period})
"""

HABITS = {
    "extend": "x.resize((n + 2,)); x[-1] = n; y.resize((n + 2,)); y[-1] = n",
    "create:/data/*": "g = f.create_group(f'data/{n:03}/mesh'); g['e1'] = g['e2'] = n; count[()] = n",
    "create:/scan?a?_*": "f[f'scan[a,_{n}'] = n",
    "write:/it's a count": "x[0] = n; y[0] = n; count[()] = n",
    "flush": "x[0] = n; y[0] = n; f.flush()",
}


@pytest.fixture(scope="module")
def clock(tmp_path_factory):
    library = tmp_path_factory.mktemp("clock") / "hand_clock.so"
    source = Path(__file__).with_name("hand_clock.c")
    subprocess.run([os.environ["CC"], "-shared", "-fPIC", source, "-o", library], check=True)
    return library


@pytest.fixture
def advice(clock):
    def run(rule, frame, period=1000, frames=FRAMES, setup=""):
        code = PROGRAM.format(frame=frame, period=period, frames=frames, setup=setup)
        command = ["h5stream", "run", "--step-on", rule, "--", "env", f"LD_PRELOAD={clock}", sys.executable]
        result = subprocess.run([*command, "-c", code], check=True, capture_output=True, text=True)
        return result.stderr.splitlines()

    return run


def suggested(line):
    (rule,) = shlex.split(re.search(r"`h5stream run --step-on (.*)`", line)[1])
    return rule


@pytest.mark.parametrize("period", [700, 60_000])
@pytest.mark.parametrize("rule", HABITS)
def test_the_advice_comes_once_and_names_the_rule_that_fits(advice, rule, period):
    (line,) = advice("write:/misspelt" if rule == "flush" else "flush", HABITS[rule], period)
    assert line.startswith(f"vol-stream: '{Path('run.h5').resolve()}' has been written for ")
    assert suggested(line) == rule


@pytest.mark.parametrize("rule", HABITS)
def test_the_rule_that_it_names_gives_a_step_for_each_frame(advice, rule):
    assert advice(rule, HABITS[rule]) == []
    # What the program sets up is a step of its own under these.
    assert len(list(volstream.follow("run.h5"))) == FRAMES + rule.startswith(("create", "write"))


def test_one_flush_after_setting_up_does_not_silence_it(advice):
    (line,) = advice("flush", HABITS["extend"], setup="f.flush()")
    assert suggested(line) == "extend"


def test_it_comes_once_for_all_of_a_programs_files(advice):
    assert len(advice("flush", "x[0] = n; second.require_dataset('x', (), 'i8')[()] = n")) == 1


def test_a_program_that_repeats_nothing_is_told_so(advice):
    (line,) = advice("flush", "f['abcdefghijkl'[n]] = n", period=5000)
    assert "has been written for 40 s" in line
    assert "has repeated nothing" in line


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("flush", {"period": 400}),
        ("close", {}),
        ("off", {}),
        ("flush", {"setup": "f.flush(); x[0] = 1; f.flush()"}),
    ],
    ids=["a short run", "close", "off", "a rule that has worked"],
)
def test_nothing_is_said_when_there_is_no_doubt(advice, rule, options):
    assert advice(rule, HABITS["extend"], **options) == []
