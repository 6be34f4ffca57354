"""An MPI job that runs what a test sends it."""

import ast
import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from launch import MPICH_SETTINGS, MPIEXEC

# MPICH yields as it waits, since there are more ranks than cores.
SETTINGS = MPICH_SETTINGS | {
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class Job:
    """`groups` has a number of ranks, or that and a command to run them under."""

    def __init__(self, *groups, options=(), env=None):
        command = [*MPIEXEC, *options]
        for group in groups:
            ranks, prefix = (group, ()) if isinstance(group, int) else group
            command += ["-n", ranks, *prefix, sys.executable, Path(__file__).with_name("rank.py"), ":"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self.process = subprocess.Popen(
            map(str, command[:-1]), env=os.environ | SETTINGS | (env or {}), **pipes
        )
        self.pids = []

    def send(self, code):
        """Every rank runs `code`, in the test's folder. It may set `answer`."""
        if not self.pids:
            self.pids = self.answers()
        print(repr((os.getcwd(), textwrap.dedent(code))), file=self.process.stdin)

    def answers(self):
        results = ast.literal_eval(self.process.stdout.readline())
        for _, failure in results:
            assert not failure, failure
        return [answer for answer, _ in results]

    def __call__(self, code):
        self.send(code)
        return self.answers()

    @contextlib.contextmanager
    def unsupervised(self):
        """Stops mpiexec's proxy, which would end every rank as soon as one died."""
        proxy = int(Path(f"/proc/{self.pids[0]}/stat").read_text().rpartition(")")[2].split()[1])
        os.kill(proxy, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(proxy, signal.SIGCONT)

    def close(self):
        """mpiexec's proxy kills the ranks when it loses mpiexec."""
        self.process.kill()
        self.process.wait()
