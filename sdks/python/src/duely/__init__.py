"""Duely's Python SDK: write jobs as functions, run them in a worker, and submit runs."""

from duely._app import App
from duely._async_context import AsyncContext
from duely._client import AsyncClient, Client
from duely._context import Context
from duely._errors import (
    AttemptStopped,
    ChildFailedError,
    DeclarationError,
    DuelyError,
    Failure,
    LockError,
    PermanentFailure,
    RefusedError,
    RejectedError,
    RunCancelled,
    RunFailedError,
    SettingsError,
    StepError,
    StepFailedError,
    StepTimeoutError,
    UncertainError,
    UnreachableError,
)
from duely._events import Emitted, EventOutcome
from duely._fanout import ItemOutcome, Outcomes
from duely._lock import Lock
from duely._runs import NewRun, Run, Signalled, Step, Submitted
from duely._steps.plans import ApprovalRule, Retry
from duely._steps.results import Approver, Child, Winner
from duely._version import __version__
from duely._worker.worker import Worker

__all__ = [
    "App",
    "ApprovalRule",
    "Approver",
    "AsyncClient",
    "AsyncContext",
    "AttemptStopped",
    "Child",
    "ChildFailedError",
    "Client",
    "Context",
    "DeclarationError",
    "DuelyError",
    "Emitted",
    "EventOutcome",
    "Failure",
    "ItemOutcome",
    "Lock",
    "LockError",
    "NewRun",
    "Outcomes",
    "PermanentFailure",
    "RefusedError",
    "RejectedError",
    "Retry",
    "Run",
    "RunCancelled",
    "RunFailedError",
    "SettingsError",
    "Signalled",
    "Step",
    "StepError",
    "StepFailedError",
    "StepTimeoutError",
    "Submitted",
    "UncertainError",
    "UnreachableError",
    "Winner",
    "Worker",
    "__version__",
]
