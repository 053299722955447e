"""The worker's stream to a gateway, which it opens again for as long as the worker lives."""

import itertools
import random
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import grpc
from google.protobuf.message import DecodeError

from duely._endpoint import Address
from duely._errors import DeclarationError, RefusedError
from duely._logging import logger
from duely._loops import gathering
from duely._registry import Registry
from duely._version import __version__
from duely._wire.line import Line
from duely._wire.status import CallError
from duely._worker.outbox import piece
from duely._worker.sender import Batch, Sender
from duely._worker.settings import Settings
from duely._worker.shared import SharedLedger, now
from duely.worker.v1 import worker_pb2 as pb

_GREETING = 2.0
_SILENCE = 1.2
_REPEAT_COMPLAINT = 30.0
_GOODBYE = piece(goodbye=pb.Goodbye())
_SECRETS_INTERVAL = 1.0
_REFUSALS = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
)


@dataclass
class _Stream:
    """One call of `Open`."""

    hello: pb.Hello
    opened: float = field(default_factory=time.monotonic)
    heard: bool = False
    welcomed: bool = False
    silence: float = 0.0
    cancel: Callable[[], object] = lambda: None
    said_goodbye: bool = False
    ended: bool = False
    is_invited_back: bool = False
    why: str = ""
    mistakes: list[str] = field(default_factory=list)


class Connection:
    def __init__(
        self,
        shared: SharedLedger,
        settings: Settings,
        registry: Registry,
        handlers: list[str],
        drain: Callable[[], None],
    ) -> None:
        self.address = settings.endpoint.addresses[0]
        self.welcome = pb.Welcome()
        self.problem = "it has not reached a master yet"
        """Why the worker is not healthy; empty while it is."""
        self.welcomed_once = threading.Event()
        self._shared = shared
        self._settings = settings
        self._registry = registry
        self._drain = drain
        self._closing = threading.Event()
        self._stream: _Stream | None = None
        self._complaints: dict[str, float] = {}
        self._watched = self._secrets_checked = time.monotonic()
        self._hello = pb.Hello(
            id=secrets.randbelow((1 << 64) - 1) + 1,
            name=settings.name,
            namespace=settings.endpoint.namespace,
            queue=settings.queue,
            fast_slots=settings.fast_slots,
            handler_slots=settings.handler_slots,
            resizable=True,
            handlers=handlers,
            labels=settings.labels,
            version=f"python {__version__}",
            declaration=registry.declaration() if registry.jobs else None,
        )

    def run(self) -> None:
        """Returns after `say_goodbye`. Raises if the server refuses a worker that is new."""
        endpoint, limit = self._settings.endpoint, 0.05
        addresses = itertools.cycle(endpoint.addresses)
        address = next(addresses)
        for number in itertools.count(1):
            if self._closing.is_set():
                return
            hello = pb.Hello(stream=number, secrets=self._settings.secrets.names())
            hello.MergeFrom(self._hello)
            with self._shared as ledger:
                hello.slots = ledger.slots
            stream = _Stream(hello)
            self._converse(stream, address)
            if not stream.is_invited_back:
                address = next(addresses)
            if stream.heard and time.monotonic() - stream.opened >= 1:
                limit = 0.05
            else:
                limit = min(limit, 0.2) if stream.welcomed else limit
                self._closing.wait(random.uniform(0, limit))
                limit = min(limit * 2, 1.0)

    def watch(self) -> None:
        """Called at each tick. Ends a stream that is silent, or whose `Hello` is out of date."""
        stream, moment = self._stream, time.monotonic()
        # While this process could not run, it could not hear either.
        elapsed, self._watched = min(moment - self._watched, 0.25), moment
        if stream is None or stream.ended:
            return
        stream.silence += elapsed
        patience = _SILENCE if stream.heard else _GREETING
        if stream.silence >= patience:
            self._end(stream, f"nothing came for {patience:g} s")
        elif moment - self._secrets_checked >= _SECRETS_INTERVAL:
            self._secrets_checked = moment
            if self._settings.secrets.names() != list(stream.hello.secrets):
                self._end(stream, "its secrets have changed")

    def say_goodbye(self, *, clean: bool) -> None:
        """Opens no more streams. Unless the worker is `clean`, the server must find it lost."""
        self._closing.set()
        with self._shared as ledger:
            if clean and self._stream is not None and self._stream.heard:
                ledger.outbox.send(_GOODBYE)
                return
        self.close()

    def close(self) -> None:
        self._closing.set()
        if self._stream is not None:
            self._end(self._stream, "the worker has stopped")

    def _converse(self, stream: _Stream, address: Address) -> None:
        code, details = grpc.StatusCode.OK, "the master ended the stream"
        try:
            with closing(self._settings.endpoint.open_line(address, _GREETING)) as line:
                self._listen(stream, line, address)
        except CallError as error:
            code, details = error.code, error.details or error.code.name
        except DecodeError as error:
            details = f"cannot read a message: {error}"
        finally:
            self._end(stream, details)
        stream.is_invited_back = code == grpc.StatusCode.ABORTED
        if code in _REFUSALS and not self.welcomed_once.is_set():
            if stream.mistakes:
                raise DeclarationError("\n".join(stream.mistakes))
            raise RefusedError(f"{address.target} refused the worker: {details}", code.name.lower())
        if code == grpc.StatusCode.UNIMPLEMENTED:
            stream.why = "it takes no direct workers; is it a master of an older release?"
        if not self._closing.is_set():
            self._complain(
                f"no stream to {address.target}: {'; '.join(stream.mistakes) or stream.why}"
            )

    def _listen(self, stream: _Stream, line: Line, address: Address) -> None:
        line.begin("/duely.worker.v1.Gateway/Open", self._settings.endpoint.metadata)
        stream.cancel, self._stream = line.abort, stream
        if self._closing.is_set():
            return
        with closing(Sender(line, partial(self._take, stream))) as sender:
            with self._shared as ledger:
                if stream.ended:
                    return
                ledger.connect(stream.hello, now())
                self._shared.on_news = sender.nudge
            while answers := line.receive():
                for answer in answers:
                    self._receive(stream, pb.ToWorker.FromString(answer), address)

    def _take(self, stream: _Stream) -> Batch | None:
        with self._shared as ledger:
            pieces = [] if stream.ended or stream.said_goodbye else ledger.take(now())
            # Nothing may follow a goodbye.
            if self._closing.is_set() and _GOODBYE in pieces:
                del pieces[pieces.index(_GOODBYE) + 1 :]
                stream.said_goodbye = True
                self._shared.on_news = lambda: None
        return (b"".join(pieces), stream.said_goodbye) if pieces else None

    def _receive(self, stream: _Stream, answer: pb.ToWorker, address: Address) -> None:
        with gathering, self._shared as ledger:
            if stream.ended:
                return
            stream.heard, stream.silence = True, 0.0
            moment = now()
            for message in answer.messages:
                match message.WhichOneof("kind"):
                    case "welcome":
                        stream.welcomed = True
                        ledger.welcome(moment)
                        self._welcomed(message.welcome, address)
                    case "drain":
                        self._drain()
                    case "warning":
                        logger.warning("%s", message.warning)
                    case "declaration_error":
                        stream.mistakes.append(self._registry.explain(message.declaration_error))
                    case _:
                        ledger.receive(message, moment)

    def _welcomed(self, welcome: pb.Welcome, address: Address) -> None:
        self.address, self.welcome, self.problem = address, welcome, ""
        self._complaints.clear()
        self.welcomed_once.set()
        hello = self._hello
        logger.info(
            "worker %s serves the queue %s of the namespace %s, through %s",
            *(hello.name, hello.queue, hello.namespace, address.target),
        )

    def _end(self, stream: _Stream, why: str) -> None:
        with self._shared as ledger:
            if stream.ended:
                return
            stream.ended, stream.why, self.problem = True, why, why
            ledger.outbox.disconnect()
            self._shared.on_news = lambda: None
        stream.cancel()

    def _complain(self, text: str) -> None:
        """The same complaint is logged only now and then, since the worker never gives up."""
        self.problem, moment = text, time.monotonic()
        recent = self._complaints.items()
        self._complaints = {said: at for said, at in recent if moment - at < _REPEAT_COMPLAINT}
        if text not in self._complaints:
            self._complaints[text] = moment
            logger.warning("%s; trying again", text)
