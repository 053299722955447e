"""The kinds of work, as a Python caller measures them."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

STEPS = 10
CALLERS = 64
SECONDS = 3.0
# The share of each measurement that is left out at its start.
WARM_UP = 0.25

Stamp = tuple[int, float]
"""What a task of a backlog returns: how many its worker had begun before it, and the time."""


@dataclass(frozen=True)
class Figure:
    """A median in milliseconds, with its 99th percentile, or else a rate."""

    value: float
    p99: float | None = None

    def __str__(self) -> str:
        return f"{self.value:,.0f}" if self.p99 is None else f"{self.value:.2f} ({self.p99:.1f})"


def one_by_one(call: Callable[[], object]) -> Figure:
    spans, _, _ = _spans(call, 1)
    times = [(ended - began) * 1000 for began, ended in spans]
    percentiles = statistics.quantiles(times, n=100, method="inclusive")
    return Figure(percentiles[49], percentiles[98])


def steps(work: str, count: Callable[[int], int]) -> Figure:
    """`count` runs a workflow of so many steps, each of which adds 1, and gives the sum."""

    def call() -> None:
        total = count(STEPS)
        assert total == STEPS, total

    if work == "ten-steps":
        return one_by_one(call)
    spans, warm, end = _spans(call, CALLERS)
    # Slow calls end in waves, so one that lies partly outside the time counts for its part within.
    shares = ((min(ended, end) - max(began, warm)) / (ended - began) for began, ended in spans)
    return Figure(STEPS * sum(shares) / (end - warm))


def drain(first: Callable[[], Stamp], last: Callable[[], Stamp], backlog: int) -> Figure:
    """Takes the results of the backlog's first and last task."""
    (high, ended), (low, began) = last(), first()
    assert high - low > 0.9 * backlog, f"only tasks {low} to {high} of {backlog} lie between them"
    return Figure((high - low) / (ended - began))


def _spans(
    call: Callable[[], object], callers: int
) -> tuple[list[tuple[float, float]], float, float]:
    """When each call after the warm-up began and ended, and the same for the whole measurement."""
    # This one waits for the worker to start.
    call()
    end = time.perf_counter() + SECONDS
    warm = end - SECONDS * (1 - WARM_UP)

    def caller(_: int) -> list[tuple[float, float]]:
        spans = []
        while (began := time.perf_counter()) < end:
            call()
            spans.append((began, time.perf_counter()))
        return spans

    with ThreadPoolExecutor(callers) as pool:
        each = list(pool.map(caller, range(callers)))
    return [span for own in each for span in own if span[1] > warm], warm, end
