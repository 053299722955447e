"""An SDK's sample worker, and the files through which a test steers its handlers."""

import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.process import NO_PROXY, Process
from harness.waiting import PATIENCE, eventually


class Sample(Process):
    def __init__(self, command: Sequence[str], directory: Path, env: Mapping[str, str]) -> None:
        self.name = env["DUELY_NAME"]
        self._probe = f"http://{env['DUELY_LISTEN']}/readyz"
        super().__init__(command, directory / f"{self.name}.log", env)

    def is_healthy(self) -> bool:
        assert self.is_running, f"{self.name} has exited"
        try:
            urllib.request.build_opener(NO_PROXY).open(self._probe, timeout=PATIENCE).close()
        except OSError:
            return False
        return True

    def wait_healthy(self) -> None:
        eventually(f"{self.name} to be healthy", self.is_healthy)

    def wait_unhealthy(self) -> None:
        eventually(f"{self.name} to be unhealthy", lambda: not self.is_healthy())

    def refusal(self) -> str:
        """Waits for it to exit with an error, and returns what it printed."""
        assert self.wait() != 0
        return self.log()


@dataclass(frozen=True)
class Trace:
    """The file to which `hold`, `deaf` and `lock_twice` append what they do."""

    path: Path

    def input(self, **fields: Any) -> dict[str, Any]:
        return {"file": str(self.path), **fields}

    def lines(self) -> list[str]:
        return self.path.read_text().split("\n")[:-1] if self.path.exists() else []

    def events(self) -> list[str]:
        """The first word of each line."""
        return [line.split()[0] for line in self.lines()]

    def tokens(self) -> list[int]:
        """The fencing token of each named lock that it has had."""
        return [int(line.split()[1]) for line in self.lines() if line.startswith("locked ")]

    def wait(self, *events: str) -> None:
        """Waits for as many events as these, which must be these."""
        eventually(f"{events} in {self.path.name}", lambda: len(self.events()) >= len(events))
        assert self.events()[: len(events)] == list(events), self.lines()

    def go(self) -> None:
        Path(f"{self.path}.go").touch()

    def release(self) -> None:
        Path(f"{self.path}.release").touch()
