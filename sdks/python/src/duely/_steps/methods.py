"""The methods of a context that make steps."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import Any, TypedDict, TypeVar, overload

from typing_extensions import TypeVarTuple, Unpack

from duely import _values
from duely._durations import Duration
from duely._errors import PermanentFailure
from duely._functions import Function, job_name, result_type
from duely._host import Assignment, Host
from duely._steps import gather, plans, results, tasks
from duely._steps.operations import Operation, perform, perform_async
from duely._steps.plans import ApprovalRule, Plan, Retry
from duely._steps.replay import Steps
from duely._steps.results import Child, Winner
from duely.v1 import step_pb2
from duely.worker.v1 import worker_pb2 as pb

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class ChildOptions(TypedDict, total=False):
    """The keyword arguments of `call` and `start`."""

    params: _values.Params | None
    key: str | None
    """Lets others send the child signals by its job and key."""
    timeout: Duration | None
    """After this long the child is cancelled, and its result raises `TimeoutError`."""


class StepMethods:
    """In an async handler, all of these are awaited. A wait gives the handler's slot back."""

    def __init__(self, assignment: Assignment, host: Host, *, is_async: bool) -> None:
        self._assignment = assignment
        self._host = host
        self._is_async = is_async
        self._steps = Steps(assignment, host, is_async=is_async)
        self._coroutines: list[tuple[str, Coroutine[Any, Any, Any]]] = []

    @property
    def step_key(self) -> str:
        """Within a step's function: the same in each of its tries, to make it idempotent."""
        if self._steps.running is None:
            raise RuntimeError("only a step's function has a step key")
        return f"{self._assignment.start.task_key}:{self._steps.running}"

    @overload
    def step(
        self, name: str, function: Function, *args: Any, retry: Retry | None = None, type: type[T]
    ) -> T: ...

    @overload
    def step(
        self,
        name: str,
        function: Callable[[Unpack[Arguments]], T],
        *args: Unpack[Arguments],
        retry: Retry | None = None,
    ) -> T: ...

    def step(  # type: ignore[misc]  # mypy takes `Any` to be narrower than a TypeVarTuple.
        self, name: str, function: Any, *args: Any, retry: Retry | None = None, type: Any = None
    ) -> Any:
        """Calls `function(*args)` and records its result, unless that is on record already.

        The result is always read back from its JSON: as `type`, or as the function's return type,
        or else as plain values. If the last try fails, this raises `StepFailedError`.
        """
        if not callable(function):
            raise TypeError(f"the step {name} needs a function to call, not {function!r}")
        if type is None:
            read = results.reader_for(name, function, self._host)
        else:
            read = results.reader(name, type)
        return self._run(plans.code(name, partial(function, *args), retry), read)

    def sleep(self, name: str, duration: Duration) -> Awaitable[None]:
        """Waits for this long, counted from when the step first began."""
        return self._run(plans.sleep(name, duration), lambda _: None) or results.Slept()

    def sleep_until(self, name: str, time: datetime) -> Awaitable[None]:
        """Waits until this time, which needs a time zone."""
        return self._run(plans.sleep_until(name, time), lambda _: None) or results.Slept()

    @overload
    def wait_for(self, name: str, *, timeout: Duration | None = None, type: type[T]) -> T: ...

    @overload
    def wait_for(self, name: str, *, timeout: Duration | None = None, type: Any = Any) -> Any: ...

    def wait_for(self, name: str, *, timeout: Duration | None = None, type: Any = Any) -> Any:
        """Takes the oldest signal of this name and gives its data, or raises `TimeoutError`."""
        return self._run(plans.signal(name, timeout), results.reader(name, type))

    def approval(
        self, name: str, *, timeout: Duration | None = None, **rule: Unpack[ApprovalRule]
    ) -> Any:
        """Gives the list of `Approver`s, or raises `RejectedError` or `TimeoutError`."""
        return self._run(plans.approval(name, rule, timeout), results.approvers)

    @overload
    def call(
        self,
        name: str,
        job: str | Function,
        input: object = None,
        *,
        type: type[T],
        **options: Unpack[ChildOptions],
    ) -> T: ...

    @overload
    def call(
        self,
        name: str,
        job: str | Function,
        input: object = None,
        *,
        type: Any = None,
        **options: Unpack[ChildOptions],
    ) -> Any: ...

    def call(
        self,
        name: str,
        job: str | Function,
        input: object = None,
        *,
        type: Any = None,
        **options: Unpack[ChildOptions],
    ) -> Any:
        """Starts a child run and gives its result, or raises `ChildFailedError`.

        If `job` is a function, `type` defaults to its return type.
        """
        read = results.reader(name, result_type(job) if type is None else type)
        return self._run(self._child(name, job, input, options), read)

    def start(
        self,
        name: str,
        job: str | Function,
        input: object = None,
        *,
        detached: bool = False,
        type: Any = None,
        **options: Unpack[ChildOptions],
    ) -> Child[Any]:
        """Starts a child run, and goes on. Unless it is `detached`, it ends with this run."""
        plan = self._child(name, job, input, options, detached)
        read = results.reader(name, result_type(job) if type is None else type)

        def result() -> Any:
            if detached:
                raise PermanentFailure(f"the child of step {name} is detached: it gives no result")
            return self._perform(name, _reading(self._steps.resume(plan), read))

        def started() -> Operation[Child[Any]]:
            run_id = yield from self._steps.start(plan)
            return Child(plan.report.name, run_id, read, result)

        child: Child[Any] = self._perform(name, started())
        return child

    def call_many(
        self,
        name: str,
        job: str | Function,
        inputs: Iterable[object],
        *,
        type: Any = None,
        params: _values.Params | None = None,
        timeout: Duration | None = None,
    ) -> Any:
        """Calls a child for each input, all at once, in the steps `NAME/0`, `NAME/1` and so on.

        When all have ended, it gives the list of their results, or raises the first one's error.
        """
        plans.check_name(name)
        options = ChildOptions(params=params, timeout=timeout)
        children = [self._child(f"{name}/{at}", job, it, options) for at, it in enumerate(inputs)]
        read = results.reader(name, result_type(job) if type is None else type)

        def called() -> Operation[list[Any]]:
            return list(map(read, (yield from self._steps.run_many(name, children))))

        return self._perform(name, called())

    def first(
        self,
        name: str,
        *,
        signals: Sequence[str] = (),
        children: Sequence[Child[Any]] = (),
        approval: ApprovalRule | None = None,
        timeout: Duration | None = None,
    ) -> Winner:
        """Waits for whichever comes first, or raises `TimeoutError`. Children that lose go on."""
        handles = {child.name: child for child in children}
        plan = plans.first(name, signals, list(handles), approval, timeout)

        def won() -> Operation[Winner]:
            record, value = yield from self._steps.run(plan)
            if record.winner_kind == step_pb2.STEP_KIND_APPROVAL:
                return Winner("approval", None, results.approvers(value))
            child = handles.get(record.winner)
            plain = results.reader(name, Any)
            if record.winner_kind == step_pb2.STEP_KIND_CHILD:
                return Winner("child", record.winner, (child._decode if child else plain)(value))
            return Winner("signal", record.winner, plain(value))

        winner: Winner = self._perform(name, won())
        return winner

    def gather(self, *branches: Callable[[], Any] | Awaitable[Any]) -> Any:
        """Runs functions at the same time. An async handler may give coroutines too.

        When all have ended, it gives the list of their results, or raises the first one's error.
        """
        if self._is_awaited:
            return self._keep("gather", gather.in_tasks(self._steps, branches))
        functions = [branch for branch in branches if callable(branch)]
        if len(functions) < len(branches):
            raise TypeError("in a plain handler, gather takes functions, such as lambdas")
        return gather.in_threads(self._steps, functions)

    def _child(
        self,
        name: str,
        job: str | Function,
        input: object,
        options: ChildOptions,
        detached: bool = False,
    ) -> Plan:
        for unknown in sorted(options.keys() - ChildOptions.__annotations__.keys()):
            raise TypeError(f"{unknown}: no such argument")
        params, key = _values.params(options.get("params")), options.get("key") or ""
        run = pb.Child(job=job_name(job), params=params, key=key, detached=detached)
        limit = self._assignment.max_body_bytes
        return plans.child(name, run, input, limit, options.get("timeout"))

    def _run(self, plan: Plan, read: _values.Decoder) -> Any:
        return self._perform(plan.name, _reading(self._steps.run(plan), read))

    @property
    def _is_awaited(self) -> bool:
        """A thread that an async handler has started blocks, as a plain handler does."""
        return self._is_async and tasks.current() is not None

    def _perform(self, name: str, operation: Operation[Any]) -> Any:
        return (
            self._keep(name, perform_async(operation)) if self._is_awaited else perform(operation)
        )

    def _keep(self, name: str, coroutine: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        self._coroutines.append((name, coroutine))
        return coroutine

    def _require_awaited(self) -> None:
        """A forgotten `await` would let a run succeed without its payment or its approval."""
        for name, coroutine in self._coroutines:
            if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
                coroutine.close()
                raise PermanentFailure(f"the step {name} was never awaited")


def _reading(
    operation: Operation[tuple[pb.StepRecord, str]], read: _values.Decoder
) -> Operation[Any]:
    _, value = yield from operation
    return read(value)
