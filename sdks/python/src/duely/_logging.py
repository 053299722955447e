"""Sends what a handler logs with `logging` to its attempt's log."""

import logging

from duely._context import current

logger = logging.getLogger("duely")


class AttemptHandler(logging.Handler):
    """Passes over the records that are made outside an attempt."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))

    def handle(self, record: logging.LogRecord) -> bool:
        # With no lock of its own: the worker logs under the mutex that `emit` waits for.
        self.emit(record)
        return True

    def emit(self, record: logging.LogRecord) -> None:
        context = current.get()
        if context is not None:
            try:
                context.log(self.format(record))
            except Exception:
                self.handleError(record)


attempts = AttemptHandler()


def capture() -> None:
    """Leaves the program's own set-up alone. With none, it logs INFO and above."""
    root = logging.getLogger()
    if not root.handlers:
        console = logging.StreamHandler()
        console.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        # An attempt's records may hold secrets, which are masked only in its own log.
        console.addFilter(lambda _: current.get() is None)
        root.addHandler(console)
        if root.level == logging.WARNING:
            root.setLevel(logging.INFO)
    root.addHandler(attempts)
