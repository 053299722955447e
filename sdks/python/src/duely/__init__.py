"""Duely's Python SDK: write jobs as functions, run them in a worker, and submit runs."""

from duely._app import App
from duely._client import AsyncClient, Client
from duely._context import Context
from duely._errors import (
    AttemptStopped,
    DeclarationError,
    DuelyError,
    Failure,
    LockError,
    PermanentFailure,
    RefusedError,
    RunFailedError,
    SettingsError,
    UncertainError,
    UnreachableError,
)
from duely._fanout import ItemOutcome, Outcomes
from duely._lock import Lock
from duely._runs import NewRun, Run, Submitted
from duely._version import __version__
from duely._worker.worker import Worker

__all__ = [
    "App",
    "AsyncClient",
    "AttemptStopped",
    "Client",
    "Context",
    "DeclarationError",
    "DuelyError",
    "Failure",
    "ItemOutcome",
    "Lock",
    "LockError",
    "NewRun",
    "Outcomes",
    "PermanentFailure",
    "RefusedError",
    "Run",
    "RunFailedError",
    "SettingsError",
    "Submitted",
    "UncertainError",
    "UnreachableError",
    "Worker",
    "__version__",
]
