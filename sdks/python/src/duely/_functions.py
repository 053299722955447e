"""What the SDK reads from a user's function: its place, its types and its job."""

import inspect
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from duely.worker.v1 import worker_pb2 as pb

Function = Callable[..., Any]
Phase: TypeAlias = pb.Phase.ValueType

_ATTRIBUTE = "__duely__"
# Reading an annotation takes longer than all the rest of a step.
_hints: "WeakKeyDictionary[Function, dict[str, Any]]" = WeakKeyDictionary()


def describe(function: Function) -> str:
    """Names a function, and says where it is."""
    name = getattr(function, "__qualname__", None) or repr(function)
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{name} ({code.co_filename}:{code.co_firstlineno})" if code else name


def hint(function: Function, name: str) -> Any:
    """One annotation, so that the others may name what is imported only for a type checker."""
    plain = function.__func__ if inspect.ismethod(function) else function
    known = _hints.setdefault(plain, {}) if inspect.isfunction(plain) else {}
    if name not in known:
        known[name] = _read_hint(function, name)
    return known[name]


def _read_hint(function: Function, name: str) -> Any:
    signature = inspect.signature(function)
    found = signature.return_annotation
    if name != "return":
        found = signature.parameters[name].annotation
    if found is signature.empty:
        return Any
    inner = inspect.unwrap(getattr(function, "func", function))
    holder = SimpleNamespace(__annotations__={name: found})
    return typing.get_type_hints(holder, getattr(inner, "__globals__", {}), None, True)[name]


def is_async(function: Function) -> bool:
    if inspect.iscoroutinefunction(function):
        return True
    # A plain wrapper around an async function still returns something to await.
    layers = (function, inspect.unwrap(function), type(function).__call__)
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in layers)


@dataclass(frozen=True)
class Registration:
    """What a decorator notes on its function. `fields` are its job's, if that is known."""

    name: str
    phase: Phase
    fields: Mapping[str, Any]
    app_jobs: Mapping[str, Function]
    """The function of each job that its application declares."""

    @property
    def fans_out(self) -> bool:
        """Whether a run's result is something else than what the function returns."""
        return "steps" in self.fields or self.fields.get("mode") not in (None, "single")


def registration(function: object) -> Registration | None:
    found = getattr(function, _ATTRIBUTE, None)
    return found if isinstance(found, Registration) else None


def job_name(job: str | Function) -> str:
    """The name of a job, given as that or as its function."""
    if isinstance(job, str):
        return job
    known = registration(job)
    if known is None:
        raise TypeError(f"expected a job's name, or a function with @app.job(), not {job!r}")
    return known.name


def register(function: Function, known: Registration) -> None:
    # A bound method takes no attribute, so its job goes by name only.
    if inspect.isfunction(function):
        setattr(function, _ATTRIBUTE, known)


def result_type(job: str | Function) -> Any:
    """The type of a run's result, as far as the job's function says."""
    known = registration(job)
    return hint(job, "return") if callable(job) and known and not known.fans_out else Any
