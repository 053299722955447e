"""Values of 8 MiB, and of one byte more."""

import re

import pytest

from harness.api import ApiError
from harness.script import call, step, trying, wait

pytestmark = pytest.mark.shared_worker

# The length of a string whose JSON has 8 MiB.
LARGEST = (8 << 20) - len('""')
LIMIT = re.compile("8 MiB|8388608")


def test_the_largest_input_and_result(api):
    value = "x" * LARGEST
    is_unchanged = api.result(api.start("echo", value)) == value
    assert is_unchanged
    with pytest.raises(ApiError, match=LIMIT):
        api.submit("echo", value + "x")


def test_a_result_that_is_too_large_fails_for_good(api):
    api.define("text", retry={"attempts": 3})
    for size in [LARGEST + 1, 70_000_000]:
        error = api.error(api.submit("text", {"bytes": size}))
        assert "result" in error and LIMIT.search(error)


def test_the_largest_step_and_signal(api, script):
    run = script.start(step("big", bytes=LARGEST, length=True), wait("news", length=True))
    with pytest.raises(ApiError, match=LIMIT):
        api.signal(run, "news", "x" * (LARGEST + 1))
    api.resume(run, "news", "x" * LARGEST)
    assert api.result(run) == [LARGEST, LARGEST]
    assert script.ran() == ["big"]


def test_the_largest_input_and_result_of_a_child(api, script):
    api.define("echo")
    assert api.result(script.start(call("big", "echo", bytes=LARGEST, length=True))) == [LARGEST]


def test_a_step_that_gives_too_much_fails_at_once_and_can_be_caught(api, script):
    too_large = step("big", bytes=LARGEST + 1, retry={"attempts": 3, "backoff_ms": 10})
    [caught] = api.result(script.start(trying(too_large)))
    assert caught["error"] == "step" and LIMIT.search(caught["message"])
    assert script.ran() == ["big"]


def test_a_child_s_input_that_is_too_large_fails_for_good(api, script):
    api.define("echo")
    run = script.start(call("big", "echo", bytes=LARGEST + 1), retry={"attempts": 3})
    assert LIMIT.search(api.error(run))


def test_characters_survive_the_cuts_between_pieces(api, script):
    # Three bytes each, so that a cut at any power of two falls within one.
    value = "日" * 400_000
    run = script.start(step("text", value), wait("go"))
    api.resume(run, "go")
    is_unchanged = api.result(run) == [value, None]
    assert is_unchanged
