"""The PyTorch and detector examples, run as their users would."""

import re
import sys

import h5py
import numpy as np


def test_a_model_learns_from_the_simulation_as_it_runs(spawn, root):
    simulation = spawn(["heat_simulation", "run.h5", 101])
    training = spawn([sys.executable, root / "examples/train_live.py", "run.h5"])
    output = training.communicate()[0]
    assert (training.returncode, simulation.wait()) == (0, 0)
    assert "trained on 100 pairs" in output
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < min(losses[0], 0.9)


def test_the_viewer_and_the_hit_finder_agree_with_the_archive(spawn, root):
    run = spawn([root / "examples/detector/run.sh", 40])
    output = run.communicate()[0]
    assert run.returncode == 0
    with h5py.File("detector.h5") as archive, h5py.File("hits.h5") as hits:
        frames = archive["entry/frames"][:]
        peaks = (frames > 100).sum(axis=(1, 2))
        assert len(frames) == 40
        assert hits["frame"][:].tolist() == np.flatnonzero(peaks >= 10).tolist()
        assert hits["peaks"][:].tolist() == peaks[peaks >= 10].tolist()
    assert f"frame 39 has {frames[39, 120:136, 96:160].sum()} counts" in output
    assert sum(map(int, re.search(r"showed (\d+) frames and skipped (\d+)", output).groups())) == 40
