import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest


@pytest.mark.hdf5_2
def test_every_benchmark_runs_and_loses_no_step(root):
    command = [sys.executable, root / "benchmarks/run.py", shutil.which("vol_stream_bench")]
    subprocess.run([*command, "--quick", "--scratch", ".", "--json", "results.json"], check=True)
    results = json.loads(Path("results.json").read_text())
    assert results["failures"] == []
    assert set(results["throughput"]["ratios"]["Stream only / SST"]) == {"tick", "tail"}
    chart = subprocess.check_output([sys.executable, root / "benchmarks/chart.py", "results.json"])
    assert {"tick", "strided"} <= {element.text for element in ElementTree.fromstring(chart)}


def test_a_short_soak_finds_nothing_wrong(root):
    options = ["--seconds", "6", "--seed", "1", "--scratch", ".", "--json", "counts.json"]
    subprocess.run([sys.executable, root / "benchmarks/soak.py", *options], check=True)
    counts = json.loads(Path("counts.json").read_text())
    assert min(counts[name] for name in ("stalls", "deaths", "steps delivered", "snapshots checked")) > 0
