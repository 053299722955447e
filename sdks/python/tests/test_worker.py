"""A worker in the test's process, on a real server."""

import asyncio
import contextvars
import json
import logging
import os
import queue
import sys
import threading
import time
import urllib.request
from decimal import Decimal

import pytest
from support import PATIENCE, until

from duely import Client, Failure, NewRun, PermanentFailure, RunFailedError
from duely._logging import attempts
from duely._wire.line import Line
from duely._worker.threads import Threads


def test_attempts_at_once_keep_their_logs_apart(app, duely_server):
    together = threading.Barrier(6)

    @app.job()
    def plain(ctx, n: int):
        together.wait(PATIENCE)
        logging.getLogger("shop").info("I am %d", n)

    @app.job()
    async def awaited(ctx, n: int):
        await asyncio.create_task(asyncio.to_thread(plain, ctx, n))

    client = duely_server.start(app)
    runs = client.submit_all(NewRun(plain if n < 4 else awaited, n) for n in range(6))
    for n, run in enumerate(runs):
        assert client.result(run.id) is None
        assert client.logs(run.id) == f"INFO shop: I am {n}\n"


def test_failures_have_their_message_and_traceback(app, duely_server):
    @app.job(retry={"attempts": 2, "backoff": "10ms"})
    def fail(ctx, how: str):
        if how == "exit":
            sys.exit(3)
        kinds = {"plain": KeyError, "failure": Failure, "permanent": PermanentFailure}
        raise kinds[how]("no \udcff") from OSError("the cause")

    client = duely_server.start(app)
    for how, error, count in [
        ("exit", "SystemExit: 3", 2),
        ("plain", r"KeyError: 'no \udcff'", 2),
        ("failure", r"no \udcff", 2),
        ("permanent", r"no \udcff", 1),
    ]:
        with pytest.raises(RunFailedError) as raised:
            client.call(fail, how)
        run = raised.value.run
        assert (run.error, run.attempt_count) == (error, count) and error in str(raised.value)
    log = client.logs(run.id)
    assert "OSError: the cause" in log and "raise kinds[how]" in log and "_handler.py" not in log


def test_input_from_other_languages_arrives_unchanged(app, duely_server):
    @app.job()
    def amount(ctx, value: dict[str, Decimal]):
        return str(value["sum"])

    client = duely_server.start(app)
    body = b'{"input": {"sum": 12345678901234567890.10}}'
    url = f"http://{duely_server.address}/v1/jobs/amount/runs"
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        assert client.result(json.load(answer)["id"]) == "12345678901234567890.10"


def test_state_checkpoints_and_secrets(app, duely_server, tmp_path):
    @app.job(stateful=True, secrets=["KEY"], retry={"attempts": 2, "backoff": "10ms"})
    async def count(ctx):
        logging.warning("key %s", ctx.secret("KEY"))
        ctx.set_state((ctx.state or 0) + 1)
        if ctx.checkpoint is None:
            ctx.save_checkpoint("half")
            raise Failure(ctx.secret("KEY"))
        return [ctx.state, ctx.checkpoint, ctx.secret("KEY"), len(ctx.secret("KEY"))]

    client = duely_server.start(app, secrets_dir=tmp_path)
    first = client.submit(count).id
    (tmp_path / "KEY").write_text("hunter2\n")
    assert client.result(first) == [None, "half", "***", 7]
    assert client.run(first).error == "***"
    assert "key ***" in client.logs(first) and "hunter2" not in client.logs(first)
    assert client.call(count)[0] == 1


def test_a_cancel_reaches_both_kinds_of_handler(app, duely_server):
    seen = []

    @app.job()
    def plain(ctx):
        seen.append("started")
        seen.append(ctx.wait_cancelled(PATIENCE))

    @app.job()
    async def awaited(ctx):
        seen.append("started")
        try:
            await asyncio.sleep(PATIENCE)
        except asyncio.CancelledError:
            seen.append(ctx.is_cancelled)
            raise

    client = duely_server.start(app)
    for job in (plain, awaited):
        seen.clear()
        run = client.submit(job).id
        until(lambda: seen)
        client.cancel(run)
        assert client.wait(run).state == "cancelled"
        assert until(lambda: seen[1:]) == [True]


def test_a_thread_that_will_not_stop_gives_up_its_slot(app, duely_server):
    release, variable = threading.Event(), contextvars.ContextVar("variable", default="unset")

    @app.job(timeout="50ms")
    def deaf(ctx):
        release.wait(PATIENCE)

    @app.job()
    def next_one(ctx):
        before = variable.get()
        variable.set("set")
        return before

    client = duely_server.start(app, slots=1, kill_grace=0)
    run = client.wait(client.submit(deaf).id)
    assert run.state == "failed" and "left running" in client.logs(run.id)
    assert [client.call(next_one) for _ in range(3)] == ["unset"] * 3
    release.set()


def test_a_named_lock_excludes_and_times_out(app, duely_server):
    held, release = threading.Event(), threading.Event()

    @app.job()
    def hold(ctx):
        with ctx.lock("a") as lock:
            held.set()
            release.wait(PATIENCE)
            return lock.fencing_token

    @app.job()
    async def want(ctx, timeout):
        async with ctx.lock("a", timeout=timeout) as lock:
            return lock.fencing_token

    client = duely_server.start(app)
    holder = client.submit(hold).id
    assert held.wait(PATIENCE)
    with pytest.raises(RunFailedError, match=r"TimeoutError: the lock a was not free within 0\.1"):
        client.call(want, 0.1)
    waiter = client.submit(want).id
    release.set()
    assert client.result(waiter) > client.result(holder)


def test_a_map_in_batches_that_cross_chunks(app, duely_server):
    @app.job(mode="map_reduce", map={"batch": 700})
    async def squares(ctx, numbers: list[int]) -> list[int]:
        return [n * n for n in numbers]

    @app.split(squares)
    def split(ctx, count: int):
        yield from range(count)

    @app.reduce(squares)
    async def reduce(ctx):
        return sum([outcome.result - outcome.item async for outcome in ctx.outcomes()])

    assert duely_server.start(app).call(squares, 5000) == sum(n * n - n for n in range(5000))


def test_a_handler_s_submissions_continue_its_trace(app, duely_server):
    @app.job()
    def inner(ctx):
        return ctx.traceparent

    @app.job()
    def outer(ctx):
        return Client().call(inner)

    trace = "0af7651916cd43dd8448eb211c80319c"
    assert trace in duely_server.start(app).call(outer, traceparent=f"00-{trace}-{'1' * 16}-01")


def test_the_worker_can_log_while_a_handler_waits_to(app, duely_server):
    started, go, logging_now = threading.Event(), threading.Event(), threading.Event()

    class Message:
        def __str__(self):
            logging_now.set()
            return "from the handler"

    @app.job()
    def chatty(ctx):
        started.set()
        go.wait(PATIENCE)
        attempts.handle(logging.makeLogRecord({"msg": Message()}))

    with app.worker() as worker:
        worker.wait_ready()
        run = Client().submit(chatty).id
        assert started.wait(PATIENCE)
        with worker._shared:
            go.set()
            assert logging_now.wait(PATIENCE)
            own = threading.Thread(target=logging.warning, args=["from the worker"])
            own.start()
            own.join(PATIENCE)
            assert not own.is_alive()
        assert Client().wait(run).state == "succeeded"


def test_a_process_that_a_handler_forks_leaves_the_stream_alone(app, duely_server, monkeypatch):
    @app.job()
    def forks(ctx):
        # Holding the ledger keeps another thread from having it at the moment of the fork.
        with ctx._host._shared:
            child = os.fork()
        if child == 0:
            monkeypatch.setattr(Line, "send", lambda *_, **__: os._exit(1))
            # By then a heartbeat is due.
            time.sleep(0.6)
            ctx.log("from the child")
            os._exit(0)
        return os.waitpid(child, 0)[1]

    assert duely_server.start(app).call(forks) == 0


def test_work_never_waits_for_other_work_and_reuses_idle_threads():
    threads, ran = Threads(), queue.SimpleQueue()
    together = threading.Barrier(50, timeout=PATIENCE)

    def work():
        together.wait()
        ran.put(threading.current_thread())

    seen = set()
    for _ in range(10):
        for _ in range(50):
            threads.run(work)
        seen |= {ran.get(timeout=PATIENCE) for _ in range(50)}
    assert len(seen) <= 100
    threads.close()
    until(lambda: not any(thread.is_alive() for thread in seen))
