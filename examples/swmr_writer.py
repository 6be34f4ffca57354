"""A stock SWMR writer that knows nothing of vol-stream: swmr_writer.py FILE.

It flushes /x, then /y, then /count, so a stock reader can see a record that has only its x.
"""

import sys

import h5py

with h5py.File(sys.argv[1], "w", libver="latest") as f:
    columns = [f.create_dataset(name, (0,), "f8", maxshape=(None,), chunks=(64,)) for name in ("x", "y")]
    count = f.create_dataset("count", (), "i8")
    f.swmr_mode = True
    for n in range(5):
        for column in columns:
            column.resize((n + 1,))
            column[n] = n
            column.flush()
        count[()] = n + 1
        count.flush()
