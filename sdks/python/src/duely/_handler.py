"""Calling a user's function for one attempt, from its input to its outcome."""

import inspect
from collections.abc import AsyncIterable, Iterable
from dataclasses import dataclass

from duely import _values
from duely._async_context import AsyncContext
from duely._context import Context, current
from duely._errors import DeclarationError, Failure, PermanentFailure
from duely._failures import failed
from duely._functions import Function, describe, hint, is_async
from duely._host import Assignment, Host
from duely.worker.v1 import worker_pb2 as pb


@dataclass(slots=True)
class Ended:
    """How a handler ended: with a result in JSON, or with an exception."""

    context: Context
    result: str = ""
    error: BaseException | None = None

    def conclude(self) -> pb.Outcome:
        """An exception's traceback goes to the attempt's log."""
        if self.error is None:
            return pb.Outcome(ending=pb.ENDING_SUCCEEDED, result=self.result)
        outcome = failed(self.error, self.context._host)
        if uncaught := self.context._steps.uncaught:
            outcome.steps.uncaught.extend(uncaught)
        return outcome


class Handler:
    """A function whose signature has been checked."""

    def __init__(self, function: Function, *, process: bool = False) -> None:
        self.function = function
        self.process = process
        self.is_async = is_async(function)
        self._input = _input_parameter(function)
        if self._input is not None:
            try:
                self._decode = _values.decoder(hint(function, self._input.name))
            except Exception as error:
                cause = str(error).partition("\n")[0]
                where = f"{describe(function)}: {self._input.name}"
                raise DeclarationError(f"{where}: cannot read this type: {cause}") from error

    def run(self, assignment: Assignment, host: Host) -> Ended:
        """Runs a plain function."""
        context = Context(assignment, host, is_async=False)
        reset = current.set(context)
        try:
            with context._steps:
                result = self._call(context)
        except BaseException as error:
            return Ended(context, error=error)
        finally:
            current.reset(reset)
        return Ended(context, result)

    async def run_async(self, assignment: Assignment, host: Host) -> Ended:
        context = AsyncContext(assignment, host, is_async=True)
        reset = current.set(context)
        try:
            async with context._steps:
                result = await self._call_async(context)
        except BaseException as error:
            return Ended(context, error=error)
        finally:
            current.reset(reset)
        return Ended(context, result)

    def _call(self, context: Context) -> str:
        """Gives the result as JSON."""
        value = self.function(context, *self._arguments(context._assignment.input))
        if inspect.iscoroutine(value):
            value.close()
            raise PermanentFailure("the handler returned a coroutine: make it `async def`")
        if context._splitter is None:
            return _result(context._assignment, value)
        for item in _items(value):
            context.emit(item)
        context._splitter.flush().wait()
        return ""

    async def _call_async(self, context: Context) -> str:
        value = self.function(context, *self._arguments(context._assignment.input))
        if inspect.isawaitable(value):
            value = await value
        if context._splitter is None:
            context._require_awaited()
            return _result(context._assignment, value)
        if isinstance(value, AsyncIterable):
            async for item in value:
                await context.emit(item)
        else:
            for item in _items(value):
                await context.emit(item)
        context._require_awaited()
        await context._splitter.flush()
        return ""

    def _arguments(self, text: str) -> tuple[object, ...]:
        if self._input is None or (not text and self._input.default is not self._input.empty):
            return ()
        try:
            return (self._decode(_values.as_json(text)),)
        except ValueError as error:
            cause = str(error) if text else "the run has none"
            raise PermanentFailure(f"cannot read the input: {cause}") from None


def _input_parameter(function: Function) -> inspect.Parameter | None:
    signature = inspect.signature(function)
    positional = [
        parameter
        for parameter in signature.parameters.values()
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
    try:
        signature.bind(*[None] * max(1, min(2, len(positional))))
    except TypeError as error:
        rule = "a handler takes the context, and then at most one input"
        raise DeclarationError(f"{describe(function)}: {rule}: {error}") from None
    return positional[1] if len(positional) > 1 else None


def _items(value: object) -> Iterable[object]:
    if value is None:
        return ()
    if isinstance(value, str | bytes | dict) or not isinstance(value, Iterable):
        kind = type(value).__name__
        raise PermanentFailure(f"a split must yield its items or return a list, not {kind}")
    return value


def _result(assignment: Assignment, value: object) -> str:
    if value is None:
        return ""
    items = assignment.start.items
    if items.batched:
        if isinstance(value, str | bytes | dict) or not isinstance(value, Iterable):
            raise Failure("a batch's result must be a list, with one element for each item")
        value = list(value)
        if len(value) != items.count:
            raise Failure(f"the batch has {items.count} items, but {len(value)} results")
    return _values.encode_within("the result", value, assignment.max_body_bytes)
