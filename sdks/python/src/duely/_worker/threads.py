"""The threads that run plain handlers."""

import contextlib
import contextvars
import itertools
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from duely._logging import logger


class Threads:
    """No work waits for other work to end, yet quick handlers share a few threads.

    One thread at a time is summoned. If it leaves work in the queue, it summons the next.

    A `ThreadPoolExecutor` cannot run handlers: one that never ends would keep one of its places,
    and would keep the program from exiting.
    """

    def __init__(self) -> None:
        self._work: deque[Callable[[], None]] = deque()
        # An idle thread waits for its own lock. The last is taken first, while its caches are warm.
        self._idle: list[threading.Lock] = []
        self._summoning = threading.Lock()
        self._numbers = itertools.count(1)
        self._is_closed = False
        # Starting a thread waits until it runs, which behind busy handlers would stall the stream.
        self._starter = ThreadPoolExecutor(1, "duely-starter")

    def run(self, work: Callable[[], None]) -> None:
        self._work.append(work)
        self._summon()

    def close(self) -> None:
        self._is_closed = True
        self._starter.shutdown()
        while self._wake():
            pass

    def _summon(self) -> None:
        if self._work and self._summoning.acquire(blocking=False) and not self._wake():
            with contextlib.suppress(RuntimeError):  # The worker has stopped.
                self._starter.submit(self._start)

    def _wake(self) -> bool:
        """Whether there was an idle thread."""
        try:
            self._idle.pop().release()
        except IndexError:
            return False
        return True

    def _start(self) -> None:
        name = f"duely-handler-{next(self._numbers)}"
        try:
            threading.Thread(target=self._serve, name=name, daemon=True).start()
        except RuntimeError as error:
            logger.error("a task must wait for another's thread: %s", error)
            self._summoning.release()
            if self._idle:
                self._summon()

    def _serve(self) -> None:
        gate = threading.Lock()
        gate.acquire()
        while not self._is_closed:
            self._summoning.release()
            while self._run_next():
                pass
            self._idle.append(gate)
            self._summon()
            if not self._is_closed:
                gate.acquire()

    def _run_next(self) -> bool:
        try:
            work = self._work.popleft()
        except IndexError:
            return False
        self._summon()
        # One attempt's context variables must not reach the next.
        contextvars.Context().run(work)
        return True
