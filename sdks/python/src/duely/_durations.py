"""Durations, as callers give them and as job files write them."""

import math
import re
from datetime import timedelta

Duration = timedelta | float
"""A `timedelta`, or a number of seconds."""

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h|d|w)")


def seconds(name: str, duration: Duration) -> float:
    """Checks the argument called `name`."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(value, int | float):
        raise TypeError(f"{name}: expected a timedelta or seconds, not {duration!r}")
    if not 0 <= value < math.inf:
        raise ValueError(f"{name}: must be finite and not negative, but is {duration}")
    return value


def parse(text: str) -> float:
    """The seconds in a text such as `1h30m`."""
    if not text or _PART.sub("", text):
        raise ValueError(f"expected a duration such as 20s or 1h30m, not {text!r}")
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))


def write(duration: timedelta) -> str:
    return f"{duration.total_seconds():.6f}".rstrip("0").rstrip(".") + "s"
