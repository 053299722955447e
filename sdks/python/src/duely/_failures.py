"""What becomes of an exception that ends a handler or a step's function."""

import asyncio
import traceback
from collections.abc import Iterator
from pathlib import Path

from duely._errors import AttemptStopped, Failure, PermanentFailure, RunCancelled, StepError
from duely._host import Host
from duely.worker.v1 import worker_pb2 as pb

_SDK = str(Path(__file__).parent)
_LONGEST_RETRY_AFTER = 86400


def failed(error: BaseException, host: Host) -> pb.Outcome:
    """The outcome for an exception. Its traceback goes to the attempt's log."""
    if is_cancellation(error):
        return pb.Outcome(ending=pb.ENDING_CANCELLED)
    parts = list(_parts(error))
    stops = all(isinstance(part, AttemptStopped | asyncio.CancelledError) for part in parts)
    if not (stops and host.stopped.is_set()):
        _log_traceback(error, host)

    # A task group wraps its steps' errors, and its own message says nothing of them.
    error = next((part for part in parts if isinstance(part, StepError)), error)
    is_permanent = isinstance(error, StepError) and error.permanent
    outcome = pb.Outcome(
        ending=pb.ENDING_FAILED, no_retry=is_permanent or isinstance(error, PermanentFailure)
    )
    try:
        message = str(error)
    except Exception:
        message = ""
    if isinstance(error, Failure):
        wait = getattr(error, "retry_after", 0)
        outcome.retry_after_us = int(min(wait, _LONGEST_RETRY_AFTER) * 1e6)
    elif message and not isinstance(error, StepError):
        message = f"{type(error).__name__}: {message}"
    outcome.error = (message or type(error).__name__).encode(errors="backslashreplace").decode()
    return outcome


def is_cancellation(error: BaseException) -> bool:
    return all(isinstance(part, RunCancelled) for part in _parts(error))


def _parts(error: BaseException) -> Iterator[BaseException]:
    """The exceptions within a group, which Python 3.10 has no class for, or else the error."""
    if any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
        for part in getattr(error, "exceptions", ()):
            yield from _parts(part)
    else:
        yield error


def _log_traceback(error: BaseException, host: Host) -> None:
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename.startswith(_SDK):
        frames = frames.tb_next
    if frames is None and isinstance(error, Failure):
        return
    told = traceback.TracebackException(type(error), error, frames, compact=True)
    # For a step's error, the call is what matters, and not the way from there to its record.
    while isinstance(error, StepError) and told.stack and told.stack[-1].filename.startswith(_SDK):
        told.stack.pop()
    host.log("".join(told.format()))
