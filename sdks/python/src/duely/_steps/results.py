"""What steps give a handler."""

import json
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Literal, TypeVar

from duely import _values
from duely._errors import PermanentFailure
from duely._functions import Function, hint
from duely._host import Host

T = TypeVar("T", covariant=True)


@dataclass(frozen=True)
class Approver:
    """Somebody who has approved."""

    by: str
    note: str = ""


@dataclass(frozen=True)
class Winner:
    """What came first. `name` is the signal's or the child step's, and `None` for an approval."""

    kind: Literal["signal", "child", "approval"]
    name: str | None
    value: Any
    """The signal's data, the child's result, or the approvers."""


@dataclass(frozen=True)
class Child(Generic[T]):
    """A run that `Context.start` has started, in the step `name`."""

    name: str
    run_id: str
    _decode: _values.Decoder = field(repr=False, compare=False)
    _result: Callable[[], Any] = field(repr=False, compare=False)

    def result(self) -> T:
        """Waits for its result, as `Context.call` does. An async handler awaits it."""
        result: T = self._result()
        return result


class Slept(Awaitable[None]):
    """What a sleep gives a plain handler, since its type must let an async one await it."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


def approvers(text: str) -> list[Approver]:
    return [Approver(it["by"], it.get("note", "")) for it in json.loads(text)["approvals"]]


def reader(step: str, kind: Any) -> _values.Decoder:
    """Reads a step's value. It is on record, so another attempt could not read it either."""
    decode = _values.decoder(kind)

    def read(text: str) -> Any:
        try:
            return decode(text)
        except ValueError as error:
            raise PermanentFailure(f"cannot read the value of step {step}: {error}") from None

    return read


def reader_for(step: str, function: Function, host: Host) -> _values.Decoder:
    """Reads what the function says that it returns, or else plain JSON values."""
    maker = function.func if isinstance(function, partial) else function
    try:
        if isinstance(maker, type):
            return reader(step, maker)
        return reader(step, hint(function, "return") if "return" in _annotations(maker) else Any)
    except Exception as error:
        cause = str(error).partition("\n")[0]
        host.log(f"[duely: step {step} gives plain JSON values, for want of a type: {cause}]\n")
        return reader(step, Any)


def _annotations(function: Function) -> dict[str, Any]:
    found = getattr(function, "__annotations__", None) if hasattr(function, "__code__") else None
    return getattr(type(function).__call__, "__annotations__", {}) if found is None else found
