"""`h5stream run` stands in for its program: arguments, signals, job control, the terminal and the status."""

import fcntl
import os
import pty
import re
import signal
import subprocess
import sys
import termios
from pathlib import Path

import h5py
import pytest

RUN = ["h5stream", "run", "--"]

# Prints each signal that it gets. Real-time signals queue, so one that came twice is printed twice.
ECHO_SIGNALS = """
    import os, signal, sys
    wanted = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    if sys.argv[1:] == ["apart"]:
        os.setpgid(0, 0)
    print(os.getpid())
    while True:
        print(signal.sigwaitinfo(wanted).si_signo)
"""


def echo_signals(python, *arguments, **options):
    process = python(ECHO_SIGNALS, *arguments, prefix=RUN, **options)
    process.stdout.readline()
    # Once a signal has come through, `run` has finished starting.
    process.send_signal(signal.SIGRTMAX)
    assert int(process.stdout.readline()) == signal.SIGRTMAX
    return process


def signals_so_far(process):
    """The highest signal is delivered last, so it marks the end."""
    process.send_signal(signal.SIGRTMAX)
    return list(iter(lambda: int(process.stdout.readline()), signal.SIGRTMAX))


def test_the_connector_really_is_in_use(python):
    code = """
        import ctypes, h5py
        name = ctypes.create_string_buffer(64)
        with h5py.File("run.h5", "w") as f:
            ctypes.CDLL(h5py.defs.__file__).H5VLget_connector_name(ctypes.c_int64(f.id.id), name, 64)
        print(name.value.decode())
    """
    assert python(code, prefix=RUN, stderr=subprocess.PIPE).communicate() == ("vol-stream\n", "")


def test_the_files_of_a_program_that_dies_are_recovered(python):
    code = """
        import os, h5py
        f = h5py.File("run.h5", "w", libver="latest")
        f["kept"] = [1]
        f.flush()
        f["lost"] = [2]
        os.kill(os.getpid(), 9)
    """
    process = python(code, prefix=RUN, stderr=subprocess.PIPE)
    assert "kept 1 step" in process.communicate()[1]
    assert process.returncode == -signal.SIGKILL
    with h5py.File("run.h5") as f:
        assert list(f) == ["kept"]
    assert sorted(os.listdir()) == ["run.h5", "run.h5.steps"]


def test_arguments_and_input_arrive_as_they_are(python):
    arguments = ["--help", "--", "a b", "$(x)", "", "[1,2]", "list", "--step-on"]
    process = python("import sys; print(sys.argv[1:], input())", *arguments, prefix=RUN)
    assert process.communicate("a line\n")[0] == f"{arguments} a line\n"


@pytest.mark.parametrize(
    "script",
    [
        "exit 0",
        "exit 7",
        "exit 255",
        "kill -TERM $$",
        "kill -INT $$",
        "kill -PIPE $$",
        "ulimit -c 0; kill -SEGV $$",
    ],
)
def test_it_ends_as_the_program_did_and_leaves_nothing_behind(script):
    environment = os.environ | {"TMPDIR": os.getcwd()}
    status = subprocess.run([*RUN, "sh", "-c", script], env=environment).returncode
    assert status == subprocess.run(["sh", "-c", script]).returncode
    assert os.listdir() == []


def test_the_program_inherits_signal_settings_and_descriptors_unchanged():
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})

    with open(os.devnull) as extra:
        options = {"preexec_fn": prepare, "pass_fds": [extra.fileno()]}
        for command in ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"], ["ls", "/proc/self/fd"]:
            assert subprocess.check_output([*RUN, *command], **options) == subprocess.check_output(
                command, **options
            )


def test_every_signal_that_can_be_caught_is_passed_on(python):
    process = echo_signals(python)
    for number in sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}):
        process.send_signal(number)
        assert int(process.stdout.readline()) == number


@pytest.mark.parametrize("where", ["together", "apart"])
def test_a_signal_to_the_whole_group_arrives_once(python, where):
    process = echo_signals(python, where, process_group=0)
    for _ in range(20):
        os.killpg(process.pid, signal.SIGRTMIN)
        assert signals_so_far(process) == [signal.SIGRTMIN]
        process.send_signal(signal.SIGRTMIN)
        assert signals_so_far(process) == [signal.SIGRTMIN]


def test_only_one_process_answers_to_the_name_h5stream(python):
    process = echo_signals(python)
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    for name in "comm", "cmdline":
        assert [pid for pid in children if b"h5stream" in Path(f"/proc/{pid}/{name}").read_bytes()] == []


def test_a_signal_to_the_programs_parent_reaches_ours(python):
    code = """
        import signal, subprocess
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
        subprocess.run(["h5stream", "run", "--", "sh", "-c", "kill -USR1 $PPID"], check=True)
        print(signal.SIGUSR1 in signal.sigpending())
    """
    assert python(code).communicate()[0] == "True\n"


def test_killing_it_kills_the_program(python):
    process = echo_signals(python, env=os.environ | {"TMPDIR": os.getcwd()})
    process.kill()
    assert process.stdout.read() == ""


def test_a_program_that_closes_its_output_is_seen_to(spawn):
    process = spawn([*RUN, "sh", "-c", "echo last; exec >&-; read line; exit 3"])
    assert process.stdout.read() == "last\n"
    print(file=process.stdin)
    assert process.wait() == 3


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().split()[2]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_it_stops_and_continues_with_the_program(spawn, send):
    process = spawn([*RUN, "sh", "-c", "echo $$; exec cat"], process_group=0)
    program = int(process.stdout.readline())
    for word in map(str, range(300)):
        send(process.pid, signal.SIGTSTP)
        assert os.waitid(os.P_PID, process.pid, os.WSTOPPED).si_status == signal.SIGTSTP
        assert state_of(program) == "T"
        send(process.pid, signal.SIGCONT)
        print(word, file=process.stdin)
        assert process.stdout.readline() == word + "\n"
        # Until it has run again, any process that was stopped by this signal is stopped by it at once.
        while state_of(process.pid) != "S":
            os.sched_yield()


class Terminal:
    """A command on a terminal of its own."""

    def __init__(self, spawn, command):
        self.fd, theirs = pty.openpty()
        self.process = spawn(
            command,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        self.unread = ""

    def expect(self, pattern, typed=""):
        os.write(self.fd, typed.encode())
        while not (found := re.search(pattern, self.unread)):
            self.unread += os.read(self.fd, 4096).decode()
        self.unread = self.unread[found.end() :]
        return found


def test_the_program_has_the_terminal_under_a_shells_job_control(spawn):
    Path("program.py").write_text("""if True:
        import os, signal
        signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"%d wide" % os.get_terminal_size().columns))
        print("terminal:", all(map(os.isatty, range(3))), os.tcgetpgrp(0) == os.getpgrp())
        while True:
            print(input().upper())
    """)
    command = " ".join([*RUN, sys.executable, "program.py"])
    terminal = Terminal(spawn, ["bash", "--norc", "--noediting", "+o", "history", "-i"])
    assert terminal.expect(r"terminal: (\w+ \w+)\s", f"{command}\n")[1] == "True True"
    terminal.expect("HELLO", "hello\n")
    termios.tcsetwinsize(terminal.fd, (24, 99))
    terminal.expect("99 wide")
    terminal.expect("Stopped", "\x1a")
    terminal.expect("AGAIN", "fg\nagain\n")
    terminal.expect("KeyboardInterrupt", "\x03")
    terminal.expect("never loaded")
    assert terminal.expect(r"status (\d+)\s", "echo status $?\n")[1] == "130"
    os.close(terminal.fd)


def test_ctrl_c_ends_a_scripts_loop(spawn):
    script = f"for n in 1 2; do {' '.join(RUN)} sh -c 'echo started; exec cat'; touch went-on; done"
    terminal = Terminal(spawn, ["bash", "-c", script])
    terminal.expect("started")
    terminal.expect("never loaded", "\x03")
    assert terminal.process.wait(timeout=60) == -signal.SIGINT
    assert not Path("went-on").exists()
    os.close(terminal.fd)


def test_a_hangup_that_only_the_sessions_leader_gets_is_passed_on(spawn):
    code = "import signal; print('started'); signal.pause()"
    terminal = Terminal(spawn, [*RUN, sys.executable, "-c", code])
    terminal.expect("started")
    os.close(terminal.fd)
    assert terminal.process.wait() == -signal.SIGHUP


@pytest.mark.parametrize(
    ("arguments", "environment", "status", "message"),
    [
        (["--step-on", "sometimes", "--", "true"], {}, 2, "the valid rules are flush, extend"),
        (["--", "true"], {"VOL_STREAM_SYNC": "often"}, 2, "the valid values are normal, full, off"),
        (["--", "true"], {"HDF5_PLUGIN_PRELOAD": "::"}, 2, "HDF5_PLUGIN_PRELOAD turns plugins off"),
        (["--", "no-such-program"], {}, 127, "cannot run 'no-such-program'"),
        (["--", os.devnull], {}, 126, "Permission denied"),
        ([], {}, 2, "PROGRAM"),
    ],
)
def test_bad_usage_is_explained(arguments, environment, status, message):
    command = ["h5stream", "run", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert result.returncode == status
    assert message in result.stderr
    assert "never loaded" not in result.stderr
