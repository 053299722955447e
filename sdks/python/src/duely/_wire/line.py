"""A connection to a master that carries one call at a time."""

import contextlib
import math
import selectors
import socket
import ssl
import threading
import time
import weakref
from dataclasses import dataclass
from typing import Any

from grpc import StatusCode

from duely._version import __version__
from duely._wire.http2 import Headers, Http2
from duely._wire.status import CallError

# Neither needs a file descriptor of its own, which a fork would share.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_READ_BYTES = 1 << 16
_PING_AFTER = 2.0
# How long one of a host's addresses is tried, while there is another.
_NEXT_ADDRESS_AFTER = 1.0
_GRPC = (
    ("te", "trailers"),
    ("content-type", "application/grpc"),
    ("user-agent", f"duely-python/{__version__}"),
)


@dataclass(frozen=True)
class Route:
    host: str
    port: int
    authority: str
    tls: ssl.SSLContext | None
    tls_name: str


class Line:
    """One thread receives and closes. Any may send or abort, and none of that blocks."""

    def __init__(self, connected: socket.socket, route: Route) -> None:
        connected.setblocking(False)
        self._socket = connected
        self._scheme = (":scheme", "https" if route.tls else "http")
        self._authority = (":authority", route.authority)
        self._http2 = Http2()
        # It also keeps two threads from using one TLS session at once.
        self._mutex = threading.Lock()
        self._room = threading.Condition(self._mutex)
        self._is_flushing = False
        self._events = selectors.EVENT_READ
        self._selector = _Selector()
        self._selector.register(connected, self._events)
        self._close = weakref.finalize(self, connected.close)
        # Threads that outlive the main one may still use it.
        self._close.atexit = False

    @classmethod
    def open(cls, route: Route, timeout: float) -> "Line":
        """Returns when the server has spoken, so that no request is lost to a frozen one."""
        causes: dict[str, None] = {}
        try:
            *others, last = socket.getaddrinfo(route.host, route.port, type=socket.SOCK_STREAM)
            for other in others:
                try:
                    return cls._open(route, other[0], other[4], min(timeout, _NEXT_ADDRESS_AFTER))
                except OSError as error:
                    causes[str(error)] = None
            return cls._open(route, last[0], last[4], timeout)
        except (OSError, ValueError) as error:
            causes[str(error)] = None
            raise CallError(f"failed to connect: {'; '.join(causes)}", is_sent=False) from None

    def call(
        self, method: str, metadata: Headers, request: bytes, timeout: float, silence: float
    ) -> bytes:
        """Gives the answer. It fails if a ping gets none for `silence` seconds."""
        self.begin(method, metadata)
        self.send(request, is_last=True)
        http2, now = self._http2, time.monotonic()
        end, ping_at, give_up_at = now + timeout, now + _PING_AFTER, math.inf
        while not http2.has_ended:
            has_heard = self._wait(min(end, ping_at, give_up_at) - now)
            now = time.monotonic()
            if has_heard:
                ping_at, give_up_at = now + _PING_AFTER, math.inf
            if now >= end:
                http2.fail(CallError("the deadline has passed", StatusCode.DEADLINE_EXCEEDED))
            elif now >= give_up_at:
                http2.fail(CallError(f"a ping got no answer for {silence:g} s"))
            elif now >= ping_at:
                ping_at, give_up_at = math.inf, now + silence
                http2.ping()
        if http2.error is not None:
            raise http2.error
        if len(http2.messages) != 1:
            raise CallError(f"the answer has {len(http2.messages)} messages", StatusCode.INTERNAL)
        return http2.messages.pop()

    def begin(self, method: str, metadata: Headers) -> None:
        """The headers go out with the first message."""
        place = (":method", "POST"), self._scheme, (":path", method), self._authority
        with self._mutex:
            self._http2.begin((*place, *_GRPC, *metadata))

    def send(self, message: bytes, *, is_last: bool = False) -> bool:
        """Whether all of it has left. If not, `flush` sees to the rest."""
        with self._mutex:
            if not self._http2.has_ended:
                self._http2.send(message, is_last=is_last)
                self._write()
            return not self._has_backlog

    def flush(self) -> None:
        """Waits until all has left or the call has ended, while another thread receives."""
        while True:
            with self._room:
                self._is_flushing = True
                self._room.wait_for(lambda: self._http2.output or not self._has_backlog)
                self._is_flushing = False
                self._write()
                if not self._has_backlog:
                    return
                selector = _Selector()
                selector.register(self._socket, selectors.EVENT_WRITE)
            # The limit is for a socket that is closed meanwhile.
            with selector, contextlib.suppress(OSError):
                selector.select(_PING_AFTER)

    def receive(self) -> list[bytes]:
        """The next messages, or none once the call has succeeded. Raises if it has failed."""
        http2 = self._http2
        while not http2.messages and not http2.has_ended:
            self._wait(None)
        if not http2.messages and http2.error is not None:
            raise http2.error
        messages, http2.messages = http2.messages, []
        return messages

    @property
    def is_free(self) -> bool:
        """Whether its last call has ended in good order."""
        return self._http2.is_reusable

    def is_reusable(self) -> bool:
        """Whether it can carry another call, after all that the server has said meanwhile."""
        while self._http2.is_reusable and self._read():
            pass
        return self._http2.is_reusable

    def abort(self) -> None:
        """Ends the call, and wakes the threads that wait on the line."""
        with self._mutex, contextlib.suppress(OSError):
            self._cancel()
            # That of TLS would leave a socket that sends in the clear.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        with self._mutex:
            self._cancel()
            self._close()

    def _cancel(self) -> None:
        self._http2.fail(CallError("the call was cancelled", StatusCode.CANCELLED))
        self._room.notify_all()

    @classmethod
    def _open(cls, route: Route, family: int, address: Any, timeout: float) -> "Line":
        end = time.monotonic() + timeout
        with contextlib.ExitStack() as on_failure:
            connected = on_failure.enter_context(socket.socket(family, socket.SOCK_STREAM))
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connected.settimeout(timeout)
            connected.connect(address)
            if route.tls is not None:
                secured = route.tls.wrap_socket(connected, server_hostname=route.tls_name)
                connected = on_failure.enter_context(secured)
            line = cls(connected, route)
            line._write()
            while not line._http2.is_greeted:
                has_heard = line._wait(end - time.monotonic())
                if line._http2.error is not None:
                    raise ConnectionError(line._http2.error.details)
                if not has_heard and time.monotonic() >= end:
                    raise TimeoutError(f"nothing came for {timeout:.2g} s")
            on_failure.pop_all()
        return line

    @property
    def _has_backlog(self) -> bool:
        http2 = self._http2
        return not http2.has_ended and (bool(http2.output) or http2.is_held_back)

    def _wait(self, timeout: float | None) -> bool:
        """Reads and writes what it can within the time. Returns whether something came."""
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._http2.output else 0)
        if events != self._events:
            self._events = events
            self._selector.modify(self._socket, events)
        self._selector.select(timeout)
        return self._read()

    def _read(self) -> bool:
        with self._mutex:
            data = b""
            try:
                if data := self._socket.recv(_READ_BYTES):
                    self._http2.feed(data)
                else:
                    self._http2.fail(CallError("the server closed the connection"))
            except _NOT_NOW:
                pass
            except OSError as error:
                self._http2.fail(CallError(f"the connection broke: {error}"))
            self._write()
            if self._is_flushing:
                self._room.notify_all()
            return bool(data)

    def _write(self) -> None:
        output = self._http2.output
        try:
            while output:
                del output[: self._socket.send(output)]
        except _NOT_NOW:
            pass
        except OSError:
            # A read finds the connection broken, but first what the server said before that.
            output.clear()
