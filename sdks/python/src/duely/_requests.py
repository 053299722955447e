"""What each of a client's operations asks and makes of the answers, with no I/O.

An operation is a generator: it yields requests and is sent their answers. So `Client` and
`AsyncClient` share every rule.
"""

import time
from collections.abc import Generator, Iterable
from datetime import timedelta
from typing import Any, TypeVar

from duely import _values
from duely._durations import Duration, seconds
from duely._errors import RunFailedError
from duely._handler import Function, hint
from duely._masters import Request
from duely._registry import job_name, registration
from duely._runs import NewRun, Run, Submitted, submission
from duely.v1 import api_pb2, run_pb2

T = TypeVar("T")
Operation = Generator[Request, Any, T]

_LONGEST_POLL = 20.0
# How long past a caller's timeout an answer may take to arrive.
_TRANSIT = 1.0


def submit_all(namespace: str, runs: Iterable[NewRun]) -> Operation[list[Submitted]]:
    message = api_pb2.SubmitRequest(namespace=namespace, runs=map(submission, runs))
    if not message.runs:
        return []
    repeatable = all(run.key for run in message.runs)
    answer = yield Request("Submit", message, api_pb2.SubmitResponse, repeatable)
    return [Submitted(run.id, run.duplicate) for run in answer.runs]


def get_run(namespace: str, run_id: str) -> Operation[Run]:
    message = api_pb2.GetRunRequest(namespace=namespace, id=run_id)
    return Run((yield Request("GetRun", message, run_pb2.Run)))


def wait(namespace: str, run_id: str, timeout: Duration | None) -> Operation[Run]:
    end = None if timeout is None else time.monotonic() + seconds("timeout", timeout)
    while True:
        poll = _LONGEST_POLL if end is None else min(_LONGEST_POLL, max(end - time.monotonic(), 0))
        message = api_pb2.GetRunRequest(namespace=namespace, id=run_id)
        message.wait.FromTimedelta(timedelta(seconds=poll))
        deadline = None if end is None else end + _TRANSIT
        run = Run((yield Request("GetRun", message, run_pb2.Run, deadline=deadline)))
        if run.has_ended:
            return run
        if end is not None and time.monotonic() >= end:
            why = f": {run.reason}" if run.reason else ""
            raise TimeoutError(f"run {run.id} of {run.job} is still {run.state}{why}")


def result(namespace: str, run_id: str, returns: Any, timeout: Duration | None) -> Operation[Any]:
    decode = _values.decoder(Any if returns is None else returns)
    run = yield from wait(namespace, run_id, timeout)
    if run.state != "succeeded":
        raise RunFailedError(run)
    try:
        return decode(run.proto.result or "null")
    except ValueError as error:
        raise ValueError(f"cannot read the result of run {run_id}: {error}") from None


def call(namespace: str, run: NewRun, returns: Any, timeout: Duration | None) -> Operation[Any]:
    known = registration(run.job)
    if returns is None and callable(run.job) and known and not known.fans_out:
        returns = hint(run.job, "return")
    # A bad argument must be refused before there is a run.
    _values.decoder(Any if returns is None else returns)
    seconds("timeout", timeout or 0)
    [submitted] = yield from submit_all(namespace, [run])
    return (yield from result(namespace, submitted.id, returns, timeout))


def cancel(namespace: str, run_id: str) -> Operation[None]:
    message = api_pb2.CancelRequest(namespace=namespace, id=run_id)
    yield Request("Cancel", message, api_pb2.CancelResponse)


def cancel_key(namespace: str, job: str | Function, key: str) -> Operation[str]:
    target = run_pb2.RunKey(job=job_name(job), key=key)
    message = api_pb2.CancelRequest(namespace=namespace, key=target)
    answer = yield Request("Cancel", message, api_pb2.CancelResponse)
    return api_pb2.CancelOutcome.Name(answer.outcome).removeprefix("CANCEL_OUTCOME_").lower()


def logs(namespace: str, run_id: str) -> Operation[str]:
    run = yield from get_run(namespace, run_id)
    parts: list[str] = []
    cursor = ""
    while True:
        message = api_pb2.GetLogsRequest(namespace=namespace, id=run_id, cursor=cursor)
        # The end of a log can arrive after the end of its run.
        message.wait.FromSeconds(1 if run.has_ended else 0)
        answer = yield Request("GetLogs", message, api_pb2.GetLogsResponse)
        parts.extend(log.text for log in answer.logs)
        cursor = answer.cursor
        if not answer.more and (answer.finished or not run.has_ended or not answer.logs):
            return "".join(parts)
