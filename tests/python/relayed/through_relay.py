"""Sends every reader of a path through the relay that TEST_RELAY names, which serves TEST_RELAY_FOLDER."""

import os

from volstream import _core


def address(path):
    name = os.path.relpath(os.path.abspath(path), os.fsencode(os.environ["TEST_RELAY_FOLDER"]))
    return os.fsencode(os.environ["TEST_RELAY"]) + name


class Reader(_core.Reader):
    def attach(self, path, *arguments):
        return super().attach(address(path), *arguments)


def open_step(path, *arguments, local=_core.open_step):
    return local(address(path), *arguments)


def logical_steps(path, local=_core.logical_steps):
    return local(address(path))


def install(replace=setattr):
    for stand_in in (Reader, open_step, logical_steps):
        replace(_core, stand_in.__name__, stand_in)
