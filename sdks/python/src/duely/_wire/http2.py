"""A client's side of HTTP/2 (RFC 9113), for one gRPC call at a time. It does no I/O."""

import struct
from collections.abc import Mapping
from functools import lru_cache

import hpack
from grpc import StatusCode

from duely._wire.status import CallError, from_headers

Headers = tuple[tuple[str, str], ...]

MAX_MESSAGE_BYTES = 64 << 20

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
# A frame begins with its length and its kind in one word, its flags, and its stream.
_FRAME = struct.Struct(">IBI")
_SETTING = struct.Struct(">HI")
_WORD = struct.Struct(">I")
# A gRPC message begins with whether it is compressed, and its length.
_MESSAGE = struct.Struct(">BI")

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW, _CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
_END_STREAM, _ACK, _END_HEADERS, _PADDED, _PRIORITY = 0x1, 0x1, 0x4, 0x8, 0x20
_TABLE_SIZE, _ENABLE_PUSH, _INITIAL_WINDOW = 1, 2, 4
_REFUSED_STREAM = 7

_LARGEST = (1 << 31) - 1
_FRAME_BYTES = 1 << 14
_HEADER_BYTES = 1 << 20
_FIRST_WINDOW = (1 << 16) - 1
# Only TCP holds the server back: our windows are the largest, and refilled after so many bytes.
_REFILL = 1 << 24


class Http2:
    """Its user writes out `output`, passes what it reads to `feed`, and takes `messages`."""

    def __init__(self) -> None:
        self.output = bytearray(_PREFACE)
        self.messages: list[bytes] = []
        self.is_greeted = False
        self.has_ended = False
        """Whether the call is over. If it has failed, there is an `error`."""
        self.error: CallError | None = None
        self._is_spent = False
        self._stream = -1
        self._input = bytearray()
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._is_last = self._is_sending = False
        self._window = self._stream_window = self._initial_window = _FIRST_WINDOW
        self._received: dict[int, int] = {}
        self._block = b""
        self._block_ends_stream = False
        self._decoder = hpack.Decoder(_HEADER_BYTES)
        settings = {_TABLE_SIZE: 0, _ENABLE_PUSH: 0, _INITIAL_WINDOW: _LARGEST}
        self._put(_SETTINGS, 0, 0, b"".join(_SETTING.pack(*it) for it in settings.items()))
        self._put(_WINDOW, 0, 0, _WORD.pack(_LARGEST - _FIRST_WINDOW))

    @property
    def is_reusable(self) -> bool:
        is_free = self.has_ended and not self._is_sending
        return is_free and not self._is_spent and self._stream < _LARGEST

    @property
    def is_held_back(self) -> bool:
        """Whether a message waits for the server to make room."""
        return bool(self._outgoing)

    def begin(self, headers: Headers) -> None:
        self._received.pop(self._stream, 0)
        self._stream += 2
        self._stream_window, self._is_sending = self._initial_window, True
        self.has_ended, self.error = False, None
        self.messages.clear()
        self._incoming.clear()
        block = _encode(headers)
        for at in range(0, len(block), _FRAME_BYTES):
            flags = _END_HEADERS if at + _FRAME_BYTES >= len(block) else 0
            piece = block[at : at + _FRAME_BYTES]
            self._put(_CONTINUATION if at else _HEADERS, flags, self._stream, piece)

    def send(self, message: bytes, *, is_last: bool) -> None:
        self._outgoing += _MESSAGE.pack(0, len(message))
        self._outgoing += message
        self._is_last = is_last
        self._release()

    def ping(self) -> None:
        self._put(_PING, 0, 0, bytes(8))

    def fail(self, error: CallError) -> None:
        """The connection is of no more use. A call that has ended keeps its ending."""
        self._is_spent = True
        self._end(error)

    def feed(self, data: bytes) -> None:
        pending, at = self._input, 0
        pending += data
        try:
            while len(pending) - at >= _FRAME.size:
                word, flags, stream = _FRAME.unpack_from(pending, at)
                size, kind = word >> 8, word & 0xFF
                if size > _FRAME_BYTES or not (self.is_greeted or kind == _SETTINGS):
                    raise ValueError("an unexpected frame")
                end = at + _FRAME.size + size
                if end > len(pending):
                    break
                self._take(kind, flags, stream & _LARGEST, pending[end - size : end])
                at = end
        except (ValueError, IndexError, struct.error, hpack.HPACKError) as error:
            self.fail(CallError(f"the server does not speak HTTP/2: {error}"))
        del pending[:at]

    def _take(self, kind: int, flags: int, stream: int, body: bytearray) -> None:
        is_current = stream == self._stream and not self.has_ended
        if kind == _DATA:
            self._count_received(0, len(body))
            if is_current:
                self._count_received(stream, len(body))
                self._take_data(_unpadded(body, flags))
                if flags & _END_STREAM:
                    self._end(from_headers({}))
        elif kind in (_HEADERS, _CONTINUATION):
            if kind == _HEADERS:
                self._block_ends_stream = bool(flags & _END_STREAM)
                body = _unpadded(body, flags)[5 if flags & _PRIORITY else 0 :]
            self._block += body
            if len(self._block) > _HEADER_BYTES:
                raise ValueError("headers without end")
            if flags & _END_HEADERS:
                self._take_headers(is_current)
        elif kind == _WINDOW:
            more = _WORD.unpack(body)[0] & _LARGEST
            self._window += 0 if stream else more
            self._stream_window += more if is_current else 0
            self._release()
        elif kind == _SETTINGS and not flags & _ACK:
            window = dict(_SETTING.iter_unpack(body)).get(_INITIAL_WINDOW, self._initial_window)
            self._stream_window += window - self._initial_window
            self._initial_window, self.is_greeted = window, True
            self._put(_SETTINGS, _ACK, 0, b"")
            self._release()
        elif kind == _PING and not flags & _ACK:
            self._put(_PING, _ACK, 0, body)
        elif kind == _RESET and is_current:
            [code] = _WORD.unpack(body)
            details = f"the server reset the call, with the HTTP/2 code {code}"
            self.fail(CallError(details, is_sent=code != _REFUSED_STREAM))
        elif kind == _GO_AWAY:
            self._is_spent = True
            if _WORD.unpack_from(body)[0] & _LARGEST < self._stream:
                self.fail(CallError("the server is closing the connection", is_sent=False))

    def _take_data(self, data: bytearray) -> None:
        incoming = self._incoming
        incoming += data
        while len(incoming) >= _MESSAGE.size:
            is_compressed, size = _MESSAGE.unpack_from(incoming)
            if is_compressed:
                self.fail(CallError("the answer is not plain gRPC", StatusCode.INTERNAL))
                return
            if size > MAX_MESSAGE_BYTES:
                details = f"a message of {size} bytes is over the limit of {MAX_MESSAGE_BYTES}"
                self.fail(CallError(details, StatusCode.RESOURCE_EXHAUSTED))
                return
            if len(incoming) < (end := _MESSAGE.size + size):
                return
            self.messages.append(bytes(incoming[_MESSAGE.size : end]))
            del incoming[:end]

    def _take_headers(self, is_current: bool) -> None:
        block, self._block = self._block, b""
        # Once the server has given up its table, as we ask, equal blocks mean the same.
        has_table = self._decoder.header_table_size > 0
        headers = _decode(self._decoder, block) if has_table else _decode_alone(block)
        if not is_current:
            return
        if self._block_ends_stream:
            self._end(from_headers(headers))
        elif headers.get(":status") != "200":
            self.fail(from_headers(headers) or CallError("the answer is not gRPC"))

    def _count_received(self, stream: int, size: int) -> None:
        """The stream 0 stands for the whole connection."""
        self._received[stream] = self._received.get(stream, 0) + size
        if self._received[stream] >= _REFILL:
            self._put(_WINDOW, 0, stream, _WORD.pack(self._received.pop(stream)))

    def _release(self) -> None:
        """Frames as much of the outgoing messages as the server has room for."""
        outgoing = self._outgoing
        while (size := min(len(outgoing), self._window, self._stream_window, _FRAME_BYTES)) > 0:
            self._is_sending = size < len(outgoing) or not self._is_last
            flags = 0 if self._is_sending else _END_STREAM
            self._put(_DATA, flags, self._stream, outgoing[:size])
            del outgoing[:size]
            self._window -= size
            self._stream_window -= size

    def _put(self, kind: int, flags: int, stream: int, body: bytes | bytearray) -> None:
        self.output += _FRAME.pack(len(body) << 8 | kind, flags, stream) + body

    def _end(self, error: CallError | None) -> None:
        if not self.has_ended:
            self.has_ended, self.error = True, error
            self._outgoing.clear()


def _unpadded(body: bytearray, flags: int) -> bytearray:
    return body[1 : len(body) - body[0]] if flags & _PADDED else body


@lru_cache(maxsize=64)
def _encode(headers: Headers) -> bytes:
    """With no table, the block suits every connection."""
    encoder = hpack.Encoder()
    encoder.header_table_size = 0
    return encoder.encode([hpack.NeverIndexedHeaderTuple(*it) for it in headers], huffman=False)


def _decode(decoder: hpack.Decoder, block: bytes) -> Mapping[str, str]:
    fields = decoder.decode(block, raw=True)
    return {name.decode(errors="replace"): value.decode(errors="replace") for name, value in fields}


@lru_cache(maxsize=64)
def _decode_alone(block: bytes) -> Mapping[str, str]:
    decoder = hpack.Decoder(_HEADER_BYTES)
    decoder.header_table_size = decoder.max_allowed_table_size = 0
    return _decode(decoder, block)
