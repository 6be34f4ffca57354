"""The manual's page and the example."""

import re
import shutil
import subprocess
import sys

import pytest
from job import MPIEXEC, SETTINGS


@pytest.fixture
def page(root, monkeypatch):
    for name, value in SETTINGS.items():
        monkeypatch.setenv(name, value)
    shutil.copytree(root / "examples", "examples")
    text = (root / "docs/mpi.md").read_text()
    return dict(re.findall(r"^(?<!-->\n)```(sh|python)\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


def test_the_example_conserves_heat_and_does_not_depend_on_its_ranks(page):
    script = page["sh"].replace("mpiexec", " ".join(MPIEXEC))
    lines = subprocess.run(
        ["sh", "-e", "-c", script], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert [line.split("total ")[1] for line in lines] == ["102400.0"] * 20
    subprocess.run([*MPIEXEC, "-n", "1", "mpi_heat", "alone.h5", "20"], check=True)
    subprocess.run(["h5diff", "heat.h5", "alone.h5"], check=True)


def test_the_python_on_the_page_runs(page):
    subprocess.run([*MPIEXEC, "-n", "3", sys.executable, "-c", page["python"]], check=True)
