"""An attempt's log: its head goes out as it comes, and its tail at the end."""

from duely.worker.v1 import worker_pb2 as pb

_PIECE = 64 << 10
_KEPT = 1 << 20


class Output:
    def __init__(self, token: str, kept: int = _KEPT) -> None:
        self._token = token
        self._tail_size = kept // 4
        self._head_room = kept - self._tail_size
        self._unsent = bytearray()
        self._tail = bytearray()
        self._left_out = 0
        self._sequence = 0
        self._tail_is_news = False
        self._closed = False
        self._ended = False

    @property
    def cut(self) -> bool:
        return self._left_out > 0

    def write(self, data: bytes) -> None:
        """Takes whole UTF-8 characters."""
        if not self._tail:
            head = _boundary(data, self._head_room)
            self._unsent += data[:head]
            self._head_room -= head
            data = data[head:]
            self._tail_is_news = bool(data)
        self._tail += data
        excess = _boundary(self._tail, max(len(self._tail) - self._tail_size, 0))
        del self._tail[:excess]
        self._left_out += excess

    def close(self) -> None:
        if self.cut:
            self._unsent += f"\n[duely: log cut, {self._left_out} bytes left out]\n".encode()
        self._unsent += self._tail
        self._tail.clear()
        self._closed = True

    @property
    def has_news(self) -> bool:
        if self._closed:
            return not self._ended and bool(self._unsent or self._sequence)
        return bool(self._unsent) or self._tail_is_news

    def take(self) -> pb.Log:
        """The next piece. An empty one tells readers that the rest is being kept back."""
        size = _boundary(self._unsent, _PIECE)
        piece = pb.Log(token=self._token, sequence=self._sequence, data=bytes(self._unsent[:size]))
        del self._unsent[:size]
        self._sequence += 1
        self._tail_is_news &= size > 0
        self._ended = piece.last = self._closed and not self._unsent
        return piece


def _boundary(data: bytes | bytearray, limit: int) -> int:
    """The length of the longest start of `data` within `limit` that ends between characters."""
    if limit >= len(data):
        return len(data)
    while limit > 0 and data[limit] & 0xC0 == 0x80:
        limit -= 1
    return limit


def shorten(text: str, limit: int) -> str:
    """At most `limit` bytes, and a mark if that is not all."""
    data = text.encode(errors="backslashreplace")
    if len(data) <= limit:
        return data.decode()
    return data[: _boundary(data, limit - len("…".encode()))].decode() + "…"
