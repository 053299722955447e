"""The context of an async handler, whose types say that steps are awaited."""

# Each method here narrows what `Context` gives both kinds of handler to what this kind gets.
# mypy: disable-error-code="override"

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar, overload

from typing_extensions import TypeVarTuple, Unpack

from duely._context import Context
from duely._durations import Duration
from duely._functions import Function
from duely._steps.methods import ChildOptions
from duely._steps.plans import ApprovalRule, Retry
from duely._steps.results import Child, Winner

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
Awaited = Coroutine[Any, Any, T]


class AsyncContext(Context):
    """It behaves as `Context` does. Annotate an async handler with it if you use a type checker."""

    if TYPE_CHECKING:

        @overload
        def step(
            self,
            name: str,
            function: Function,
            *args: Any,
            retry: Retry | None = None,
            type: type[T],
        ) -> Awaited[T]: ...

        @overload
        def step(
            self,
            name: str,
            function: Callable[[Unpack[Arguments]], Awaitable[T]],
            *args: Unpack[Arguments],
            retry: Retry | None = None,
        ) -> Awaited[T]: ...

        @overload
        def step(
            self,
            name: str,
            function: Callable[[Unpack[Arguments]], T],
            *args: Unpack[Arguments],
            retry: Retry | None = None,
        ) -> Awaited[T]: ...

        def step(self, *args: Any, **options: Any) -> Any: ...  # type: ignore[misc]

        def sleep(self, name: str, duration: Duration) -> Awaited[None]: ...

        def sleep_until(self, name: str, time: datetime) -> Awaited[None]: ...

        @overload
        def wait_for(
            self, name: str, *, timeout: Duration | None = None, type: type[T]
        ) -> Awaited[T]: ...

        @overload
        def wait_for(
            self, name: str, *, timeout: Duration | None = None, type: Any = Any
        ) -> Awaited[Any]: ...

        def wait_for(self, name: str, **options: Any) -> Any: ...

        @overload
        def call(
            self,
            name: str,
            job: str | Function,
            input: object = None,
            *,
            type: type[T],
            **options: Unpack[ChildOptions],
        ) -> Awaited[T]: ...

        @overload
        def call(
            self,
            name: str,
            job: str | Function,
            input: object = None,
            *,
            type: Any = None,
            **options: Unpack[ChildOptions],
        ) -> Awaited[Any]: ...

        def call(self, name: str, job: Any, input: object = None, **options: Any) -> Any: ...

        def start(
            self,
            name: str,
            job: str | Function,
            input: object = None,
            *,
            detached: bool = False,
            type: Any = None,
            **options: Unpack[ChildOptions],
        ) -> Awaited[Child[Awaited[Any]]]: ...

        def first(
            self,
            name: str,
            *,
            signals: Sequence[str] = (),
            children: Sequence[Child[Any]] = (),
            approval: ApprovalRule | None = None,
            timeout: Duration | None = None,
        ) -> Awaited[Winner]: ...
