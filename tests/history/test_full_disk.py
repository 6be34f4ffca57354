"""A full disk, as the limit on file size makes one in a child process."""

import json

import pytest
from history_support import FILE, after, at_step, h5stream, stock, write_closed

WRITER = """
    import json, resource, signal, sys
    sys.path.insert(0, sys.argv[1])
    import volstream
    from history_support import FILE, add_steps, change

    def limit(size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    writer = volstream.create(FILE, "a")
    add_steps(writer, 1)
    limit(int(sys.argv[2]))
    try:
        add_steps(writer, 20)
    except Exception as error:
        print(json.dumps([writer.steps, str(error)]))
    if sys.argv[3] == "go on":
        limit(resource.RLIM_INFINITY)
        add_steps(writer, 2)
    if sys.argv[3] != "exit":
        try:
            writer.close()
        except OSError as error:
            print(error)
"""


@pytest.mark.parametrize("then", ["go on", "close", "exit"])
@pytest.mark.parametrize("limit", [0, 60_000, 130_000, 200_000, 420_000])
def test_a_full_disk_is_named_and_loses_only_the_open_step(python, root, limit, then):
    write_closed(1)
    writer = python(WRITER, root / "tests/history", limit, then)
    steps, message = json.loads(writer.stdout.readline())
    assert "File too large" in message
    at_close = writer.stdout.read()
    assert writer.wait() == 0
    assert not at_close or (then == "close" and "File too large" in at_close)
    if then == "go on":
        steps += 2
    if then != "exit" and not at_close:
        assert stock() == after(steps)
    assert at_step() == after(steps)

    write_closed(1, mode="a")
    assert stock() == after(steps + 1)
    assert [at_step(n) for n in range(steps)] == [after(n + 1) for n in range(steps)]
    h5stream("verify", FILE)


@pytest.mark.parametrize(
    "words", ["export run.h5 out.h5", "export run.h5 out.h5 --all", "revert run.h5 --step 0"]
)
def test_h5stream_names_a_full_disk_and_leaves_nothing_half_done(spawn, tmp_path, words):
    write_closed(5)
    command = spawn(["bash", "-c", f"trap '' XFSZ; ulimit -f 40; exec h5stream {words} 2>&1"])
    assert "File too large" in command.stdout.read()
    assert command.wait() == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == [FILE, FILE + ".steps"]
    assert at_step() == stock() == after(5)
