"""A gateway that a test scripts, to send what a real one sends only by rare chance."""

import contextlib
import functools
import itertools
import json
import queue
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, message_factory

from harness.waiting import eventually

PACKAGE = "duely.worker.v1"
PROTO = Path(__file__).parents[3] / "proto"
MINUTE_US = 60_000_000


@functools.cache
def protocol() -> Any:
    """The protocol's message classes, by name. They come from `proto/`, and from no SDK."""
    with tempfile.NamedTemporaryFile() as out:
        command = ["protoc", "--include_imports", "-o", out.name, "duely/worker/v1/worker.proto"]
        subprocess.run(command, cwd=PROTO, check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(out.read()).file
    classes = message_factory.GetMessages(files).items()
    own = {name.rpartition(".")[2]: it for name, it in classes if name.startswith(PACKAGE)}
    return SimpleNamespace(**own)


def ending(report: Any) -> str:
    """How a report says that its attempt ended, such as `handed_back`."""
    endings = report.outcome.DESCRIPTOR.fields_by_name["ending"].enum_type.values_by_number
    return str(endings[report.outcome.ending].name).removeprefix("ENDING_").lower()


class Stream:
    """One stream of the worker. By itself it only answers heartbeats."""

    def __init__(self) -> None:
        self.messages: list[Any] = []
        # With these off, a heartbeat gets an empty answer, or an ack that confirms no lock.
        self.acks = True
        self.confirms_locks = True
        self._outbox: queue.SimpleQueue[bytes | tuple[grpc.StatusCode, str]] = queue.SimpleQueue()

    def kinds(self) -> list[str]:
        return [message.WhichOneof("kind") for message in self.messages]

    def received(self, kind: str) -> list[Any]:
        return [getattr(message, kind) for message in self.messages if message.HasField(kind)]

    def wait(self, kind: str, count: int = 1) -> list[Any]:
        """Waits for at least `count` messages of a kind, and returns all of them."""
        eventually(f"{count} of {kind}", lambda: len(self.received(kind)) >= count)
        return self.received(kind)

    def next_heartbeat(self) -> Any:
        """Waits for a heartbeat that the worker made after all that was sent to it so far."""
        return self.wait("heartbeat", len(self.received("heartbeat")) + 2)[-1]

    def send(self, **message: Any) -> None:
        self.send_bytes(protocol().ToWorker(messages=[message]).SerializeToString())

    def send_bytes(self, data: bytes) -> None:
        self._outbox.put(data)

    def welcome(self) -> None:
        self.wait("heartbeat")
        limits = {"max_value_bytes": 64 << 10, "max_body_bytes": 8 << 20}
        self.send(welcome={"leader": "scripted", **limits})

    def start(self, claim: Any, handler: str, value: Any = None, **fields: Any) -> None:
        start = {
            "claim": claim.id,
            "token": f"token-{claim.id}",
            "job": handler,
            "run_id": f"r-{claim.id}",
            "task": "main",
            "task_key": f"key-{claim.id}",
            "attempt_number": 1,
            "action": {"handler": handler},
            "input": "" if value is None else json.dumps(value),
            "shards": 1,
            "max_silence_us": MINUTE_US,
            "max_lock_silence_us": MINUTE_US,
        }
        self.send(start=start | fields)

    def record(self, claim: Any, name: str, revision: int, state: str, **fields: Any) -> None:
        """Sends news of a step, which is code unless `kind` says otherwise."""
        kind = f"STEP_KIND_{fields.pop('kind', 'code').upper()}"
        step = {"name": name, "revision": revision, "state": f"STEP_STATE_{state.upper()}"}
        self.send(step={"claim": claim.id, "step": {**step, "kind": kind, **fields}})

    def end(self, code: grpc.StatusCode = grpc.StatusCode.UNAVAILABLE, why: str = "ended") -> None:
        self._outbox.put((code, why))

    def read(self, requests: Iterator[Any]) -> None:
        with contextlib.suppress(grpc.RpcError):
            for message in itertools.chain.from_iterable(it.messages for it in requests):
                if message.HasField("heartbeat") and self.acks:
                    self.send(ack={"heartbeat": message.heartbeat.id, "locks": self.confirms_locks})
                elif message.HasField("heartbeat"):
                    self.send_bytes(b"")
                self.messages.append(message)
                if message.HasField("goodbye"):
                    break
        self.end(grpc.StatusCode.OK, "")

    def answers(self, context: grpc.ServicerContext) -> Iterator[bytes]:
        while isinstance(answer := self._outbox.get(), bytes):
            yield answer
        context.set_code(answer[0])
        context.set_details(answer[1])


class Gateway:
    def __init__(self) -> None:
        self.streams: list[Stream] = []
        # What `Stream.acks` begins as.
        self.acks = True
        method: grpc.RpcMethodHandler[Any, bytes] = grpc.stream_stream_rpc_method_handler(
            self._open, request_deserializer=protocol().FromWorker.FromString
        )
        service = grpc.method_handlers_generic_handler(f"{PACKAGE}.Gateway", {"Open": method})
        self._server = grpc.server(ThreadPoolExecutor(), [service])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def stream(self, number: int) -> Stream:
        """Waits for the worker's stream of this number, from 1."""
        eventually(f"stream {number}", lambda: len(self.streams) >= number)
        return self.streams[number - 1]

    def close(self) -> None:
        self._server.stop(grace=None).wait()

    def _open(self, requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[bytes]:
        stream = Stream()
        stream.acks = self.acks
        self.streams.append(stream)
        threading.Thread(target=stream.read, args=(requests,), daemon=True).start()
        return stream.answers(context)
