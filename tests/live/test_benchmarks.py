import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.hdf5_2
def test_every_benchmark_runs_and_loses_no_step(root):
    command = [sys.executable, root / "benchmarks/run.py", shutil.which("vol_stream_bench")]
    subprocess.run([*command, "--quick", "--scratch", ".", "--json", "results.json"], check=True)
    results = json.loads(Path("results.json").read_text())
    assert results["failures"] == []
    assert set(results["throughput"]["ratios"]["Stream only / SST"]) == {"tick", "tail"}
