"""Sends the ledger's news on one stream."""

import os
import queue
import threading
import time
from collections.abc import Callable

from duely._wire.line import Line

# News that follows a write within this many seconds is likely to be followed by more.
_BUSY = 0.0002

Batch = tuple[bytes, bool]
"""A gRPC message, and whether it is the stream's last."""


class Sender:
    """On a calm worker, the thread that makes news sends it, which saves waking another.

    On a busy one, the sender's own thread does. It gets Python's global lock only after the threads
    that are ready have had it, so that one message takes the news of all.
    """

    def __init__(self, line: Line, take: Callable[[], Batch | None]) -> None:
        self._line = line
        self._take = take
        self._turn = threading.Lock()
        self._pid = os.getpid()
        self._is_due = False
        self._busy_until = 0.0
        self._wakes: queue.SimpleQueue[bool] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="duely-sender", daemon=True).start()

    def nudge(self) -> None:
        """There is news. This never waits for the network."""
        # A process that a handler has forked has the socket too, and must leave it alone.
        if self._is_due or os.getpid() != self._pid:
            return
        is_calm = time.monotonic() >= self._busy_until
        if is_calm and self._turn.acquire(blocking=False):
            try:
                if self._send():
                    return
            finally:
                self._turn.release()
        self._is_due = True
        self._wakes.put(True)

    def close(self) -> None:
        self._wakes.put(False)

    def _send(self) -> bool:
        """Whether the line has taken all of it. News that is left over nudges again."""
        batch = self._take()
        is_out = batch is None or self._line.send(batch[0], is_last=batch[1])
        self._busy_until = time.monotonic() + _BUSY
        return is_out

    def _serve(self) -> None:
        while self._wakes.get():
            with self._turn:
                # What the ledger holds is bounded and can be replaced, so it waits there.
                self._line.flush()
                self._is_due = False
                if not self._send():
                    self._line.flush()
