"""Handlers with no server, through the test kit."""

import asyncio
import functools
import json
import logging
from dataclasses import dataclass
from datetime import datetime, timezone
from decimal import Decimal
from typing import Any

import pydantic
import pytest

from duely import Failure, ItemOutcome, PermanentFailure
from duely._values import decoder
from duely.testing import run_handler, run_handler_async


@dataclass
class Line:
    price: Decimal


@dataclass
class Order:
    id: int
    lines: list[Line]


class Person(pydantic.BaseModel):
    first_name: str = pydantic.Field(alias="firstName")
    born: datetime


def test_dataclasses_and_models_go_in_and_out():
    def same_order(ctx, order: "Order") -> Order:
        assert isinstance(order.lines[0], Line)
        return order

    async def same_person(ctx, person: Person) -> Person:
        return person

    order = Order(2**64 + 1, [Line(Decimal("12345678901234567890.10"))])
    assert repr(run_handler(same_order, order).value) == repr(order)
    person = Person(firstName="Ada", born=datetime(1815, 12, 10, tzinfo=timezone.utc))
    assert run_handler(same_person, person).value == person


def test_input_that_does_not_fit_names_its_field():
    def take(ctx, order: Order):
        raise AssertionError("it must not run")

    with pytest.raises(PermanentFailure, match=r"input: lines\.0\.price: Field required"):
        run_handler(take, {"id": 1, "lines": [{}]})
    with pytest.raises(PermanentFailure, match="input: the run has none"):
        run_handler(take)


def test_no_input_gives_the_default_or_none():
    assert run_handler(lambda ctx, name="world": name).value == "world"
    assert run_handler(lambda ctx, name: [name]).value == [None]
    assert run_handler(lambda ctx: "ignored it", 5).value == "ignored it"


@pytest.mark.parametrize("value", [object(), float("nan"), [float("inf")], b"\xff", "\ud800"])
def test_a_result_that_is_not_json_fails_for_good(value):
    with pytest.raises(PermanentFailure, match="the result cannot be written as JSON"):
        run_handler(lambda ctx: value)


def test_the_limit_on_values_counts_bytes():
    assert run_handler(lambda ctx: "NaN" + "x" * ((8 << 20) - 5)).value.startswith("NaN")
    with pytest.raises(PermanentFailure, match="the result is over the limit of 8 MiB"):
        run_handler(lambda ctx: "é" * (4 << 20))
    with pytest.raises(PermanentFailure, match="the checkpoint is over the limit"):
        run_handler(lambda ctx: ctx.save_checkpoint("x" * 65536))


def test_the_context_follows_the_job_and_the_result_records_what_was_done(app):
    @app.job(stateful=True, lock="a", params={"region": "eu", "size": 1})
    def count(ctx):
        logging.getLogger("shop").info("in %s", ctx.params)
        logging.debug("too fine")
        ctx.progress(2, ctx.secret("KEY"))
        ctx.set_state((ctx.state or 0) + 1)
        ctx.save_checkpoint([ctx.checkpoint, ctx.job, ctx.fencing_token, ctx.attempt_number])
        with ctx.lock("b"):
            raise Failure("not yet", retry_after=3)

    result = run_handler(
        count, check=False, state=4, checkpoint="c", secrets={"KEY": "k"}, attempt_number=2
    )
    assert result.log.startswith("INFO shop: in {") and result.log.count("\n") == 1
    assert "'region': 'eu'" in result.log and "'size': '1'" in result.log
    assert (result.progress, result.state, result.locks) == ([(1, "k")], 5, ["b"])
    assert result.checkpoint == ["c", "count", 1, 2]
    assert result.error.retry_after == 3


@pytest.mark.parametrize(
    ("handler", "message"),
    [
        (lambda ctx: ctx.set_state(1), "stateful"),
        (lambda ctx: ctx.secret("KEY"), "does not list KEY"),
        (lambda ctx: ctx.emit(1), "only the split"),
        (lambda ctx: ctx.outcomes(), "only the reduce"),
        (lambda ctx: asyncio.sleep(0), "async def"),
    ],
)
def test_what_can_never_work_is_not_retried(handler, message):
    with pytest.raises(PermanentFailure, match=message):
        run_handler(handler)


def test_a_busy_lock_times_out_and_a_plain_with_is_refused_on_the_event_loop():
    def plain(ctx):
        with ctx.lock("a", timeout=1):
            pass

    async def mistaken(ctx):
        plain(ctx)

    with pytest.raises(TimeoutError):
        run_handler(plain, busy_locks=["a"])
    with pytest.raises(RuntimeError, match="async with"):
        run_handler(mistaken)


def test_splits_and_reduces(app):
    @app.split("job")
    async def split(ctx, count: int):
        await ctx.emit("first")
        for n in range(count):
            yield n

    @app.reduce("job")
    def reduce(ctx) -> Decimal:
        return sum(o.result.price for o in ctx.outcomes(int, Line) if o.succeeded)

    assert run_handler(split, 4500).items == ["first", *range(4500)]
    outcomes = [ItemOutcome(1, "succeeded", Line(Decimal("0.1"))), ItemOutcome(2, "failed")]
    assert run_handler(reduce, outcomes=outcomes).value == Decimal("0.1")


def test_a_wrapped_async_handler_runs_in_an_async_test():
    async def inner(ctx, n: int):
        await ctx.cancelled()
        return n

    @functools.wraps(inner)
    def wrapper(*arguments):
        return inner(*arguments)

    assert asyncio.run(run_handler_async(wrapper, "3", cancelled=True)).value == 3


@pytest.mark.parametrize(
    "text",
    [
        "12345678901234567890123",
        "0.1e-320",
        '{"a": 1, "a": -0.0}',
        r'"\ud800"',
        "[" * 400 + "]" * 400,
    ],
    ids=len,
)
def test_plain_values_are_read_as_python_reads_them(text):
    assert repr(decoder(Any)(text)) == repr(json.loads(text))
