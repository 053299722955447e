"""Restate's side: its server, and the service in `../restate`, which runs on Node."""

import http.client
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from servers import free_port, serving

# Kafka does not wait for the disk, so Restate's log does not have to either.
SETTINGS = """
base-dir = "{directory}/data"
bind-ip = "127.0.0.1"
advertised-host = "127.0.0.1"
bind-port = {fabric}
default-num-partitions = 2
disable-telemetry = true
log-filter = "warn"
admin.bind-address = "{admin}"
ingress.bind-address = "127.0.0.1:{ingress}"
log-server.rocksdb-disable-wal-fsync = true
"""
START_WAIT = 60


class Refused(Exception):
    pass


class Poster(threading.local):
    """Keeps a connection for each thread."""

    def __init__(self, address: str) -> None:
        self._connection = http.client.HTTPConnection(address)

    def post(self, path: str, value: object) -> Any:
        body = json.dumps(value).encode()
        self._connection.request("POST", path, body, {"content-type": "application/json"})
        response = self._connection.getresponse()
        text = response.read()
        if response.status >= 300:
            raise Refused(f"{path}: {response.status}: {text!r}")
        return json.loads(text)

    def post_when_ready(self, path: str, value: object) -> None:
        end = time.monotonic() + START_WAIT
        while True:
            try:
                self.post(path, value)
                return
            except (OSError, Refused):
                self._connection.close()
                if time.monotonic() > end:
                    raise
                time.sleep(0.2)


@contextmanager
def launched() -> Iterator[Callable[[int], int]]:
    installed = Path(os.environ["BENCH_RESTATE"])
    [program] = installed.glob("node_modules/@restatedev/restate-server-*/bin/restate-server")
    admin = f"127.0.0.1:{free_port()}"

    def server(port: int, directory: str) -> list[str]:
        file = Path(directory, "restate.toml")
        places = {"directory": directory, "admin": admin, "ingress": port, "fabric": free_port()}
        file.write_text(SETTINGS.format(**places))
        return [str(program), "--config-file", str(file)]

    def service(port: int, _: str) -> list[str]:
        return [
            str(installed / "node_modules/node/bin/node"),
            str(installed / "service.js"),
            str(port),
        ]

    os.environ["RESTATE_LOGGING"] = "ERROR"
    with serving(server) as address, serving(service) as endpoint:
        Poster(admin).post_when_ready("/deployments", {"uri": f"http://{endpoint}"})
        ingress = Poster(address)
        ingress.post_when_ready("/bench/count", 1)
        yield lambda steps: ingress.post("/bench/count", steps)
