"""The handlers and the jobs of an application."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from duely import _durations
from duely._context import PHASES
from duely._errors import DeclarationError
from duely._functions import Function, Phase, Registration, describe, job_name, register
from duely._handler import Handler
from duely.worker.v1 import worker_pb2 as pb

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")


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
        self._job_functions: dict[str, Function] = {}

    def add_handler(self, name: str, phase: Phase, function: Function, process: bool) -> None:
        _check_name(describe(function), name)
        if (name, phase) in self._functions:
            other = describe(self._functions[name, phase][0])
            raise DeclarationError(f"{describe(function)}: name: {other} is named {name} too")
        self._functions[name, phase] = (function, process)
        fields = self.jobs[name].fields if name in self.jobs else {}
        if fields and phase == pb.PHASE_MAIN:
            self._job_functions[name] = function
        register(function, Registration(name, phase, fields, self._job_functions))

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
