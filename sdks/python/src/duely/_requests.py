"""What each of a client's operations asks and makes of the answers, with no I/O.

An operation is a generator: it yields requests and is sent their answers. So `Client` and
`AsyncClient` share every rule.
"""

import math
import time
import uuid
from collections.abc import Generator, Iterable
from datetime import timedelta
from typing import Any, TypeVar

from duely import _values
from duely._durations import Duration, seconds
from duely._errors import RefusedError, RunFailedError
from duely._events import Emitted, emitted
from duely._functions import Function, job_name, result_type
from duely._masters import Request
from duely._runs import NewRun, Run, RunFilter, Signalled, Step, Submitted, run_filter, submission
from duely.v1 import api_pb2, event_pb2, run_pb2, step_pb2

T = TypeVar("T")
Operation = Generator[Request, Any, T]

_LONGEST_POLL = 20.0
# A quick run's result comes with the answer to its submission. That waits only briefly, because
# until then a failover would leave the caller without the run's id.
_SUBMIT_WAIT = 0.1
# How long past a caller's timeout an answer may take to arrive.
_TRANSIT = 1.0
_LARGEST_PAGE = 1000
# The first format with a run's tags and priority, and with finding runs by tag, key or parameter.
_TAGS_FORMAT = 2


class FormatCheck:
    """Keeps a request away from older masters, which would ignore a part of it."""

    def __init__(self) -> None:
        # Once a cluster has stored something of the format, no older master can join it.
        self.is_stored = False

    def require(self, fields: str) -> Operation[None]:
        if self.is_stored:
            return
        who = yield Request("WhoAmI", api_pb2.Everything(), api_pb2.WhoAmIResponse)
        if who.format < _TAGS_FORMAT:
            cause = "this cluster has a master of an older release, which would ignore them"
            raise RefusedError(f"{fields}: {cause}; upgrade the masters", "failed_precondition")


def submit_all(
    namespace: str, formats: FormatCheck, runs: Iterable[NewRun]
) -> Operation[list[Submitted]]:
    message = api_pb2.SubmitRequest(namespace=namespace, runs=map(submission, runs))
    if not message.runs:
        return []
    answer = yield from _submit(formats, message)
    return [Submitted(run.id, run.duplicate) for run in answer.runs]


def _submit(
    formats: FormatCheck, message: api_pb2.SubmitRequest
) -> Operation[api_pb2.SubmitResponse]:
    repeatable = all(run.key for run in message.runs)
    is_newer = any(run.tags or run.HasField("priority") for run in message.runs)
    if is_newer:
        yield from formats.require("tags and priority")
    request = Request("Submit", message, api_pb2.SubmitResponse, repeatable)
    answer: api_pb2.SubmitResponse = yield request
    if is_newer and not any(run.duplicate for run in answer.runs):
        formats.is_stored = True
    return answer


def emit(namespace: str, name: str, data: object, id: str | None) -> Operation[Emitted]:
    text = "" if data is None else _values.encode("the data", data)
    event = event_pb2.Emission(name=name, data=text, id=id or "")
    message = api_pb2.EmitRequest(namespace=namespace, event=event)
    return emitted((yield Request("Emit", message, api_pb2.EmitResponse, repeatable=bool(id))))


def find_runs(
    namespace: str, formats: FormatCheck, wanted: RunFilter, limit: int
) -> Operation[list[Run]]:
    if limit < 1:
        raise ValueError(f"limit: must be at least 1, but is {limit}")
    message = api_pb2.ListRunsRequest(namespace=namespace, filter=run_filter(wanted))
    if message.filter.key or message.filter.tags or message.filter.params:
        yield from formats.require("key, tags and params")
    # A run that ends meanwhile comes again on a later page.
    found: dict[str, Run] = {}
    while True:
        message.limit = min(limit - len(found), _LARGEST_PAGE)
        answer = yield Request("ListRuns", message, api_pb2.ListRunsResponse)
        found.update((run.id, Run(run)) for run in answer.runs)
        message.page = answer.next_page
        if not message.page or len(found) >= limit:
            return list(found.values())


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
    return _result_of((yield from wait(namespace, run_id, timeout)), decode)


def _result_of(run: Run, decode: _values.Decoder) -> Any:
    if run.state != "succeeded":
        raise RunFailedError(run)
    try:
        return decode(run.proto.result or "null")
    except ValueError as error:
        raise ValueError(f"cannot read the result of run {run.id}: {error}") from None


def call(
    namespace: str, formats: FormatCheck, run: NewRun, returns: Any, timeout: Duration | None
) -> Operation[Any]:
    if returns is None:
        returns = result_type(run.job)
    # A bad argument must be refused before there is a run.
    decode = _values.decoder(returns)
    patience = math.inf if timeout is None else seconds("timeout", timeout)
    message = api_pb2.SubmitRequest(namespace=namespace, runs=[submission(run)])
    message.wait.nanos = int(min(_SUBMIT_WAIT, patience) * 1e9)
    began = time.monotonic()
    [submitted] = (yield from _submit(formats, message)).runs
    if submitted.HasField("run"):
        return _result_of(Run(submitted.run), decode)
    left = None if timeout is None else max(began + patience - time.monotonic(), 0)
    return _result_of((yield from wait(namespace, submitted.id, left)), decode)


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


def signal(
    namespace: str, name: str, data: object, id: str | None, **target: str
) -> Operation[Signalled]:
    text = "" if data is None else _values.encode("the data", data)
    # With an id, the request is safe to repeat.
    sent = step_pb2.Signal(name=name, data=text, id=id or uuid.uuid4().hex, **target)
    message = api_pb2.SendSignalRequest(namespace=namespace, signal=sent)
    answer = yield Request("SendSignal", message, api_pb2.SendSignalResponse)
    return Signalled(answer.run, answer.duplicate and bool(id))


def decide(namespace: str, method: str, run_id: str, name: str, note: str) -> Operation[Step]:
    message = api_pb2.DecideRequest(namespace=namespace, id=run_id, step=name, note=note)
    return Step((yield Request(method, message, step_pb2.RunStep, repeatable=False)))


def steps(namespace: str, run_id: str, name: str = "") -> Operation[list[Step]]:
    found: list[Step] = []
    page = ""
    while True:
        message = api_pb2.ListStepsRequest(namespace=namespace, id=run_id, page=page, name=name)
        answer = yield Request("ListSteps", message, api_pb2.ListStepsResponse)
        found.extend(map(Step, answer.steps))
        if not (page := answer.next_page):
            return found


def step(namespace: str, run_id: str, name: str) -> Operation[Step | None]:
    found = yield from steps(namespace, run_id, name)
    return next((step for step in found if step.name == name), None)


def retry(namespace: str, run_id: str, from_step: str | None) -> Operation[None]:
    if from_step is None:
        whole = api_pb2.RunRequest(namespace=namespace, id=run_id)
        yield Request("RetryRun", whole, run_pb2.Run, repeatable=False)
    else:
        part = api_pb2.RetryFromRequest(namespace=namespace, id=run_id, step=from_step)
        yield Request("RetryFrom", part, run_pb2.Run, repeatable=False)
