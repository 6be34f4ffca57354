"""The demo, and the examples in C and C++."""

import subprocess
from pathlib import Path

import h5py
import pytest


def test_the_demo_follows_every_step_and_saves_a_picture(root):
    result = subprocess.run(
        [root / "examples/demo/run.sh", "out"], check=True, capture_output=True, text=True
    )
    assert "200 whole steps arrived, and the writer has closed" in result.stdout
    assert Path("out/heat.png").read_bytes().startswith(b"\x89PNG")
    with h5py.File("out/heat.h5") as f:
        assert f["mean"][-1] == pytest.approx(f["temperature"][:].mean(dtype="f8"))


def test_the_cpp_subscriber_reads_what_the_c_writer_wrote():
    subprocess.run(["c_writer"], check=True)
    output = subprocess.run(["cpp_subscriber"], check=True, capture_output=True, text=True).stdout
    assert output.splitlines() == [f"step {step}: {4 * step}" for step in range(10)]
