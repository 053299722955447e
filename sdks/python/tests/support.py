import http.client
import os
import socket
import subprocess
import time
from pathlib import Path

SDK = Path(__file__).resolve().parents[1]
ROOT = SDK.parents[1]
PATIENCE = 60


def program(name):
    return Path(os.environ["DUELY_PROGRAM"]).with_name(name)


def until(condition):
    end = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.02)
    return value


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def probe(address, path):
    connection = http.client.HTTPConnection(address, timeout=PATIENCE)
    try:
        connection.request("GET", path)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()
    except OSError:
        return None, ""
    finally:
        connection.close()


def ready(address):
    return probe(address, "/readyz")[0] == 200


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Process(subprocess.Popen):
    def __init__(self, command, directory, log, variables):
        self.log = log
        with log.open("wb") as file:
            super().__init__(
                command, cwd=directory, env=os.environ | variables, stdout=file, stderr=file
            )

    @property
    def output(self):
        return self.log.read_text()

    def wait_for(self, text):
        until(lambda: self.poll() is not None or text in self.output)
        assert text in self.output
        return self

    def serving(self):
        return self.wait_for("serves the queue")
