"""The `h5stream` command of a wheel, which has the program inside the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and a program that it starts would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    arguments = sys.argv[1:]
    if arguments[:1] == ["doctor"]:  # the Python that matters is this one, which need not be on PATH
        arguments[1:1] = ["--python", sys.executable]
    os.execv(Path(__file__).parent / "bin" / "h5stream", ["h5stream", *arguments])
