"""Waiting for a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Seconds to wait for what should happen at once; enough for an overloaded machine.
PATIENCE = 60.0


def eventually(what: str, check: Callable[[], T | None]) -> T:
    """Repeats `check` until it gives a true value, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (value := check()):
        assert time.monotonic() < deadline, f"waited {PATIENCE:.0f} s for {what}"
        time.sleep(0.03)
    return value
