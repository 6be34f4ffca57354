"""What every rank of a Job has at hand, besides `comm` and `rank`."""

import ctypes
import os  # noqa: F401

import h5py
import model
import numpy as np  # noqa: F401
import volstream
from mpi4py import MPI

C = ctypes.CDLL(next(line.split()[-1] for line in open("/proc/self/maps") if "libvol_stream.so" in line))  # noqa: SIM115


def create(mode="w", **settings):
    return volstream.create("run.h5", mode, comm=MPI.COMM_WORLD, **settings)


def write(out, steps):
    for _ in range(steps):
        with out.step():
            model.write_step(out.h5, MPI.COMM_WORLD, out.steps)


def open_mpio(name, mode):
    return h5py.File(name, mode, driver="mpio", comm=MPI.COMM_WORLD)


def call(function, file, *arguments):
    """A call of the C API."""
    return getattr(C, function)(ctypes.c_int64(file.id.id), *map(ctypes.c_uint64, arguments))


def error_of(action):
    try:
        action()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def in_step(out, action):
    """The error, if any, of a step that consists of `action`."""

    def whole():
        with out.step():
            action()

    return error_of(whole)
