"""The processes that run handlers with `process=True`, as the worker sees them.

A process runs one attempt at a time. `child.py` is its other side, and lists the messages.
"""

import contextlib
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from functools import partial
from multiprocessing import Pipe, connection
from typing import Any

from duely._errors import AttemptStopped, Failure
from duely._future import Future, complete
from duely._handler import Handler
from duely._host import Assignment
from duely._worker import child
from duely._worker.host import AttemptHost
from duely.worker.v1 import worker_pb2 as pb

_IDLE_LIFE = 60.0
_BOOT = "import sys; sys.path[:] = sys.argv[3:]; from duely._worker import child; child.main()"


class ProcessPool:
    """Grows on demand, so that a task never waits here while another worker could run it."""

    def __init__(self, handlers: list[Handler]) -> None:
        self._locations = {handler: child.locate(handler.function) for handler in handlers}
        self._mutex = threading.Lock()
        self._idle: list[tuple[float, _Process]] = []
        self._all: set[_Process] = set()

    def run(self, handler: Handler, assignment: Assignment, host: AttemptHost) -> None:
        process = self._take()
        reusable = False
        try:
            outcome = process.run(self._locations[handler], assignment, host)
            # What a stopped handler started must not outlive it. A suspended one was at rest.
            reusable = not host.stopped.is_set() or host.attempt.ending == pb.ENDING_SUSPENDED
        finally:
            if reusable:
                host.attempt.kill = lambda: None
                with self._mutex:
                    self._idle.append((time.monotonic(), process))
            else:
                self._discard(process)
        host.finish(outcome)

    def trim(self) -> None:
        """Ends one process that has long been idle, but keeps the last."""
        with self._mutex:
            if len(self._idle) < 2 or time.monotonic() - self._idle[0][0] < _IDLE_LIFE:
                return
            _, process = self._idle.pop(0)
        self._discard(process)

    def close(self) -> None:
        with self._mutex:
            idle, self._idle = self._idle, []
            for process in self._all:
                process.kill()
        for _, process in idle:
            self._discard(process)

    def _take(self) -> "_Process":
        while True:
            with self._mutex:
                if not self._idle:
                    break
                _, process = self._idle.pop()
            if process.is_alive:
                return process
            self._discard(process)
        process = _Process()
        with self._mutex:
            self._all.add(process)
        return process

    def _discard(self, process: "_Process") -> None:
        with self._mutex:
            self._all.discard(process)
        process.close()


class _Process:
    def __init__(self) -> None:
        self._pipe, theirs = Pipe()
        # Another thread rings when it has an answer for the process.
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        lifeline, self._lifeline = os.pipe()
        self._closed = False
        handles = [theirs.fileno(), lifeline]
        try:
            # A fork would copy gRPC's threads in mid-step. In a session of its own, the process
            # does not get the terminal's Ctrl-C, and can be killed with all that it started.
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOT, *map(str, handles), *sys.path],
                stdin=subprocess.DEVNULL,
                pass_fds=handles,
                start_new_session=True,
            )
        except OSError as error:
            os.close(self._lifeline)
            raise Failure(f"cannot start a process for the handler: {error}") from None
        finally:
            theirs.close()
            os.close(lifeline)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        if not self._closed:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._closed = True
        self._process.wait()
        self._pipe.close()
        self._ringer.close()
        self._bell.close()
        os.close(self._lifeline)

    def run(
        self, location: child.Location, assignment: Assignment, host: AttemptHost
    ) -> pb.Outcome:
        try:
            # Importing may take long, so the attempt begins only afterwards.
            self._pipe.send(("load", location, sys.argv))
            while not self._wait(0.05):
                if host.stopped.is_set():
                    raise AttemptStopped
            if mistake := self._pipe.recv():
                host.log(mistake)
                raise Failure(f"cannot import the handler: {mistake.splitlines()[-1]}")
            host.attempt.kill = self.kill
            if not host.begin():
                raise AttemptStopped
            self._pipe.send(("run", child.pack(assignment)))
            return self._serve(host)
        except (EOFError, OSError):
            raise Failure(f"the handler's process {self._ending()}") from None

    def _wait(self, timeout: float) -> bool:
        """Whether a message has come. A process that the handler forked may keep the pipe open."""
        ready = connection.wait([self._pipe, self._bell], timeout)
        if self._bell in ready:
            self._bell.recv(4096)
        if self._pipe in ready:
            return True
        if not self.is_alive and not self._pipe.poll():
            raise EOFError
        return False

    def _serve(self, host: AttemptHost) -> pb.Outcome:
        """Only this thread writes to the pipe, so a process that never reads blocks no other."""
        answers: queue.SimpleQueue[tuple[int, Future[Any]]] = queue.SimpleQueue()
        readers: dict[int, Iterator[bytes]] = {}
        told_to_stop = False

        def answer_when_done(call: int, future: Future[Any]) -> None:
            def ring(_: object) -> None:
                answers.put((call, future))
                with contextlib.suppress(OSError):  # It has rung often enough, or is closed.
                    self._ringer.send(b"!")

            if future.done():
                answers.put((call, future))
            else:
                future.add_done_callback(ring)

        while True:
            if host.stopped.is_set() and not told_to_stop:
                told_to_stop = True
                self._pipe.send(("stop",))
            while not answers.empty():
                call, future = answers.get()
                error = future.exception()
                self._pipe.send(("answer", call, None if error else future.result(), error))
            if not self._wait(0.02):
                continue
            match self._pipe.recv():
                case ("done", outcome):
                    return pb.Outcome.FromString(outcome)
                case ("tell", method, arguments):
                    getattr(host, method)(*arguments)
                case ("ask", call, "read_outcomes", (reader,)):
                    block: Future[bytes] = Future()
                    blocks = readers.setdefault(reader, host.read_outcomes())
                    complete(block, partial(next, blocks, b""))
                    answer_when_done(call, block)
                case ("ask", call, method, arguments):
                    answer_when_done(call, getattr(host, method)(*arguments))

    def _ending(self) -> str:
        try:
            code = self._process.wait(1)
        except subprocess.TimeoutExpired:
            return "closed its pipe to the worker"
        if code >= 0:
            return f"exited with code {code}"
        hint = ", as it is when memory runs out" if -code == signal.SIGKILL else ""
        return f"was killed by signal {-code} ({signal.strsignal(-code)}){hint}"
