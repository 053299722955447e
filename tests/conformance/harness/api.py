"""Duely's JSON API, within one namespace."""

import json
import ssl
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.process import NO_PROXY
from harness.waiting import PATIENCE, eventually

Json = dict[str, Any]

FINAL_STATES = {"succeeded", "failed", "cancelled", "skipped", "missed"}


class ApiError(Exception):
    """The server refused a call."""


def state(run_or_attempt: Json) -> str:
    """A state as the CLI writes it, such as `timed_out`."""
    return str(run_or_attempt["state"]).partition("_STATE_")[2].lower()


def attempt_states(run: Json) -> list[str]:
    return [state(attempt) for attempt in run["attempts"]]


@dataclass(frozen=True)
class Api:
    address: str
    namespace: str = "default"
    token: str = ""
    tls_ca: Path | None = None
    # Who calls, on a server without tokens.
    user: str = "tester"

    def post(self, method: str, **request: Any) -> Json:
        """Calls a method with exactly this request."""
        headers = {"content-type": "application/json", "x-duely-user": self.user}
        handlers: list[urllib.request.BaseHandler] = [NO_PROXY]
        if self.token:
            headers["authorization"] = f"Bearer {self.token}"
        if self.tls_ca:
            trust = ssl.create_default_context(cafile=self.tls_ca)
            handlers.append(urllib.request.HTTPSHandler(context=trust))
        url = f"{'https' if self.tls_ca else 'http'}://{self.address}/v1/rpc/{method}"
        call = urllib.request.Request(url, json.dumps(request).encode(), headers)
        try:
            with urllib.request.build_opener(*handlers).open(call, timeout=PATIENCE) as response:
                answer: Json = json.load(response)
        except urllib.error.HTTPError as error:
            raise ApiError(f"{method}: {error.read().decode()}") from None
        return answer

    def call(self, method: str, **request: Any) -> Json:
        """Calls a method in the namespace."""
        return self.post(method, namespace=self.namespace, **request)

    def leader(self) -> str:
        """The leader's name, or nothing while there is none or the server does not answer."""
        try:
            return str(self.call("GetStatus")["leader"])
        except (ApiError, OSError):
            return ""

    def define(self, name: str, **fields: Any) -> None:
        """Applies a job, with the fields of a job file. By default it runs the handler `name`."""
        # A slow machine must not lose an attempt unless the test asks for that.
        job = {"name": name, "lost_after": "10m", **fields}
        if "steps" not in job:
            job.setdefault("run", {"handler": name})
        checked = self.call("CheckJobs", text=json.dumps(job))
        assert not checked["errors"], checked["errors"]
        self.call("Apply", jobs=[checked["jobs"][0]["spec"]])

    def submit(self, job: str, value: Any = None, **submission: Any) -> str:
        """Submits a run with `value` as its input, and returns its id."""
        if value is not None:
            submission["input"] = json.dumps(value)
        return str(self.call("Submit", runs=[{"job": job, **submission}])["runs"][0]["id"])

    def start(self, handler: str, value: Any = None, **fields: Any) -> str:
        """Defines a job for the handler, and submits a run of it."""
        self.define(handler, **fields)
        return self.submit(handler, value)

    def run(self, run_id: str) -> Json:
        return self.call("GetRun", id=run_id)

    def wait(self, run_id: str, wanted: str) -> Json:
        """Waits until a run has ended, which it must do in the state `wanted`."""

        def ended() -> Json | None:
            run = self.call("GetRun", id=run_id, wait="5s")
            return run if state(run) in FINAL_STATES else None

        run = eventually(f"{run_id} to end", ended)
        assert state(run) == wanted, json.dumps(run, indent=2)[:5000]
        return run

    def result(self, run_id: str) -> Any:
        """Waits for a run to succeed, and returns its result."""
        return json.loads(self.wait(run_id, "succeeded")["result"] or "null")

    def error(self, run_id: str) -> str:
        """Waits for a run to fail in its first attempt, and returns that attempt's error."""
        [attempt] = self.wait(run_id, "failed")["attempts"]
        return str(attempt["error"])

    def steps(self, run_id: str) -> dict[str, Json]:
        """A run's steps by name, in the order in which they were recorded."""
        return {step["name"]: step for step in self.call("ListSteps", id=run_id)["steps"]}

    def wait_step(self, run_id: str, name: str, wanted: str) -> Json:
        def reached() -> Json | None:
            run = self.run(run_id)
            step = self.steps(run_id).get(name)
            if step and state(step) == wanted:
                return step
            assert state(run) not in FINAL_STATES, json.dumps(run, indent=2)[:5000]
            return None

        return eventually(f"the step {name} of {run_id} to be {wanted}", reached)

    def wait_suspended(self, run_id: str, name: str) -> Json:
        """Waits until a run has given its slot back to wait for this step, and returns the step."""
        step = self.wait_step(run_id, name, "waiting")
        eventually(f"{run_id} to wait", lambda: state(self.run(run_id)) == "waiting")
        return step

    def signal(self, run_id: str, name: str, value: Any = None, **fields: Any) -> Json:
        data = "" if value is None else json.dumps(value)
        return self.call("SendSignal", signal={"run": run_id, "name": name, "data": data, **fields})

    def resume(self, run_id: str, name: str, value: Any = None) -> None:
        """Sends a signal only once the run is suspended for it, so that its handler replays."""
        self.wait_suspended(run_id, name)
        self.signal(run_id, name, value)

    def log(self, run_id: str) -> str:
        """Waits for a run to end, and returns its whole log."""
        text, cursor = "", ""

        def finished() -> bool:
            nonlocal text, cursor
            page = self.call("GetLogs", id=run_id, cursor=cursor, wait="5s")
            text += "".join(piece["text"] for piece in page["logs"])
            cursor = page["cursor"]
            return bool(page["finished"] and not page["more"])

        eventually(f"the log of {run_id} to end", finished)
        return text

    def worker(self, name: str) -> Json | None:
        workers: list[Json] = self.call("ListWorkers")["workers"]
        return next((worker for worker in workers if worker["name"] == name), None)

    def wait_worker(self, name: str, wanted: str = "ready") -> Json:
        def listed() -> Json | None:
            worker = self.worker(name)
            return worker if worker and state(worker) == wanted else None

        return eventually(f"{name} to be {wanted}", listed)
