"""Child processes that a test can harm, and that never outlive it."""

import contextlib
import os
import signal
import socket
import subprocess
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.waiting import PATIENCE, eventually

# Ignores the machine's proxy settings, since everything here is on loopback.
NO_PROXY = urllib.request.ProxyHandler({})


class Process:
    """A running program whose output goes to `log_path`. It sees no `DUELY_` variable but `env`."""

    def __init__(self, command: Sequence[str], log_path: Path, env: Mapping[str, str]) -> None:
        self.command = command
        self.log_path = log_path
        self._env = {k: v for k, v in os.environ.items() if not k.startswith("DUELY_")} | dict(env)
        self._start()

    def _start(self) -> None:
        with self.log_path.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def is_running(self) -> bool:
        return self._child.poll() is None

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def wait_log(self, text: str) -> None:
        eventually(f"{self.log_path.name} to say {text!r}", lambda: text in self.log())

    def terminate(self) -> None:
        self._child.terminate()

    def kill(self) -> None:
        """Kills it, with the processes that it has started."""
        if self._child.returncode is None:
            os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()

    def restart(self) -> None:
        self.kill()
        self._start()

    def wait(self) -> int:
        """Waits for its end, and returns its exit code."""
        return self._child.wait(PATIENCE)


class Ports(contextlib.ExitStack):
    """Loopback addresses that stay reserved until this is closed."""

    def address(self) -> str:
        # The kernel gives a bound port to nobody who asks for any port. A program that asks for
        # this one gets it, since both sockets allow reuse and this one never listens.
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"
