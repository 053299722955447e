"""`/healthz` and `/readyz`, for an orchestrator."""

import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from duely._errors import SettingsError


def serve(address: tuple[str, int], problem: Callable[[], str]) -> Callable[[], None]:
    """`problem` says why the worker is not ready. Returns the function that stops serving."""

    class Probe(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/healthz":
                    status, text = 200, "ok"
                case "/readyz":
                    why = problem()
                    status, text = (503, why) if why else (200, "ok")
                case _:
                    status, text = 404, "there are only /healthz and /readyz"
            body = f"{text}\n".encode()
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

    try:
        server = Server(address, Probe)
    except OSError as error:
        where = f"{address[0]}:{address[1]}"
        raise SettingsError(f"listen: cannot listen on {where}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="duely-probes", daemon=True).start()

    def stop() -> None:
        server.shutdown()
        server.server_close()

    return stop
