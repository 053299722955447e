"""Items, outcomes, recorded steps and large values, which travel apart from the worker's stream."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from google.protobuf.message import Message

from duely._endpoint import Address, Endpoint
from duely._errors import AttemptStopped, Failure, PermanentFailure
from duely._worker.attempt import Attempt
from duely.worker.v1 import worker_pb2 as pb

_SERVICE = "/duely.worker.v1.Gateway"
_PIECE = 1 << 20
_AT_ONCE = 16
_CHUNKS_KEPT = 32
_PAUSE = 0.2
_MAX_ERRORS = 10
_REFUSALS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.FAILED_PRECONDITION)
_PASSING = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.UNKNOWN,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)


class Transfers:
    """Asks the master that last welcomed the worker, which `address` gives."""

    def __init__(self, endpoint: Endpoint, address: Callable[[], Address]) -> None:
        self.background = ThreadPoolExecutor(_AT_ONCE, "duely-transfer")
        """For a caller that must not block."""
        self._endpoint = endpoint
        self._address = address
        self._mutex = threading.Lock()
        self._channels: dict[Address, grpc.Channel] = {}
        # By the list, and the number of the first item.
        self._chunks: OrderedDict[tuple[int, int], list[str]] = OrderedDict()

    def input_of_map(self, attempt: Attempt) -> str:
        """The task's item, or the array of its batch."""
        wanted = attempt.start.items
        items = self._recall(wanted)
        tries = _Tries(attempt, "read the task's items")
        while len(items) < wanted.count:
            request = pb.ReadItemsRequest(token=attempt.start.token, range=wanted)
            try:
                for chunk in self._call("ReadItems", request, pb.Items):
                    texts = list(chunk.items)
                    self._remember(wanted.list, chunk.first, texts)
                    items += _next_items(wanted, len(items), chunk.first, texts)
            except grpc.RpcError as error:
                tries.pause_after(error)
                continue
            if len(items) < wanted.count:
                raise Failure(f"the server gave {len(items)} of the task's {wanted.count} items")
        return f"[{','.join(items)}]" if wanted.batched else items[0]

    def outcomes(self, attempt: Attempt) -> Iterator[bytes]:
        request = pb.ReadOutcomesRequest(token=attempt.start.token)
        given, tries = 0, _Tries(attempt, "read the items' outcomes")
        while True:
            seen = 0
            try:
                for lines in self._call("ReadOutcomes", request, pb.Lines):
                    if attempt.stopped.is_set():
                        raise AttemptStopped
                    fresh = lines.data[max(given - seen, 0) :]
                    seen += len(lines.data)
                    if fresh:
                        given = seen
                        yield fresh
                return
            except grpc.RpcError as error:
                tries.pause_after(error)

    def read_steps(self, attempt: Attempt) -> list[pb.StepRecord]:
        request = pb.ReadStepsRequest(token=attempt.start.token)
        pages = self._read_all(attempt, "its steps", "ReadSteps", request, pb.StepRecords)
        return [record for page in pages for record in page.steps]

    def read_value(self, attempt: Attempt, reference: str) -> str:
        request = pb.ReadValueRequest(token=attempt.start.token, reference=reference)
        pieces = self._read_all(attempt, "a large value", "ReadValue", request, pb.Lines)
        return b"".join(piece.data for piece in pieces).decode()

    def write_value(self, attempt: Attempt, text: str) -> str:
        """Gives the reference to report in the text's place."""
        data, tries = text.encode(), _Tries(attempt, "store a large value")
        pieces = [
            pb.ValuePiece(token="" if at else attempt.start.token, data=data[at : at + _PIECE])
            for at in range(0, len(data), _PIECE)
        ]
        while True:
            method = self._channel().stream_unary(
                f"{_SERVICE}/WriteValue",
                pb.ValuePiece.SerializeToString,
                pb.WrittenValue.FromString,
            )
            try:
                return method(iter(pieces), metadata=self._endpoint.metadata).reference
            except grpc.RpcError as error:
                if error.code() in _REFUSALS:
                    raise PermanentFailure(error.details() or error.code().name) from None
                tries.pause_after(error)

    def close(self) -> None:
        self.background.shutdown(wait=False)
        with self._mutex:
            for channel in self._channels.values():
                channel.close()
            self._channels.clear()

    def _channel(self) -> grpc.Channel:
        address = self._address()
        with self._mutex:
            if address not in self._channels:
                self._channels[address] = self._endpoint.connect(address, silence=4)
            return self._channels[address]

    def _read_all(
        self, attempt: Attempt, what: str, name: str, request: Message, answer: type[Message]
    ) -> list[Any]:
        tries = _Tries(attempt, f"read {what}")
        while True:
            try:
                return list(self._call(name, request, answer))
            except grpc.RpcError as error:
                tries.pause_after(error)

    def _call(self, name: str, request: Message, answer: type[Message]) -> Iterator[Any]:
        method = self._channel().unary_stream(
            f"{_SERVICE}/{name}", type(request).SerializeToString, answer.FromString
        )
        call = method(request, metadata=self._endpoint.metadata)
        try:
            yield from call
        finally:
            call.cancel()

    def _recall(self, wanted: pb.ItemRange) -> list[str]:
        """As many of the items, from the first, as recent chunks hold."""
        items: list[str] = []
        with self._mutex:
            for key in sorted(self._chunks):
                if key[0] == wanted.list:
                    items += _next_items(wanted, len(items), key[1], self._chunks[key])
        return items

    def _remember(self, list_id: int, first: int, items: list[str]) -> None:
        with self._mutex:
            self._chunks[list_id, first] = items
            if len(self._chunks) > _CHUNKS_KEPT:
                self._chunks.popitem(last=False)


def _next_items(wanted: pb.ItemRange, have: int, first: int, chunk: list[str]) -> list[str]:
    """Those of a chunk that follow on from the `have` items that were found before."""
    start = wanted.first + have - first
    return chunk[start : start + wanted.count - have] if start >= 0 else []


class _Tries:
    def __init__(self, attempt: Attempt, what: str) -> None:
        self._attempt = attempt
        self._what = what
        self._errors = 0

    def pause_after(self, error: grpc.RpcError) -> None:
        self._errors += error.code() not in _PASSING
        if self._errors >= _MAX_ERRORS:
            raise Failure(f"cannot {self._what}: {error.details()}") from None
        if self._attempt.stopped.wait(_PAUSE) or self._attempt.outcome is not None:
            raise AttemptStopped from None
