"""Keeping the worker's own threads running while many handlers compute.

Threads take turns with Python's global lock, 5 ms each by default. A heartbeat and its ack need
dozens of turns, which behind dozens of busy threads would take longer than `lost_after`.
"""

import sys

# A tick that is later than this has waited behind busy threads.
_LATE = 0.05
_SHORT_TURN = 0.0005
_CALM_TICKS = 250


class Turns:
    """Shortens the turns while ticks are late, since short turns cost processor time."""

    def __init__(self) -> None:
        self._usual = sys.getswitchinterval()
        self._ticks_left = 0

    def tick(self, lateness: float) -> None:
        if lateness > _LATE:
            if not self._ticks_left:
                sys.setswitchinterval(min(self._usual, _SHORT_TURN))
            self._ticks_left = _CALM_TICKS
        elif self._ticks_left == 1:
            self.restore()
        elif self._ticks_left:
            self._ticks_left -= 1

    def restore(self) -> None:
        if self._ticks_left:
            self._ticks_left = 0
            sys.setswitchinterval(self._usual)
