"""What a handler raises, and what the SDK raises."""

from __future__ import annotations

from typing import TYPE_CHECKING

from duely._durations import Duration, seconds

if TYPE_CHECKING:
    from duely._runs import Run


class Failure(Exception):
    """Fails the attempt with this message. It is retried if the job has attempts left.

    `retry_after` is the least wait before the next attempt.
    """

    def __init__(self, message: str = "", *, retry_after: Duration = 0) -> None:
        super().__init__(message)
        self.retry_after = seconds("retry_after", retry_after)


class PermanentFailure(Failure):
    """Fails the attempt, and the task gets no other."""


class AttemptStopped(BaseException):
    """Ends a wait or a step when the attempt must stop, or gives its slot back.

    Like `asyncio.CancelledError`, it passes through `except Exception`.
    """


class RunCancelled(BaseException):
    """A cancelled run gets this from its first unfinished step. Catch it to undo earlier steps.

    It passes through `except Exception`, so that a handler does not carry on by mistake.
    """


class DuelyError(Exception):
    """The base of the errors that the SDK raises."""


class StepError(DuelyError):
    """A step ended without success. Every replay gets the same error from it."""

    def __init__(self, message: str, step: str = "", permanent: bool = False) -> None:
        super().__init__(message)
        self.step = step
        self.permanent = permanent
        """Whether the job's `retry` passes over an attempt that this error ends."""


class StepFailedError(StepError):
    """A step's function raised an exception in its last try, or the server refused the step."""


class ChildFailedError(StepError):
    """A child run did not succeed. `run_id` is `None` if it could not be started."""

    run_id: str | None = None


class StepTimeoutError(StepError, TimeoutError):
    """A wait reached its `timeout`."""


class RejectedError(StepError):
    """Somebody rejected an approval."""


class SettingsError(DuelyError, ValueError):
    """An argument or a `DUELY_` variable cannot be used."""


class DeclarationError(DuelyError):
    """A job or a handler is declared wrongly. Each line names a function and a field."""


class LockError(DuelyError):
    """The server refused a named lock, as it does to prevent a deadlock."""


class UnreachableError(DuelyError):
    """No master answered. A request that is not safe to repeat was not sent."""


class UncertainError(DuelyError):
    """The answer was lost, so the request may or may not have taken effect."""


class RefusedError(DuelyError):
    """A master refused. `code` is the API's error code, such as `not_found`."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message, code)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])


class RunFailedError(DuelyError):
    """An awaited run ended in another state than `succeeded`."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.run = run

    def __str__(self) -> str:
        run = self.run
        text = f"run {run.id} of {run.job} ended as {run.state}"
        if run.reason:
            text += f": {run.reason}"
        return text if run.error in text else f"{text}: {run.error}"
