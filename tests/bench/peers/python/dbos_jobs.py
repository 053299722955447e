"""DBOS's side. It is a library, so each caller runs its workflow itself, with no dispatch."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dbos import DBOS


def _add(total: int) -> int:
    return total + 1


def _count(steps: int) -> int:
    total = 0
    for _ in range(steps):
        total = add(total)
    return total


add = DBOS.step()(_add)
count = DBOS.workflow()(_count)


@contextmanager
def launched() -> Iterator[Callable[[int], int]]:
    database = os.environ["BENCH_POSTGRES"]
    DBOS(config={"name": "bench", "system_database_url": database, "log_level": "ERROR"})
    DBOS.launch()
    try:
        yield count
    finally:
        DBOS.destroy()
