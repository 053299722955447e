"""Steps on a real server, in each way that a worker runs a handler, and from a client."""

import asyncio
import threading

import flows
import pytest
from support import PATIENCE, until

from duely import AsyncClient, Client, RefusedError, RunFailedError
from duely.testing import Server


@pytest.fixture(scope="module")
def address():
    with Server() as server:
        server.start(flows.app)
        yield server.address


@pytest.fixture
def client(address):
    with Client(address) as client:
        yield client


@pytest.fixture
def join(app, address):
    def join(**options):
        return app.worker(server=address, queue="own", drain_timeout=0, **options)

    return join


def wait_suspended(client, run_id):
    until(lambda: (run := client.run(run_id)).has_ended or run.state == "waiting")
    assert client.run(run_id).state == "waiting", client.logs(run_id)


def witnessed(path):
    return sorted(line.split()[0] for line in path.read_text().splitlines())


@pytest.mark.parametrize("way", flows.WAYS)
def test_a_workflow_with_large_values(client, way, tmp_path):
    witness, text = tmp_path / "witness", "é" * (flows.LARGE // 2)
    run_id = client.submit(way, flows.Order(str(witness), text)).id
    wait_suspended(client, run_id)
    client.signal(run_id, "go", "!" * flows.LARGE)
    is_whole = client.result(run_id, timeout=PATIENCE) == text + "!" * flows.LARGE
    assert is_whole
    assert witnessed(witness) == ["charge", "decline"]
    log = client.logs(run_id)
    assert log.count("Traceback") == log.count("ValueError: declined") == 1, log


@pytest.mark.parametrize("way", flows.WAYS)
def test_a_cancel_is_undone(client, way, tmp_path):
    witness = tmp_path / "witness"
    run_id = client.submit(way, flows.Order(str(witness), "")).id
    wait_suspended(client, run_id)
    client.cancel(run_id)
    assert client.wait(run_id, timeout=PATIENCE).state == "cancelled"
    assert witnessed(witness) == ["charge", "decline", "refund"]
    # A suspension does not cost the pool its process.
    assert len({line.split()[1] for line in witness.read_text().splitlines()}) == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_what_a_step_finishes_after_a_cancel_is_recorded(app, join, client, is_async):
    began, undone = threading.Event(), []

    def charge(ctx):
        began.set()
        ctx.wait_cancelled(PATIENCE)
        return "ch-1"

    def plain(ctx):
        paid = ctx.step("charge", charge, ctx)
        try:
            ctx.sleep("nap", 3600)
        finally:
            ctx.step("refund", undone.append, paid)

    async def awaited(ctx):
        [paid] = await asyncio.gather(ctx.step("charge", charge, ctx))
        try:
            await ctx.sleep("nap", 3600)
        finally:
            await ctx.step("refund", undone.append, paid)

    app.job(f"late-{is_async}")(awaited if is_async else plain)
    with join() as worker:
        worker.wait_ready(PATIENCE)
        run_id = client.submit(f"late-{is_async}").id
        assert began.wait(PATIENCE)
        client.cancel(run_id)
        assert client.wait(run_id, timeout=PATIENCE).state == "cancelled"
    assert undone == ["ch-1"]


def test_a_loop_that_swallows_its_suspension_still_gives_the_slot_back(app, join, client):
    give_up = threading.Event()

    @app.job()
    async def stubborn(ctx):
        while not give_up.is_set():
            try:
                return await ctx.wait_for("go")
            except BaseException:
                continue

    with join(kill_grace=0, slots=1) as worker:
        worker.wait_ready(PATIENCE)
        run_id = client.submit(stubborn).id
        wait_suspended(client, run_id)
        client.signal(run_id, "go", 1)
        assert client.result(run_id, timeout=PATIENCE) == 1
        give_up.set()


def test_the_client_steers_a_workflow(app, join, address, client):
    @app.job()
    def steered(ctx):
        ctx.step("text", lambda: "x" * 100_000)
        return [ctx.wait_for("paid"), ctx.approval("ship", count=2)]

    with join() as worker, Client(address, user="ann") as ann, Client(address, user="bo") as bo:
        worker.wait_ready(PATIENCE)
        run_id = client.submit(steered, key="order-1").id
        sent = [client.signal_key(steered, "order-1", "paid", 5, id="a") for _ in range(2)]
        assert [(it.run_id, it.duplicate) for it in sent] == [(run_id, False), (run_id, True)]

        def wait_for_approval():
            until(lambda: (step := client.step(run_id, "ship")) and step.state == "waiting")

        wait_for_approval()
        assert ann.reject(run_id, note="not yet").state == "rejected"
        with pytest.raises(RunFailedError, match=r"rejected by ann \(not yet\)"):
            client.result(run_id, timeout=PATIENCE)
        with pytest.raises(RefusedError):
            client.signal(run_id, "paid")

        client.retry(run_id)
        wait_for_approval()
        assert ann.approve(run_id).state == "waiting"
        bo.approve(run_id, step="ship", note="go")
        approvers = [{"by": "ann", "note": ""}, {"by": "bo", "note": "go"}]
        assert client.result(run_id, timeout=PATIENCE) == [5, approvers]

        text, *waits = client.steps(run_id)
        assert [(step.name, step.kind) for step in waits] == [
            ("paid", "signal"),
            ("ship", "approval"),
        ]
        with pytest.raises(ValueError, match="leaves out a result of 100002 bytes"):
            assert text.result
        assert client.step(run_id, "text").result == "x" * 100_000
        assert client.step(run_id, "none") is None

        client.retry(run_id, from_step="ship")
        wait_for_approval()


def test_the_async_client_steers_a_workflow(address, tmp_path):
    async def steer():
        async with AsyncClient(address) as client:
            order = flows.Order(str(tmp_path / "witness"), "a")
            run_id = (await client.submit("loop", order, key="async")).id
            await client.signal_key("loop", "async", "go", "b")
            assert await client.result(run_id, timeout=PATIENCE) == "ab"
            await client.retry(run_id, from_step="echo")
            assert await client.result(run_id, timeout=PATIENCE) == "ab"
            assert (await client.steps(run_id))[-1] == await client.step(run_id, "echo")

    asyncio.run(steer())
