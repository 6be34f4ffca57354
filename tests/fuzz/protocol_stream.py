"""Writes the small stream that the protocol's fuzzer serves. It has every form of piece and class of type."""

import zlib

import h5py
import numpy as np
import volstream

RECORD = np.dtype(
    [
        ("number", ">f2"),
        ("kind", h5py.enum_dtype({"a": 1, "b": 2}, "i2")),
        ("corner", "u1", (2, 2)),
        ("name", "S3"),
        ("blob", "V2"),
    ]
)

with volstream.create("run.h5") as out:
    for step in range(2):
        with out.step(logical=step):
            out.append("/rows", np.arange(6, dtype="i2") + step)
            out.write("/frame", np.full((16, 16), step, "u2"))
            out.write("/hits", np.arange(12, dtype="f4") % 5)
            out.write("/text", ["é", "xyz"])
            out.write("/records", np.ones(2, RECORD))
            out.h5.attrs["lengths"] = np.array([np.arange(2), np.arange(3)], h5py.vlen_dtype("i8"))
            packed = out.h5.require_dataset("packed", (3, 4), "u1", chunks=(2, 4), compression="gzip")
            packed.id.write_direct_chunk((2 * step, 0), zlib.compress(bytes(range(8))))
