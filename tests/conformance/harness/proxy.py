"""A TCP proxy that stages faults of the network."""

import contextlib
import socket
import threading
import time
from dataclasses import dataclass
from enum import Enum, auto


class Mode(Enum):
    OPEN = auto()
    CUT = auto()
    SILENT = auto()


@dataclass
class Connection:
    client: socket.socket
    server: socket.socket
    is_dead: bool


class Proxy:
    """Forwards a loopback port to `target` until told otherwise."""

    def __init__(self, target: str) -> None:
        host, _, port = target.rpartition(":")
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._lock = threading.Lock()
        self._mode = Mode.OPEN
        self._connections: list[Connection] = []
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        # When each connection came, on the monotonic clock.
        self.arrivals: list[float] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        """Closes every connection, and each new one, as if the server had died."""
        with self._lock:
            self._mode = Mode.CUT
            for connection in self._connections:
                _close(connection.client)
                _close(connection.server)
            self._connections.clear()

    def silence(self) -> None:
        """Drops the data of every connection for good, and of each new one, but closes none."""
        with self._lock:
            self._mode = Mode.SILENT
            for connection in self._connections:
                connection.is_dead = True

    def restore(self) -> None:
        """Forwards new connections again."""
        with self._lock:
            self._mode = Mode.OPEN

    def close(self) -> None:
        _close(self._listener)
        self.cut()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.arrivals.append(time.monotonic())
                self._forward(client)

    def _forward(self, client: socket.socket) -> None:
        with self._lock:
            if self._mode is Mode.CUT:
                client.close()
                return
            server = socket.create_connection(self._target)
            connection = Connection(client, server, is_dead=self._mode is Mode.SILENT)
            self._connections.append(connection)
        for source, sink in [(client, server), (server, client)]:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_pump, args=(connection, source, sink), daemon=True).start()


def _pump(connection: Connection, source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            if not connection.is_dead:
                sink.sendall(data)
    if not connection.is_dead:
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


def _close(sock: socket.socket) -> None:
    # Only a shutdown wakes the thread that is reading.
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
    sock.close()
