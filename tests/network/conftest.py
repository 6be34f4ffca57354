"""Relays on loopback, and a forwarder in front of one that a test can watch and break."""

import contextlib
import os
import socket
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest


class Relay:
    def __init__(self, process):
        self.process = process
        self.address = process.stdout.readline().split()[-1]
        self.port = urlsplit(self.address).port

    def __truediv__(self, name):
        return self.address + name

    def sessions(self):
        pid = self.process.pid
        return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]

    def stop(self):
        """Returns all that it has printed since its address."""
        self.process.terminate()
        return self.process.communicate()[0]


@pytest.fixture
def serve(spawn):
    """Starts a relay. Unless it is to have the default, it is told to let a forwarder see the data."""

    def start(*options, folder=".", listen="127.0.0.1:0", env=os.environ, encrypts_by_default=False):
        env = env if encrypts_by_default else env | {"VOL_STREAM_ENCRYPT": "off"}
        command = ["h5stream", "serve", folder, "--listen", listen, *options]
        return Relay(spawn(command, stderr=subprocess.STDOUT, env=env))

    return start


@pytest.fixture
def relay(serve):
    return serve()


class Forwarder:
    """One forwarded port, as an SSH tunnel is."""

    def __init__(self, port):
        self.target = port
        self.up, self.down = bytearray(), bytearray()
        self.spoil = None  # a function of the bytes on their way to the client
        self._ends = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def address(self, name, scheme="tcp"):
        return f"{scheme}://127.0.0.1:{self.port}/{name}"

    @property
    def connections(self):
        """Since the last cut."""
        return len(self._ends) // 2

    def cut(self):
        ends, self._ends = self._ends, []
        self._shut(*ends)

    def close(self):
        self._shut(self._listener)
        self.cut()

    @staticmethod
    def _shut(*ends):
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._join, args=[client], daemon=True).start()

    def _join(self, client):
        with (
            client,
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.target)) as relay,
        ):
            for end in (client, relay):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._ends += [client, relay]
            upward = threading.Thread(target=self._pump, args=[client, relay, self.up], daemon=True)
            upward.start()
            self._pump(relay, client, self.down)
            upward.join()

    def _pump(self, source, sink, record):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                record += data
                sink.sendall(self.spoil(data) if self.spoil and record is self.down else data)
        self._shut(source, sink)


@pytest.fixture
def forward():
    made = []

    def start(port):
        made.append(Forwarder(port))
        return made[-1]

    yield start
    for forwarder in made:
        forwarder.close()


@pytest.fixture
def wire(relay, forward):
    return forward(relay.port)


@pytest.fixture(params=["file", "none"])
def store(request):
    return request.param
