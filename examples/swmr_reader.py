"""A stock SWMR reader of what swmr_writer.py writes: swmr_reader.py FILE."""

import sys

import h5py

with h5py.File(sys.argv[1], "r", libver="latest", swmr=True) as f:
    print(f"{f['count'][()]} records: x = {f['x'][:]}, y = {f['y'][:]}")
