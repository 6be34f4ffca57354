"""Two hosts on one machine: network namespaces joined by a cable that a test can pull or make lossy.

As a program, `make` becomes a host and `enter` runs a command on one.
"""

import ctypes
import fcntl
import os
import random
import select
import socket
import struct
import sys
import threading

NAMESPACES = {"user": os.CLONE_NEWUSER, "net": os.CLONE_NEWNET, "mnt": os.CLONE_NEWNS, "uts": os.CLONE_NEWUTS}
TUNSETIFF, SIOCSIFFLAGS, SIOCSIFADDR, SIOCSIFNETMASK = 0x400454CA, 0x8914, 0x8916, 0x891C
IFF_UP, IFF_TUN, IFF_NO_PI = 1, 1, 0x1000


class Host:
    """With a `private` folder, the host has an empty disk of its own there."""

    def __init__(self, spawn, address, private=""):
        self.address = address
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [sys.executable, "-S", __file__, "make", address, private, theirs.fileno()]
            process = spawn(command, pass_fds=[theirs.fileno()])
            theirs.close()
            (self.card,) = socket.recv_fds(ours, 1, 1)[1]
        self.prefix = [sys.executable, "-S", __file__, "enter", process.pid, private or os.getcwd()]


class Cable:
    def __init__(self, first, second):
        self.loss = 0.0
        self.dropped = 0
        self.carried = bytearray()
        self._other = {first.card: second.card, second.card: first.card}
        self._stop = os.eventfd(0)
        self._thread = threading.Thread(target=self._carry)
        self._thread.start()

    def close(self):
        os.eventfd_write(self._stop, 1)
        self._thread.join()
        for descriptor in [self._stop, *self._other]:
            os.close(descriptor)

    def _carry(self):
        chance = random.Random(0)
        while self._stop not in (ready := select.select([self._stop, *self._other], [], [])[0]):
            for card in ready:
                packet = os.read(card, 65536)
                if chance.random() < self.loss:
                    self.dropped += 1
                else:
                    self.carried += packet
                    os.write(self._other[card], packet)


def _make(address, private, channel):
    maps = {"setgroups": "deny", "uid_map": f"0 {os.geteuid()} 1", "gid_map": f"0 {os.getegid()} 1"}
    os.unshare(sum(NAMESPACES.values()))
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    socket.sethostname(address)  # a name that the other host can look up
    if private and ctypes.CDLL(None).mount(b"disk", os.fsencode(private), b"tmpfs", 0, None) != 0:
        sys.exit("cannot mount a disk")
    card = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(card, TUNSETIFF, struct.pack("16sH22x", b"cable", IFF_TUN | IFF_NO_PI))
    with socket.socket() as control:
        for request, value in [(SIOCSIFADDR, address), (SIOCSIFNETMASK, "255.255.255.0")]:
            fcntl.ioctl(
                control,
                request,
                struct.pack("16sH2x4s16x", b"cable", socket.AF_INET, socket.inet_aton(value)),
            )
        for name in (b"lo", b"cable"):
            fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", name, IFF_UP))
    socket.send_fds(socket.socket(fileno=int(channel)), [b"."], [card])
    sys.stdin.read()


def _enter(pid, folder, *command):
    for name, kind in NAMESPACES.items():
        os.setns(os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY), kind)
    os.chdir(folder)
    os.execvp(command[0], command)


if __name__ == "__main__":
    {"make": _make, "enter": _enter}[sys.argv[1]](*sys.argv[2:])
