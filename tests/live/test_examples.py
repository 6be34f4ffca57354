"""The demo, the examples in C and C++, and the code in the README and the docs."""

import re
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

ROOT = Path(__file__).resolve().parents[2]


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


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if python_blocks(page)],
    ids=lambda page: page.name,
)
def test_the_python_on_a_page_runs_from_top_to_bottom(page):
    result = subprocess.run(
        [sys.executable, "-W", "error", "-c", "\n".join(python_blocks(page))], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
