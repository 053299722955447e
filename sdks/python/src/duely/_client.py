"""Submitting, awaiting and steering runs, and emitting events."""

import os
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar, cast, overload

from typing_extensions import Self, Unpack

from duely import _requests
from duely._durations import Duration, seconds
from duely._endpoint import Endpoint
from duely._events import Emitted
from duely._functions import Function, job_name
from duely._masters import Masters
from duely._runs import NewRun, Run, RunFilter, RunOptions, Signalled, Step, Submitted

T = TypeVar("T")


class _BaseClient:
    def __init__(
        self,
        server: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        namespace: str | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
        tls_name: str | None = None,
        patience: Duration = 30,
        user: str | None = None,
    ) -> None:
        """An argument that is not given comes from its `DUELY_` variable.

        `patience` is for how long a request is tried again while there is no leader, or no master
        answers. A client that has never had an answer gives up after 2 s. A server that asks for
        no tokens puts `user` in its audit log and on approvals.
        """
        endpoint = Endpoint(server, token, namespace, tls_ca, tls_name, user)
        self.namespace = endpoint.namespace
        self._masters = Masters(endpoint, seconds("patience", patience))
        self._formats = _requests.FormatCheck()

    def close(self) -> None:
        """Closes the connections. A later request opens new ones."""
        self._masters.close()


class Client(_BaseClient):
    """Connects when it is first used. Threads may share it, and it survives a fork."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(
        self, job: str | Function, input: object = None, **options: Unpack[RunOptions]
    ) -> Submitted:
        """Stores one run, durably. `job` is a name, or a function with `@app.job()`."""
        return (self.submit_all([NewRun(job, input, **options)]))[0]

    def submit_all(self, runs: Iterable[NewRun]) -> list[Submitted]:
        """Stores up to 10,000 runs, all or none. The answers are in the same order."""
        return self._perform(_requests.submit_all(self.namespace, self._formats, runs))

    @overload
    def call(
        self,
        job: str | Function,
        input: object = None,
        *,
        returns: type[T],
        timeout: Duration | None = None,
        **options: Unpack[RunOptions],
    ) -> T: ...

    @overload
    def call(
        self,
        job: Callable[..., Coroutine[Any, Any, T]],
        input: object = None,
        *,
        returns: None = None,
        timeout: Duration | None = None,
        **options: Unpack[RunOptions],
    ) -> T: ...

    @overload
    def call(
        self,
        job: Callable[..., T],
        input: object = None,
        *,
        returns: None = None,
        timeout: Duration | None = None,
        **options: Unpack[RunOptions],
    ) -> T: ...

    @overload
    def call(
        self,
        job: str,
        input: object = None,
        *,
        returns: None = None,
        timeout: Duration | None = None,
        **options: Unpack[RunOptions],
    ) -> Any: ...

    def call(
        self,
        job: str | Function,
        input: object = None,
        *,
        returns: Any = None,
        timeout: Duration | None = None,
        **options: Unpack[RunOptions],
    ) -> Any:
        """`submit`, then `result`. For a function, `returns` defaults to its annotation."""
        run = NewRun(job, input, **options)
        return self._perform(_requests.call(self.namespace, self._formats, run, returns, timeout))

    def emit(self, name: str, data: object = None, *, id: str | None = None) -> Emitted:
        """Stores an event, and a run of each job that it triggers.

        A second event with the same name and `id` is dropped, so the client can repeat one that
        has an `id` across a failover.
        """
        return self._perform(_requests.emit(self.namespace, name, data, id))

    def runs(self, *, limit: int = 100, **wanted: Unpack[RunFilter]) -> list[Run]:
        """Up to `limit` matching runs, unfinished ones first. `run` gives the whole of one."""
        return self._perform(_requests.find_runs(self.namespace, self._formats, wanted, limit))

    def run(self, run_id: str) -> Run:
        """The run as it stands now."""
        return self._perform(_requests.get_run(self.namespace, run_id))

    def wait(self, run_id: str, *, timeout: Duration | None = None) -> Run:
        """Waits until the run has ended, in whatever state. `TimeoutError` leaves it running."""
        return self._perform(_requests.wait(self.namespace, run_id, timeout))

    @overload
    def result(self, run_id: str, *, returns: type[T], timeout: Duration | None = None) -> T: ...

    @overload
    def result(self, run_id: str, *, timeout: Duration | None = None) -> Any: ...

    def result(self, run_id: str, *, returns: Any = None, timeout: Duration | None = None) -> Any:
        """Waits for the run's result, and reads it as `returns`, or raises `RunFailedError`."""
        return self._perform(_requests.result(self.namespace, run_id, returns, timeout))

    def logs(self, run_id: str) -> str:
        """What the run's attempts have logged so far."""
        return self._perform(_requests.logs(self.namespace, run_id))

    def cancel(self, run_id: str) -> None:
        """Stops a run, whether or not it has started."""
        self._perform(_requests.cancel(self.namespace, run_id))

    def cancel_key(self, job: str | Function, key: str) -> str:
        """Cancels a run that has not started: `cancelled`, `already_started` or `unknown`."""
        return self._perform(_requests.cancel_key(self.namespace, job, key))

    def signal(
        self, run_id: str, name: str, data: object = None, *, id: str | None = None
    ) -> Signalled:
        """Sends an unfinished run a signal. A second one with the same `id` is dropped."""
        return self._perform(_requests.signal(self.namespace, name, data, id, run=run_id))

    def signal_key(
        self,
        job: str | Function,
        key: str,
        name: str,
        data: object = None,
        *,
        id: str | None = None,
    ) -> Signalled:
        """`signal`, for the run that was submitted with this key."""
        return self._perform(
            _requests.signal(self.namespace, name, data, id, job=job_name(job), key=key)
        )

    def approve(self, run_id: str, *, step: str = "", note: str = "") -> Step:
        """`step` is needed only while several of the run's steps wait for approval."""
        return self._perform(_requests.decide(self.namespace, "ApproveStep", run_id, step, note))

    def reject(self, run_id: str, *, step: str = "", note: str = "") -> Step:
        """One rejection is final."""
        return self._perform(_requests.decide(self.namespace, "RejectStep", run_id, step, note))

    def steps(self, run_id: str) -> list[Step]:
        """The run's steps, in order. A large result is left out: `step` gives it."""
        return self._perform(_requests.steps(self.namespace, run_id))

    def step(self, run_id: str, name: str) -> Step | None:
        """One step, with the whole of its result."""
        return self._perform(_requests.step(self.namespace, run_id, name))

    def retry(self, run_id: str, *, from_step: str | None = None) -> None:
        """Reopens a finished run, to do again what failed, or else a step and all after it."""
        self._perform(_requests.retry(self.namespace, run_id, from_step))

    def _perform(self, operation: _requests.Operation[T]) -> T:
        answer = None
        while True:
            try:
                request = operation.send(answer)
            except StopIteration as end:
                return cast(T, end.value)
            answer = self._masters.send(request)


class AsyncClient(_BaseClient):
    """`Client`, with methods that are awaited. It works on any event loop."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def submit(
        self, job: str | Function, input: object = None, **options: Unpack[RunOptions]
    ) -> Submitted:
        return (await self.submit_all([NewRun(job, input, **options)]))[0]

    async def submit_all(self, runs: Iterable[NewRun]) -> list[Submitted]:
        return await self._perform(_requests.submit_all(self.namespace, self._formats, runs))

    @overload
    async def call(
        self,
        job: str | Function,
        input: object = None,
        *,
        returns: type[T],
        timeout: Duration | None = None,
        **options: Unpack[RunOptions],
    ) -> T: ...

    @overload
    async def call(
        self,
        job: Callable[..., Coroutine[Any, Any, T]],
        input: object = None,
        *,
        returns: None = None,
        timeout: Duration | None = None,
        **options: Unpack[RunOptions],
    ) -> T: ...

    @overload
    async def call(
        self,
        job: Callable[..., T],
        input: object = None,
        *,
        returns: None = None,
        timeout: Duration | None = None,
        **options: Unpack[RunOptions],
    ) -> T: ...

    @overload
    async def call(
        self,
        job: str,
        input: object = None,
        *,
        returns: None = None,
        timeout: Duration | None = None,
        **options: Unpack[RunOptions],
    ) -> Any: ...

    async def call(
        self,
        job: str | Function,
        input: object = None,
        *,
        returns: Any = None,
        timeout: Duration | None = None,
        **options: Unpack[RunOptions],
    ) -> Any:
        run = NewRun(job, input, **options)
        return await self._perform(
            _requests.call(self.namespace, self._formats, run, returns, timeout)
        )

    async def emit(self, name: str, data: object = None, *, id: str | None = None) -> Emitted:
        return await self._perform(_requests.emit(self.namespace, name, data, id))

    async def runs(self, *, limit: int = 100, **wanted: Unpack[RunFilter]) -> list[Run]:
        return await self._perform(
            _requests.find_runs(self.namespace, self._formats, wanted, limit)
        )

    async def run(self, run_id: str) -> Run:
        return await self._perform(_requests.get_run(self.namespace, run_id))

    async def wait(self, run_id: str, *, timeout: Duration | None = None) -> Run:
        return await self._perform(_requests.wait(self.namespace, run_id, timeout))

    @overload
    async def result(
        self, run_id: str, *, returns: type[T], timeout: Duration | None = None
    ) -> T: ...

    @overload
    async def result(self, run_id: str, *, timeout: Duration | None = None) -> Any: ...

    async def result(
        self, run_id: str, *, returns: Any = None, timeout: Duration | None = None
    ) -> Any:
        return await self._perform(_requests.result(self.namespace, run_id, returns, timeout))

    async def logs(self, run_id: str) -> str:
        return await self._perform(_requests.logs(self.namespace, run_id))

    async def cancel(self, run_id: str) -> None:
        await self._perform(_requests.cancel(self.namespace, run_id))

    async def cancel_key(self, job: str | Function, key: str) -> str:
        return await self._perform(_requests.cancel_key(self.namespace, job, key))

    async def signal(
        self, run_id: str, name: str, data: object = None, *, id: str | None = None
    ) -> Signalled:
        return await self._perform(_requests.signal(self.namespace, name, data, id, run=run_id))

    async def signal_key(
        self,
        job: str | Function,
        key: str,
        name: str,
        data: object = None,
        *,
        id: str | None = None,
    ) -> Signalled:
        return await self._perform(
            _requests.signal(self.namespace, name, data, id, job=job_name(job), key=key)
        )

    async def approve(self, run_id: str, *, step: str = "", note: str = "") -> Step:
        return await self._perform(
            _requests.decide(self.namespace, "ApproveStep", run_id, step, note)
        )

    async def reject(self, run_id: str, *, step: str = "", note: str = "") -> Step:
        return await self._perform(
            _requests.decide(self.namespace, "RejectStep", run_id, step, note)
        )

    async def steps(self, run_id: str) -> list[Step]:
        return await self._perform(_requests.steps(self.namespace, run_id))

    async def step(self, run_id: str, name: str) -> Step | None:
        return await self._perform(_requests.step(self.namespace, run_id, name))

    async def retry(self, run_id: str, *, from_step: str | None = None) -> None:
        await self._perform(_requests.retry(self.namespace, run_id, from_step))

    async def _perform(self, operation: _requests.Operation[T]) -> T:
        answer = None
        while True:
            try:
                request = operation.send(answer)
            except StopIteration as end:
                return cast(T, end.value)
            answer = await self._masters.send_async(request)
