"""One rank of a Job: it runs what the test sends, and answers through rank 0."""

import ast
import os
import sys
import time
import traceback
from pathlib import Path

from mpi4py import MPI


def serve():
    comm = MPI.COMM_WORLD
    names = {"comm": comm, "rank": comm.rank}
    exec(Path(__file__).with_name("rank_support.py").read_text(), names)

    def meet():
        request = comm.Ibarrier()
        while not request.Test():
            time.sleep(0.003)

    answer, failure = os.getpid(), ""
    while True:
        meet()
        results = comm.gather((answer, failure))
        if comm.rank == 0:
            print(repr(results), flush=True)
        line = sys.stdin.readline() if comm.rank == 0 else None
        meet()
        if not (line := comm.bcast(line)):
            return
        folder, code = ast.literal_eval(line)
        os.chdir(folder)
        try:
            exec(code, names)
            answer, failure = names.pop("answer", None), ""
        except Exception:
            answer, failure = None, f"rank {comm.rank}: {traceback.format_exc()}"


if __name__ == "__main__":
    serve()
