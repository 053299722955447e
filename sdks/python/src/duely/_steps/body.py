"""Running a step's function once."""

import asyncio
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from duely import _values
from duely._errors import AttemptStopped, PermanentFailure
from duely._failures import failed
from duely._functions import is_async
from duely._host import Host, in_thread
from duely._steps.branches import Branches, within_step
from duely.worker.v1 import worker_pb2 as pb


@dataclass(slots=True)
class Body:
    name: str
    function: Callable[[], Any]
    branches: Branches
    host: Host
    max_bytes: int

    def run(self) -> pb.StepCode:
        with self._recording() as code:
            value = self.function()
            if inspect.iscoroutine(value):
                value.close()
                raise PermanentFailure("its function is async, so the handler must be `async def`")
            code.result = self._encode(value)
        return code

    async def run_async(self) -> pb.StepCode:
        with self._recording() as code:
            value = self.function() if is_async(self.function) else await self._off_the_loop()
            if inspect.isawaitable(value):
                value = await value
            code.result = self._encode(value)
        return code

    async def _off_the_loop(self) -> Any:
        """A plain function may block, and all async handlers share one event loop."""
        running = asyncio.wrap_future(in_thread(self._call_plain))
        while not running.done():
            try:
                await asyncio.wait([running])
            except asyncio.CancelledError:
                # A stop cannot end the thread, so the attempt stays until it has the result.
                if not self.host.stopped.is_set():
                    running.cancel()
                    raise
        value = running.result()
        if inspect.iscoroutine(value) and self.host.stopped.is_set():
            value.close()
            raise AttemptStopped
        return value

    def _call_plain(self) -> Any:
        try:
            return self.function()
        except StopIteration as error:
            # An asyncio future cannot carry it, and would never be done.
            raise RuntimeError("the function raised StopIteration") from error

    @contextmanager
    def _recording(self) -> Iterator[pb.StepCode]:
        code, began = pb.StepCode(), time.monotonic()
        reset = within_step.set((self.branches, self.name))
        try:
            yield code
        except Exception as error:
            if self.host.stopped.is_set():
                raise AttemptStopped from error
            outcome = failed(error, self.host)
            code.error, code.no_retry = outcome.error, outcome.no_retry
            code.retry_after_us = outcome.retry_after_us
        finally:
            within_step.reset(reset)
        code.took_us = round((time.monotonic() - began) * 1e6)

    def _encode(self, value: object) -> str:
        return "" if value is None else _values.encode_within("the result", value, self.max_bytes)
