"""Calling a user's function for one attempt, from its input to its outcome."""

import asyncio
import inspect
import traceback
import typing
from collections.abc import AsyncIterable, Callable, Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from duely import _values
from duely._context import Context, current
from duely._errors import AttemptStopped, DeclarationError, Failure, PermanentFailure
from duely._host import Assignment, Host
from duely.worker.v1 import worker_pb2 as pb

Function = Callable[..., Any]

_SDK = str(Path(__file__).parent)
_LONGEST_RETRY_AFTER = 86400


def describe(function: Function) -> str:
    """Names a function, and says where it is."""
    name = getattr(function, "__qualname__", None) or repr(function)
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{name} ({code.co_filename}:{code.co_firstlineno})" if code else name


def hint(function: Function, name: str) -> Any:
    """One annotation, so that the others may name what is imported only for a type checker."""
    signature = inspect.signature(function)
    found = signature.return_annotation
    if name != "return":
        found = signature.parameters[name].annotation
    if found is signature.empty:
        return Any
    inner = inspect.unwrap(getattr(function, "func", function))
    holder = SimpleNamespace(__annotations__={name: found})
    return typing.get_type_hints(holder, getattr(inner, "__globals__", {}), None, True)[name]


class Handler:
    """A function whose signature has been checked."""

    def __init__(self, function: Function, *, process: bool = False) -> None:
        self.function = function
        self.process = process
        self.is_async = _is_async(function)
        self._input = _input_parameter(function)
        if self._input is not None:
            try:
                self._decode = _values.decoder(hint(function, self._input.name))
            except Exception as error:
                cause = str(error).partition("\n")[0]
                where = f"{describe(function)}: {self._input.name}"
                raise DeclarationError(f"{where}: cannot read this type: {cause}") from error

    def call(self, assignment: Assignment, host: Host) -> str:
        """Runs a plain function, and gives its result as JSON."""
        context = Context(assignment, host, is_async=False)
        reset = current.set(context)
        try:
            value = self.function(context, *self._arguments(assignment.input))
            if inspect.iscoroutine(value):
                value.close()
                raise PermanentFailure("the handler returned a coroutine: make it `async def`")
            if context._splitter is None:
                return _result(assignment, value)
            for item in _items(value):
                context.emit(item)
            context._splitter.flush().wait()
            return ""
        finally:
            current.reset(reset)

    async def call_async(self, assignment: Assignment, host: Host) -> str:
        context = Context(assignment, host, is_async=True)
        reset = current.set(context)
        try:
            value = self.function(context, *self._arguments(assignment.input))
            if inspect.isawaitable(value):
                value = await value
            if context._splitter is None:
                return _result(assignment, value)
            if isinstance(value, AsyncIterable):
                async for item in value:
                    await context.emit(item)
            else:
                for item in _items(value):
                    await context.emit(item)
            await context._splitter.flush()
            return ""
        finally:
            current.reset(reset)

    def run(self, assignment: Assignment, host: Host) -> pb.Outcome:
        """Like `call`, but whatever is raised becomes an outcome."""
        try:
            return pb.Outcome(ending=pb.ENDING_SUCCEEDED, result=self.call(assignment, host))
        except BaseException as error:
            return failed(error, host)

    async def run_async(self, assignment: Assignment, host: Host) -> pb.Outcome:
        try:
            result = await self.call_async(assignment, host)
            return pb.Outcome(ending=pb.ENDING_SUCCEEDED, result=result)
        except BaseException as error:
            return failed(error, host)

    def _arguments(self, text: str) -> tuple[object, ...]:
        if self._input is None or (not text and self._input.default is not self._input.empty):
            return ()
        try:
            return (self._decode(_values.as_json(text)),)
        except ValueError as error:
            cause = str(error) if text else "the run has none"
            raise PermanentFailure(f"cannot read the input: {cause}") from None


def failed(error: BaseException, host: Host) -> pb.Outcome:
    """The outcome for an exception. Its traceback goes to the attempt's log."""
    stop = isinstance(error, AttemptStopped | asyncio.CancelledError) and host.stopped.is_set()
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename.startswith(_SDK):
        frames = frames.tb_next
    if not stop and (frames is not None or not isinstance(error, Failure)):
        host.log("".join(traceback.format_exception(type(error), error, frames)))

    outcome = pb.Outcome(ending=pb.ENDING_FAILED, no_retry=isinstance(error, PermanentFailure))
    try:
        message = str(error)
    except Exception:
        message = ""
    if isinstance(error, Failure):
        wait = getattr(error, "retry_after", 0)
        outcome.retry_after_us = int(min(wait, _LONGEST_RETRY_AFTER) * 1e6)
    elif message:
        message = f"{type(error).__name__}: {message}"
    outcome.error = (message or type(error).__name__).encode(errors="backslashreplace").decode()
    return outcome


def _is_async(function: Function) -> bool:
    # A plain wrapper around an async function still returns something to await.
    layers = (function, inspect.unwrap(function), type(function).__call__)
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in layers)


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
    return _values.encode_within("the result", value, assignment.max_value_bytes)
