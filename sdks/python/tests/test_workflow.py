"""Steps in the test kit, which is also how the rules of a handler's side are tested."""

import asyncio
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from functools import partial

import pytest
from pydantic import BaseModel

from duely import (
    Approver,
    ChildFailedError,
    DuelyError,
    Failure,
    PermanentFailure,
    RefusedError,
    RejectedError,
    RunCancelled,
    StepFailedError,
    Winner,
)
from duely.testing import ReplayError, Workflow, run_handler


@dataclass
class Charge:
    id: int
    amount: Decimal


class Parcel(BaseModel):
    sent: datetime


CHARGE = Charge(2**63 - 1, Decimal("0.10"))


def pay() -> Charge:
    return CHARGE


def broken():
    raise ValueError("no card")


def test_a_value_is_the_same_on_the_first_run_and_on_replay():
    parcel, seen = Parcel(sent=datetime(2030, 1, 1, tzinfo=timezone.utc)), []

    def handler(ctx):
        seen.append(
            [
                ctx.step("annotated", pay),
                ctx.step("partial", partial(pay)),
                ctx.step("class", Charge, CHARGE.id, CHARGE.amount),
                ctx.step("typed", lambda: [parcel], type=list[Parcel]),
                ctx.step("plain", lambda: (pay(), None)),
            ]
        )
        ctx.sleep("nap", 1)

    Workflow(handler, replay=False).result()
    plain = [{"id": CHARGE.id, "amount": "0.10"}, None]
    assert seen == [[CHARGE, CHARGE, CHARGE, [parcel], plain]] * 2


def test_a_return_type_that_cannot_be_read_gives_plain_values_and_says_so():
    class Response(dict):
        pass

    def fetch() -> Response:
        return Response(status=200)

    result = run_handler(lambda ctx: ctx.step("fetch", fetch))
    assert result.value == {"status": 200} and "step fetch gives plain JSON" in result.log


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda ctx: ctx.step("a", None), TypeError, "needs a function"),
        (lambda ctx: ctx.step("a\n", pay), PermanentFailure, "control character"),
        (lambda ctx: ctx.step("a", pay, retry={"tries": 2}), TypeError, "retry.tries: no such"),
        (lambda ctx: ctx.step("a", pay, retry={"attempts": 0}), ValueError, "retry.attempts"),
        (lambda ctx: ctx.step("a", pay, type=int), PermanentFailure, "value of step a"),
        (lambda ctx: ctx.step("a", object), StepFailedError, "cannot be written as JSON"),
        (lambda ctx: ctx.step("a", asyncio.sleep, 0), StepFailedError, "must be `async def`"),
        (lambda ctx: ctx.sleep("a", -1), ValueError, "duration: must be"),
        (lambda ctx: ctx.sleep_until("a", datetime(2030, 1, 1)), ValueError, "time zone"),
        (lambda ctx: ctx.approval("a", role="boss"), ValueError, "role: expected"),
        (lambda ctx: ctx.first("a"), ValueError, "at least one of"),
        (lambda ctx: ctx.first("a", signals="paid"), TypeError, "signals: expected a list"),
        (lambda ctx: ctx.call("a", "job", delay=1), TypeError, "delay: no such argument"),
        (lambda ctx: ctx.gather(1), TypeError, "takes functions"),
        (lambda ctx: ctx.step_key, RuntimeError, "only a step's function"),
        (lambda ctx: ctx.wait_for("a"), DuelyError, "test it with `Workflow`"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(call, error, text):
    with pytest.raises(error, match=text):
        run_handler(call)


def test_time_is_skipped_through_sleeps_backoffs_and_timeouts():
    def handler(ctx):
        ctx.sleep("cool-off", timedelta(hours=1))
        with pytest.raises(StepFailedError, match="step pay: ValueError: no card"):
            ctx.step("pay", broken, retry={"attempts": 3, "backoff": "1m"})
        ctx.wait_for("packed", timeout=timedelta(days=2))

    run = Workflow(handler)
    began = run.now
    run.advance(timedelta(minutes=59))
    assert run.waiting_for == ["cool-off"]
    with pytest.raises(TimeoutError, match="step packed"):
        run.result()
    assert run.now - began == timedelta(days=2, hours=1, minutes=3)
    assert (run.state, run.steps["pay"].tries) == ("failed", 3)
    assert run.log.count("ValueError: no card") == 3


def test_signals_and_approvals():
    def handler(ctx):
        approvers = ctx.approval("pay", count=2)
        assert approvers == [Approver("ann", "fine"), Approver("bo")]
        assert ctx.wait_for("paid", type=Charge) == CHARGE
        assert ctx.first("race", signals=["paid", "lost"]) == Winner("signal", "lost", None)
        ctx.approval("ship")

    run = Workflow(handler)
    for _ in range(2):
        run.signal("paid", CHARGE, id="once")
    run.approve(by="ann", note="fine")
    with pytest.raises(RefusedError, match="ann has approved already"):
        run.approve(by="ann")
    run.approve("pay", by="bo")
    with pytest.raises(DuelyError, match="would wait for ever, for: race"):
        run.result()
    run.signal("lost")
    run.reject(note="too far")
    with pytest.raises(RejectedError, match="too far"):
        run.result()


def test_children_run_or_are_faked(app):
    @app.job()
    def bill(ctx, cents: int) -> Charge:
        return Charge(ctx.wait_for("id"), Decimal(cents))

    @app.job()
    def parent(ctx):
        child = ctx.start("bill", bill, 5)
        doubles = ctx.call_many("part", "double", [1, 2])
        with pytest.raises(ChildFailedError, match="no card") as failure:
            ctx.call("other", "broken")
        assert failure.value.run_id not in (None, child.run_id)
        assert ctx.first("race", children=[child]).value == child.result() == Charge(7, Decimal(5))
        return doubles

    run = Workflow(parent, fakes={"double": lambda n: 2 * n, "broken": lambda _: broken()})
    run.children["bill"].signal("id", 7)
    assert run.result() == [2, 4]
    with pytest.raises(DuelyError, match="the job double: give it in `fakes`"):
        Workflow(parent)


def test_replay_shows_a_side_effect_outside_a_step():
    def effects(replay):
        done = []

        def handler(ctx):
            done.append("outside")
            ctx.step("a", done.append, "inside")

        Workflow(handler, replay=replay).result()
        return done.count("outside"), done.count("inside")

    assert (effects(False), effects(True)) == ((1, 1), (3, 1))


def test_replay_shows_a_handler_that_is_not_deterministic():
    with pytest.raises(ReplayError, match="did not come to the step pay-"):
        Workflow(lambda ctx: ctx.step(f"pay-{uuid.uuid4()}", pay))
    with pytest.raises(ReplayError, match="but on replay"):
        Workflow(lambda ctx: [ctx.step("pay", pay), uuid.uuid4()])


def test_a_deploy_may_drop_a_step():
    run = Workflow(lambda ctx: [ctx.step("old", pay), ctx.wait_for("go")])
    run.deploy(lambda ctx: [ctx.wait_for("go"), ctx.step("new", int, "2")])
    run.signal("go", 1)
    assert run.result() == [1, 2]


def test_a_forgotten_await_fails_the_run():
    async def handler(ctx):
        ctx.approval("pay")

    with pytest.raises(PermanentFailure, match="the step pay was never awaited"):
        Workflow(handler).result()


def test_concurrent_steps_need_different_names():
    async def handler(ctx):
        await asyncio.gather(*(ctx.step("page", asyncio.sleep, 0.01) for _ in range(2)))

    with pytest.raises(PermanentFailure, match="need different names"):
        run_handler(handler)


def test_plain_functions_of_an_async_handler_run_at_the_same_time():
    both = threading.Barrier(2, timeout=60)

    async def handler(ctx):
        return sorted(await asyncio.gather(ctx.step("a", both.wait), ctx.step("b", both.wait)))

    assert Workflow(handler).result() == [0, 1]


@pytest.mark.parametrize("way", ["asyncio", "ctx", "task", "threads"])
def test_a_branch_on_its_way_to_a_step_is_not_suspended(way):
    async def notify(ctx):
        await asyncio.sleep(0.1)
        await ctx.step("notify", pay)

    async def awaited(ctx):
        if way == "task":
            waiting = asyncio.create_task(ctx.wait_for("go"))
            await notify(ctx)
            await waiting
        else:
            await (ctx if way == "ctx" else asyncio).gather(ctx.wait_for("go"), notify(ctx))

    def threads(ctx):
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(ctx.wait_for, "go")
            time.sleep(0.1)
            ctx.step("notify", pay)
            waiting.result()

    run = Workflow(threads if way == "threads" else awaited, replay=False)
    assert (run.waiting_for, run.steps["notify"].state) == (["go"], "succeeded")


def test_a_library_s_task_only_puts_a_suspension_off():
    async def handler(ctx):
        keepalive = asyncio.create_task(asyncio.sleep(3600))
        await ctx.wait_for("go")
        keepalive.cancel()

    assert Workflow(handler).waiting_for == ["go"]


def test_a_failure_waits_for_the_running_steps_and_the_retry_runs_only_the_failed_one(app):
    ran = []

    async def flaky():
        ran.append("flaky")
        if ran.count("flaky") == 1:
            raise Failure("not yet")

    async def slow():
        ran.append("slow")
        await asyncio.sleep(0.05)

    @app.job(retry={"attempts": 2})
    async def handler(ctx):
        await asyncio.gather(ctx.step("slow", slow), ctx.step("flaky", flaky))

    Workflow(handler, replay=False).result()
    assert ran == ["slow", "flaky", "flaky"]


def test_a_sibling_s_next_step_does_not_count_as_catching_a_failure(app):
    tries, has_failed = [], threading.Event()

    def flaky():
        tries.append(1)
        if len(tries) == 1:
            raise Failure("not yet")

    @app.job(retry={"attempts": 2})
    def handler(ctx):
        def failing():
            try:
                ctx.step("flaky", flaky)
            finally:
                has_failed.set()

        ctx.gather(failing, lambda: has_failed.wait(60) and ctx.step("next", pay))

    assert Workflow(handler, replay=False).state == "succeeded"


@pytest.mark.parametrize("caught", [RunCancelled, asyncio.CancelledError, BaseException])
def test_an_async_handler_undoes_only_on_a_cancel(caught):
    async def handler(ctx):
        try:
            await ctx.gather(ctx.sleep("a", 60), ctx.sleep("b", 60))
        except caught:
            await ctx.step("refund", pay)
            raise

    run = Workflow(handler)
    assert list(run.steps) == ["a", "b"]
    run.cancel()
    assert (run.state, list(run.steps)) == ("cancelled", ["a", "b", "refund"])


def test_a_sibling_goes_no_further_after_the_cancellation():
    cancelling, shipped = asyncio.Event(), []

    async def handler(ctx):
        async def ship():
            if cancelling.is_set():
                await asyncio.sleep(0.02)
                await ctx.step("ship", shipped.append, 1)

        try:
            await ctx.gather(ctx.sleep("nap", 60), ship())
        except RunCancelled:
            await ctx.gather(ctx.step("refund", pay), ctx.step("apologise", pay))

    run = Workflow(handler)
    cancelling.set()
    run.cancel()
    states = [step.state for step in run.steps.values()]
    assert (states, shipped) == (["cancelled", "cancelled", "succeeded", "succeeded"], [])


@pytest.mark.skipif(sys.version_info < (3, 11), reason="task groups came with Python 3.11")
def test_a_task_group_passes_the_cancellation_on():
    async def handler(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.sleep("nap", 60))
        await ctx.step("ship", pay)

    run = Workflow(handler)
    run.cancel()
    assert (run.state, run.error, list(run.steps)) == ("cancelled", None, ["nap"])


def test_the_limit_of_steps_is_an_error_that_names_it():
    def handler(ctx):
        for _ in range(10_001):
            ctx.step("again", lambda: None)

    with pytest.raises(StepFailedError, match=r"again#10001: .* limit of 10000 steps"):
        run_handler(handler)
