"""Running a step's function once."""

import asyncio
import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import CoroutineType
from typing import Any

from duely import _values
from duely._errors import AttemptStopped, PermanentFailure
from duely._failures import failed
from duely._functions import is_async
from duely._future import in_thread
from duely._host import Host
from duely._steps.branches import Branches, within_step
from duely.worker.v1 import worker_pb2 as pb


@dataclass
class Body:
    """Running it fills in `code`."""

    code: pb.StepCode
    name: str
    function: Callable[[], Any]
    branches: Branches
    host: Host
    max_bytes: int

    def run(self) -> None:
        with self:
            value = self.function()
            if isinstance(value, CoroutineType):
                value.close()
                raise PermanentFailure("its function is async, so the handler must be `async def`")
            self._keep(value)

    async def run_async(self) -> None:
        with self:
            value = self.function() if is_async(self.function) else await self._off_the_loop()
            if inspect.isawaitable(value):
                value = await value
            self._keep(value)

    def __enter__(self) -> None:
        self._began = time.monotonic()
        self._reset = within_step.set((self.branches, self.name))

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        """An ordinary error is recorded, and goes no further."""
        code = self.code
        try:
            if isinstance(error, Exception):
                if self.host.stopped.is_set():
                    raise AttemptStopped from error
                outcome = failed(error, self.host)
                code.error, code.no_retry = outcome.error, outcome.no_retry
                code.retry_after_us = outcome.retry_after_us
        finally:
            within_step.reset(self._reset)
        code.took_us = round((time.monotonic() - self._began) * 1e6)
        return isinstance(error, Exception)

    async def _off_the_loop(self) -> Any:
        """A plain function may block, and all async handlers share one event loop."""
        running = in_thread(self._call_plain).on_loop()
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

    def _keep(self, value: object) -> None:
        if value is not None:
            self.code.result = _values.encode_within("the result", value, self.max_bytes)
