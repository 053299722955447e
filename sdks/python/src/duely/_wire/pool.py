"""The lines that a client keeps to one master."""

import threading
import time
from collections import deque

from duely._wire.line import Line

_MAX_LINES = 64
# A firewall may forget a connection that stays idle, and would then lose a request in silence.
_MAX_IDLE = 30.0


class Pool:
    """A caller reserves a place, and then takes a line or opens one."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._reserved = 0
        self._idle: deque[tuple[Line, float]] = deque()
        self._is_closed = False

    def reserve(self) -> bool:
        """Whether there was a place. If so, `release` must follow."""
        with self._mutex:
            if self._reserved >= _MAX_LINES:
                return False
            self._reserved += 1
            return True

    def take(self) -> Line | None:
        while True:
            with self._mutex:
                while self._idle and self._idle[0][1] < time.monotonic() - _MAX_IDLE:
                    self._idle.popleft()[0].close()
                if not self._idle:
                    return None
                line, _ = self._idle.pop()
            if line.is_reusable():
                return line
            line.close()

    def release(self, line: Line | None) -> None:
        with self._mutex:
            self._reserved -= 1
            if line is not None and line.is_free and not self._is_closed:
                self._idle.append((line, time.monotonic()))
            elif line is not None:
                line.close()

    def close(self) -> None:
        """A line that is in use is closed when its call has ended."""
        with self._mutex:
            self._is_closed = True
            while self._idle:
                self._idle.pop()[0].close()
