"""An application: jobs and handlers, and the worker that runs them."""

import inspect
import signal
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from typing_extensions import Unpack

from duely._errors import DeclarationError, DuelyError, SettingsError
from duely._functions import Function, Phase, describe, job_name
from duely._registry import Registry
from duely._worker import child, signals
from duely._worker.settings import Options, Settings
from duely._worker.worker import Worker
from duely.worker.v1 import worker_pb2 as pb

F = TypeVar("F", bound=Function)


class App:
    """Collects jobs and handlers. Its decorators return the function as it is.

    `name` owns the jobs that the application declares. With `take_over`, they replace jobs of the
    same names that belong to a file or to another application.
    """

    def __init__(self, name: str, *, take_over: bool = False) -> None:
        if not isinstance(name, str) or not name:
            raise DeclarationError(f"App: name: must be a text that is not empty, not {name!r}")
        self.name = name
        self._registry = Registry(name, take_over)

    def job(
        self, name: str | None = None, *, process: bool = False, **fields: Any
    ) -> Callable[[F], F]:
        """Declares a job that runs the function, with any fields of a job file.

        With `process`, each attempt runs in a process of the worker's pool, which can be killed.
        """
        _require_call("job", name)

        def register(function: F) -> F:
            where, chosen = describe(function), _name(function, name)
            if "run" in fields:
                raise DeclarationError(f"{where}: run: the job runs this function; leave it out")
            run = {} if "steps" in fields else {"run": {"handler": chosen}}
            self._registry.add_job(where, chosen, fields | run)
            self._registry.add_handler(chosen, pb.PHASE_MAIN, function, process)
            return function

        return register

    def handler(self, name: str | None = None, *, process: bool = False) -> Callable[[F], F]:
        """Offers the function to jobs that are declared elsewhere, as `run: {handler: NAME}`."""
        _require_call("handler", name)
        return self._register(name, pb.PHASE_MAIN, process)

    def split(self, job: str | Function, *, process: bool = False) -> Callable[[F], F]:
        """Makes the function the split of a map job. It yields the items."""
        return self._register(job_name(job), pb.PHASE_SPLIT, process)

    def reduce(self, job: str | Function, *, process: bool = False) -> Callable[[F], F]:
        """Makes the function the reduce of a map job. It reads `ctx.outcomes()`."""
        return self._register(job_name(job), pb.PHASE_REDUCE, process)

    def declare(self, name: str, **fields: Any) -> None:
        """Declares a job that has no function of its own, such as a pipeline."""
        caller = inspect.stack(0)[1]
        self._registry.add_job(f"{name} ({caller.filename}:{caller.lineno})", name, fields)

    def worker(self, **options: Unpack[Options]) -> Worker:
        """A worker that runs in the background of a larger program. Use it in `with`."""
        child.end_import()
        return Worker(self._registry, Settings(options))

    def run(self, **options: Unpack[Options]) -> None:
        """Applies the jobs, and works until SIGTERM, SIGINT or `duely worker drain`.

        An option that is not given comes from its `DUELY_` variable. If the worker cannot start,
        this prints the reason and exits the program.
        """
        try:
            worker = self.worker(**options)
            with signals.handled(worker.drain, signal.SIGTERM, signal.SIGINT):
                worker.start()
                worker.join()
        except DuelyError as error:
            for line in str(error).splitlines():
                print(f"error: {line}", file=sys.stderr)
            wrong = isinstance(error, SettingsError | DeclarationError)
            raise SystemExit(2 if wrong else 1) from None

    def _register(self, name: str | None, phase: Phase, process: bool) -> Callable[[F], F]:
        def register(function: F) -> F:
            self._registry.add_handler(_name(function, name), phase, function, process)
            return function

        return register


def _name(function: Function, given: str | None) -> str:
    return getattr(function, "__name__", "") if given is None else given


def _require_call(decorator: str, name: object) -> None:
    if callable(name):
        raise DeclarationError(f"{describe(name)}: write @app.{decorator}(), with parentheses")
