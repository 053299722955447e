"""The fixture `duely_server`. pytest finds it wherever the SDK is installed."""

from collections.abc import Iterator

import pytest

from duely.testing import Server


@pytest.fixture
def duely_server() -> Iterator[Server]:
    """A real server with no jobs. `duely_server.start(app)` adds a worker, and gives a client."""
    with Server() as server:
        yield server
