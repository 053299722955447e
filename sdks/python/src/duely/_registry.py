"""The handlers and the jobs of an application."""

import inspect
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

from duely import _durations
from duely._context import PHASES
from duely._errors import DeclarationError
from duely._handler import Function, Handler, describe
from duely.worker.v1 import worker_pb2 as pb

Phase: TypeAlias = pb.Phase.ValueType

_ATTRIBUTE = "__duely__"
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")


@dataclass(frozen=True)
class Registration:
    """What a decorator notes on its function. `fields` are its job's, if that is known."""

    name: str
    phase: Phase
    fields: Mapping[str, Any]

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


@dataclass(frozen=True)
class Job:
    where: str
    fields: dict[str, Any]


class Registry:
    def __init__(self, owner: str, take_over: bool) -> None:
        self.owner = owner
        self.jobs: dict[str, Job] = {}
        self._take_over = take_over
        self._functions: dict[tuple[str, Phase], tuple[Function, bool]] = {}

    def add_handler(self, name: str, phase: Phase, function: Function, process: bool) -> None:
        _check_name(describe(function), name)
        if (name, phase) in self._functions:
            other = describe(self._functions[name, phase][0])
            raise DeclarationError(f"{describe(function)}: name: {other} is named {name} too")
        self._functions[name, phase] = (function, process)
        # A bound method takes no attribute, so its job goes by name only.
        if inspect.isfunction(function):
            fields = self.jobs[name].fields if name in self.jobs else {}
            setattr(function, _ATTRIBUTE, Registration(name, phase, fields))

    def add_job(self, where: str, name: str, fields: Mapping[str, object]) -> None:
        _check_name(where, name)
        if name in self.jobs:
            raise DeclarationError(f"{where}: name: {self.jobs[name].where} declares {name} too")
        written: dict[str, Any] = {"name": name}
        for field, value in fields.items():
            try:
                written[field] = json.loads(json.dumps(value, default=_write, allow_nan=False))
            except (TypeError, ValueError) as error:
                raise DeclarationError(f"{where}: {field}: {error}") from None
        self.jobs[name] = Job(where, written)

    def declaration(self) -> pb.Declaration:
        jobs = [json.dumps(job.fields, ensure_ascii=False) for job in self.jobs.values()]
        return pb.Declaration(owner=self.owner, jobs=jobs, take_over=self._take_over)

    def handlers(self) -> dict[tuple[str, Phase], Handler]:
        """Checks the functions. That waits until now, so that a type may follow its use."""
        handlers: dict[tuple[str, Phase], Handler] = {("noop", pb.PHASE_MAIN): Handler(_noop)}
        mistakes = self._missing_phases()
        for key, (function, process) in self._functions.items():
            try:
                handlers[key] = Handler(function, process=process)
            except DeclarationError as error:
                mistakes.append(str(error))
        if mistakes:
            raise DeclarationError("\n".join(mistakes))
        return handlers

    def explain(self, error: pb.DeclarationError) -> str:
        """The server's complaint, with the function that it concerns."""
        job = self.jobs.get(error.job)
        return f"{job.where if job else error.job or f'App({self.owner!r})'}: {error.message}"

    def _missing_phases(self) -> list[str]:
        needs = {"map": [pb.PHASE_SPLIT], "map_reduce": [pb.PHASE_SPLIT, pb.PHASE_REDUCE]}
        return [
            f"{job.where}: mode: it needs a function with @app.{PHASES[phase]}({name!r})"
            for name, job in self.jobs.items()
            if job.fields.get("run") == {"handler": name}
            for phase in needs.get(str(job.fields.get("mode")), [])
            if (name, phase) not in self._functions
        ]


def _noop(_: object) -> None:
    pass


def _check_name(where: str, name: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        rule = "must be 1 to 128 ASCII letters, digits, `-`, `_` and `.`"
        raise DeclarationError(f"{where}: name: {rule}, not {name!r}")


def _write(value: object) -> object:
    if isinstance(value, timedelta):
        return _durations.write(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, ZoneInfo):
        return value.key
    if isinstance(value, Mapping):
        return dict(value)
    if callable(value):
        return job_name(value)
    raise TypeError(f"a job's field cannot hold a {type(value).__name__}")
