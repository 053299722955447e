"""A map job's items on their way out of the split, and their outcomes on the way to the reduce."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Generator, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from duely import _values
from duely._errors import PermanentFailure
from duely._future import Future, completed
from duely._host import Host

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

_CHUNK_ITEMS = 2000
_CHUNK_BYTES = 256 << 10


class Delivery:
    """Awaitable, and unlike a coroutine content not to be awaited."""

    def __init__(self, committed: Future[None]) -> None:
        self._committed = committed

    def wait(self) -> None:
        self._committed.result()

    def __await__(self) -> Generator[Any, None, None]:
        if not self._committed.done():
            yield from self._committed.on_loop().__await__()
        self._committed.result()


class Splitter:
    """Gathers items into chunks."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._mutex = threading.Lock()
        self._chunk: list[str] = []
        self._bytes = 0
        self._latest = Delivery(completed(None))

    def add(self, item: str) -> Delivery:
        self._host.touch()
        size = len(item.encode())
        with self._mutex:
            if len(self._chunk) == _CHUNK_ITEMS or self._bytes + size > _CHUNK_BYTES:
                self.flush()
            self._chunk.append(item)
            self._bytes += size
            return self._latest

    def flush(self) -> Delivery:
        if self._chunk:
            self._latest = Delivery(self._host.send_items(self._chunk))
            self._chunk, self._bytes = [], 0
        return self._latest


@dataclass(frozen=True, slots=True)
class ItemOutcome(Generic[ItemT, ResultT]):
    """What became of one item. `state` is `succeeded`, or how else its task ended."""

    item: ItemT
    state: str
    result: ResultT | None = None

    @property
    def succeeded(self) -> bool:
        return self.state == "succeeded"


class Outcomes(Generic[ItemT, ResultT]):
    """Every item's outcome, in the items' order, for `for` or `async for`."""

    def __init__(self, host: Host, item: Any, result: Any) -> None:
        self._host = host
        self._decode: _values.Decoder = _untyped
        if item is not Any or result is not Any:
            self._decode = _values.decoder(ItemOutcome[item, result])

    def __iter__(self) -> Iterator[ItemOutcome[ItemT, ResultT]]:
        for lines in self._lines():
            yield from map(self._read, lines)

    async def __aiter__(self) -> AsyncIterator[ItemOutcome[ItemT, ResultT]]:
        blocks = self._lines()
        while (lines := await asyncio.to_thread(lambda: next(blocks, None))) is not None:
            for line in lines:
                yield self._read(line)

    def _lines(self) -> Iterator[list[bytes]]:
        rest = b""
        for block in self._host.read_outcomes():
            *lines, rest = (rest + block).split(b"\n")
            yield lines
        if rest:
            yield [rest]

    def _read(self, line: bytes) -> ItemOutcome[ItemT, ResultT]:
        self._host.touch()
        try:
            outcome: ItemOutcome[ItemT, ResultT] = self._decode(line.decode())
        except ValueError as error:
            raise PermanentFailure(f"cannot read an item's outcome: {error}") from None
        return outcome


def _untyped(line: str) -> ItemOutcome[Any, Any]:
    fields = json.loads(line)
    return ItemOutcome(fields["item"], fields["state"], fields.get("result"))
