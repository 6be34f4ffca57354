"""Closing a writer closes its file, whatever the process did before."""

import h5py
import pytest
import volstream


def test_a_writer_that_took_a_snapshot_and_aborted_a_step_lets_go_of_its_file():
    with volstream.create("run.h5") as writer:
        with writer.step():
            writer.h5["x"] = [1]
        volstream.snapshot("run.h5").close()
        with pytest.raises(KeyError), writer.step():
            writer.h5["y"] = [2]
            raise KeyError
    with h5py.File("run.h5") as f:
        assert list(f) == ["x"]
