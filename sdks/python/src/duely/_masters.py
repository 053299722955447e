"""Sending a request to the masters: which one to ask, and when to try again."""

import asyncio
import contextlib
import os
import threading
import time
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import Message

from duely._endpoint import Endpoint
from duely._errors import DuelyError, RefusedError, UncertainError, UnreachableError

# Long enough for a master that was started a moment ago, and short enough for a wrong address.
_FIRST_CONTACT = 2.0
# The longest that one try may take, against a master that answers pings and nothing else.
_ANSWER = 180.0
# How gRPC begins the details of a call that it could not send. Any other counts as sent.
_NOT_SENT = ("failed to connect to all addresses", "DNS resolution failed", "errors resolving")
_ANSWER_LOST = (
    grpc.StatusCode.UNKNOWN,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
)


@dataclass(frozen=True)
class Request:
    method: str
    message: Message
    answer: type[Message]
    repeatable: bool = True
    deadline: float | None = None
    """When the caller stops waiting, on the monotonic clock."""


class Masters:
    """Keeps to one master until it fails, and then takes the next."""

    def __init__(self, endpoint: Endpoint, patience: float) -> None:
        self.endpoint = endpoint
        self.patience = patience
        self.ever_answered = False
        self.chosen = 0
        self._forget_connections()

    def send(self, request: Request) -> Any:
        tries = _Tries(self, request)
        while True:
            try:
                answer = tries.method()(request.message, tries.timeout(), self.endpoint.metadata)
            except grpc.RpcError as error:
                pause = tries.pause_after(error)
            else:
                self.ever_answered = True
                return answer
            time.sleep(pause)

    async def send_async(self, request: Request) -> Any:
        tries = _Tries(self, request)
        while True:
            call = tries.method().future(request.message, tries.timeout(), self.endpoint.metadata)
            await _until_done(call)
            try:
                answer = call.result()
            except grpc.RpcError as error:
                pause = tries.pause_after(error)
            else:
                self.ever_answered = True
                return answer
            await asyncio.sleep(pause)

    def channel(self, index: int) -> grpc.Channel:
        if self._pid != os.getpid():
            self._forget_connections()
        with self._mutex:
            if index not in self._channels:
                addresses = self.endpoint.addresses
                # With no other master to turn to, a silent one is given longer.
                silence = 4 if len(addresses) > 1 else 20
                self._channels[index] = self.endpoint.connect(addresses[index], silence=silence)
            return self._channels[index]

    def close(self) -> None:
        channels = self._channels if self._pid == os.getpid() else {}
        self._forget_connections()
        for channel in channels.values():
            channel.close()

    def _forget_connections(self) -> None:
        self._pid = os.getpid()
        self._mutex = threading.Lock()
        self._channels: dict[int, grpc.Channel] = {}


class _Tries:
    """The tries of one request."""

    def __init__(self, masters: Masters, request: Request) -> None:
        self._masters = masters
        self._request = request
        self._index = 0
        self._failures = 0
        self._failing_since = 0.0

    def method(self) -> "grpc.UnaryUnaryMultiCallable[Message, Message]":
        self._index = self._masters.chosen
        return self._masters.channel(self._index).unary_unary(
            f"/duely.v1.Scheduler/{self._request.method}",
            type(self._request.message).SerializeToString,
            self._request.answer.FromString,
        )

    def timeout(self) -> float:
        deadline = self._request.deadline
        return _ANSWER if deadline is None else min(_ANSWER, deadline - time.monotonic())

    def pause_after(self, failure: grpc.RpcError) -> float:
        """How long to wait before the next try. It raises if there is to be none."""
        masters, now = self._masters, time.monotonic()
        error = self._judge(failure)
        if self.timeout() <= 0:
            raise TimeoutError(f"no answer in time: {error}") from None
        count = len(masters.endpoint.addresses)
        masters.chosen = (self._index + 1) % count
        if not self._failures:
            self._failing_since = now
        self._failures += 1
        if self._failures < count:
            return 0
        patience = masters.patience
        if not masters.ever_answered:
            patience = min(patience, _FIRST_CONTACT)
        if now - self._failing_since >= patience:
            raise error from None
        return min(0.02 * self._failures, 0.25)

    def _judge(self, failure: grpc.RpcError) -> DuelyError:
        """Raises what ends the request. Returns the error to raise should patience run out."""
        code, details = failure.code(), failure.details() or ""
        unreachable = UnreachableError(f"no master answers at {self._masters.endpoint}: {details}")
        if code == grpc.StatusCode.UNAVAILABLE and details.startswith(_NOT_SENT):
            return unreachable
        # gRPC makes up a status, with no headers, for a broken connection, and another for a
        # proxy's error page.
        answered = bool(failure.trailing_metadata()) and "http2 header with status" not in details
        self._masters.ever_answered |= answered
        broken = not answered and code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.INTERNAL)
        if broken or code in _ANSWER_LOST:
            what = f"the {self._request.method} request may or may not have taken effect"
            uncertain = UncertainError(f"{what}: {details}")
            if not self._request.repeatable:
                self._masters.chosen = (self._index + 1) % len(self._masters.endpoint.addresses)
                raise uncertain from None
            return unreachable if broken else uncertain
        refused = RefusedError(details, code.name.lower())
        if code != grpc.StatusCode.UNAVAILABLE:
            raise refused from None
        return refused


async def _until_done(call: "grpc.Future[Message]") -> None:
    """A channel of `grpc.aio` would tie the client to one event loop."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(done.set)

    call.add_done_callback(wake)
    try:
        await done.wait()
    finally:
        call.cancel()
