"""Subscribers come and are killed, and leave nothing behind in the writer."""

import volstream
from side_by_side import RUN, program

# Writes a step for each line of input, and then says what it holds. The journal's descriptors are left
# out, since they come and go with checkpoints.
WRITER = """
    def descriptors():
        for name in os.listdir("/proc/self/fd"):
            try:
                yield os.readlink(f"/proc/self/fd/{name}")
            except FileNotFoundError:
                pass
    with h5py.File("run.h5", "w") as f:
        x = f.create_dataset("x", (512,), "i8")
        for step, _ in enumerate(sys.stdin):
            x[:] = step
            f.flush()
            status = dict(line.split(":", 1) for line in open("/proc/self/status"))
            print(
                sum(".steps" not in target and target != os.getcwd() for target in descriptors()),
                int(status["Threads"]),
                open("/proc/self/maps").read().count("memfd:"),
                sum(int(status[kind].split()[0]) for kind in ("RssAnon", "RssShmem")),
            )
"""

# For each line of input, forks that many subscribers, and kills them once each is holding a step.
CROWD = """
    import os, signal, sys, volstream
    ready, tell = os.pipe()
    for line in sys.stdin:
        children = []
        for _ in range(int(line)):
            if (child := os.fork()) == 0:
                try:
                    signal.alarm(120)
                    stream = volstream.follow("run.h5", "/x", backpressure=True)
                    os.write(tell, b"j")
                    held = stream.next_step(None)["/x"]
                    os.write(tell, b"s")
                    signal.pause()
                finally:
                    os.write(tell, b"!")
                    os._exit(1)
            children.append(child)
        print(b"".join(os.read(ready, 1) for _ in children).decode())
        outcome = b"".join(os.read(ready, 1) for _ in children).decode()
        for child in children:
            os.kill(child, signal.SIGKILL)
        for child in children:
            os.waitpid(child, 0)
        print(outcome)
"""


def test_the_writer_is_flat_after_a_thousand_subscribers_have_joined_and_been_killed(python):
    writer, crowd = python(program(WRITER), prefix=RUN), python(CROWD)

    def write_step():
        print(file=writer.stdin)
        return [int(word) for word in writer.stdout.readline().split()]

    def join_and_kill(count):
        print(count, file=crowd.stdin)
        assert crowd.stdout.readline() == "j" * count + "\n"
        crowded = write_step()
        assert crowd.stdout.readline() == "s" * count + "\n"
        return crowded

    def settled():
        # By the time that the writer has answered a newcomer, it has seen every earlier death.
        with volstream.follow("run.h5", "/x"):
            return write_step()

    write_step()
    *counts_before, _ = settled()
    assert join_and_kill(20)[0] >= counts_before[0] + 19
    *_, kib_before = settled()
    for _ in range(49):
        join_and_kill(20)
    *counts, kib = settled()
    assert counts == counts_before
    assert kib - kib_before < 1000  # under 1 KiB for each, when one seat is a page
    assert writer.communicate("")[0] == "" and writer.returncode == 0
