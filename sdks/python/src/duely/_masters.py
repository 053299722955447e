"""Sending a request to the masters: which one to ask, and when to try again."""

import asyncio
import os
import threading
import time
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from duely._endpoint import Endpoint
from duely._errors import DuelyError, RefusedError, UncertainError, UnreachableError
from duely._loops import call_soon
from duely._wire.pool import Pool
from duely._wire.status import CallError, from_grpcio

# Long enough for a master that was started a moment ago, and short enough for a wrong address.
_FIRST_CONTACT = 2.0
# The longest that one try may take, against a master that answers pings and nothing else.
_ANSWER = 180.0
_CONNECT = 4.0
_BROKEN = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.INTERNAL)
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

    @property
    def path(self) -> str:
        return f"/duely.v1.Scheduler/{self.method}"


class Masters:
    """Keeps to one master until it fails, and then takes the next."""

    def __init__(self, endpoint: Endpoint, patience: float) -> None:
        self.endpoint = endpoint
        self.patience = patience
        self.ever_answered = False
        self.chosen = 0
        # With no other master to turn to, a silent one is given longer.
        self._silence = 4 if len(endpoint.addresses) > 1 else 20
        self._forget_connections()

    def send(self, request: Request) -> Any:
        tries = _Tries(self, request)
        while True:
            try:
                answer = self._call(tries.choose(), request, tries.timeout())
            except CallError as error:
                pause = tries.pause_after(error)
            else:
                self.ever_answered = True
                return answer
            time.sleep(pause)

    async def send_async(self, request: Request) -> Any:
        tries = _Tries(self, request)
        while True:
            method = self._method(tries.choose(), request)
            call = method.future(request.message, tries.timeout(), self.endpoint.metadata)
            await _until_done(call)
            try:
                answer = call.result()
            except grpc.RpcError as error:
                pause = tries.pause_after(from_grpcio(error))
            else:
                self.ever_answered = True
                return answer
            await asyncio.sleep(pause)

    def close(self) -> None:
        self._notice_fork()
        channels, pools = self._channels, self._pools
        self._forget_connections()
        for channel in channels.values():
            channel.close()
        for pool in pools:
            pool.close()

    def _call(self, index: int, request: Request, timeout: float) -> Message:
        self._notice_fork()
        pool, metadata = self._pools[index], self.endpoint.metadata
        if not pool.reserve():
            # A crowd of threads shares one channel, so that it needs no more sockets.
            try:
                return self._method(index, request)(request.message, timeout, metadata)
            except grpc.RpcError as error:
                raise from_grpcio(error) from None
        line = None
        try:
            address, data = self.endpoint.addresses[index], request.message.SerializeToString()
            line = pool.take() or self.endpoint.open_line(address, min(timeout, _CONNECT))
            answer = line.call(request.path, metadata, data, timeout, self._silence)
            return request.answer.FromString(answer)
        except DecodeError as error:
            raise CallError(f"cannot read the answer: {error}", grpc.StatusCode.INTERNAL) from None
        finally:
            pool.release(line)

    def _method(
        self, index: int, request: Request
    ) -> "grpc.UnaryUnaryMultiCallable[Message, Message]":
        self._notice_fork()
        with self._mutex:
            if index not in self._channels:
                address = self.endpoint.addresses[index]
                self._channels[index] = self.endpoint.connect(address, silence=self._silence)
            channel = self._channels[index]
        write, read = type(request.message).SerializeToString, request.answer.FromString
        return channel.unary_unary(request.path, write, read)

    def _notice_fork(self) -> None:
        if self._pid != os.getpid():
            self._forget_connections()

    def _forget_connections(self) -> None:
        self._mutex = threading.Lock()
        self._channels: dict[int, grpc.Channel] = {}
        self._pools = [Pool() for _ in self.endpoint.addresses]
        self._pid = os.getpid()


class _Tries:
    """The tries of one request."""

    def __init__(self, masters: Masters, request: Request) -> None:
        self._masters = masters
        self._request = request
        self._index = 0
        self._failures = 0
        self._failing_since = 0.0

    def choose(self) -> int:
        self._index = self._masters.chosen
        return self._index

    def timeout(self) -> float:
        deadline = self._request.deadline
        return _ANSWER if deadline is None else min(_ANSWER, deadline - time.monotonic())

    def pause_after(self, failure: CallError) -> float:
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

    def _judge(self, failure: CallError) -> DuelyError:
        """Raises what ends the request. Returns the error to raise should patience run out."""
        code, details = failure.code, failure.details
        unreachable = UnreachableError(f"no master answers at {self._masters.endpoint}: {details}")
        if not failure.is_sent:
            return unreachable
        self._masters.ever_answered |= failure.is_answer
        broken = not failure.is_answer and code in _BROKEN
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
    call.add_done_callback(lambda _: call_soon(loop, done.set))
    try:
        await done.wait()
    finally:
        call.cancel()
