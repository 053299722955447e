"""Events, the fields that go with them, and finding runs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import grpc
import pytest

from duely import Client, RefusedError, UncertainError
from duely.v1 import api_pb2


def test_an_event_starts_the_jobs_that_it_triggers_once(app, duely_server):
    @app.job()
    def pack(ctx):
        pass

    @app.job(
        trigger={"event": "order.paid", "if": "event.cents > 0", "params": {"order": "event.id"}},
        needs=[{"job": pack, "same": "{order}"}],
        needs_timeout=timedelta(hours=1),
        concurrency={"limit": 1, "key": "{order}"},
    )
    def ship(ctx, order):
        return [ctx.params["order"], order["cents"]]

    client = duely_server.start(app)
    paid = client.emit("order.paid", {"id": "A", "cents": 5}, id="pay-1")
    [run] = paid.run_ids
    assert (paid.duplicate, client.run(run).state) == (False, "queued")
    client.call(pack, params={"order": "A"})
    assert client.result(run) == ["A", 5]

    again = asyncio.run(duely_server.async_client().emit("order.paid", id="pay-1"))
    assert (again.id, again.duplicate, again.outcomes) == (paid.id, True, ())
    [free] = client.emit("order.paid", {"id": "B", "cents": 0}).outcomes
    assert (free.job, free.effect, free.run_id) == ("ship", "filtered", None)
    [broken] = client.emit("order.paid", {"id": "C"}).outcomes
    assert broken.effect == "error" and "cents" in broken.reason
    assert client.emit("unheard").outcomes == ()
    with pytest.raises(RefusedError, match="name"):
        client.emit("two words")


def test_runs_are_found_by_tag_key_and_parameter(app, duely_server):
    @app.job(priority=5)
    def render(ctx, size: int = 0):
        return "x" * size

    client = duely_server.start(app)
    done = client.submit(render, 100_000, key="a", tags={"team": 7}, priority=0).id
    later = client.submit(render, tags={"team": 7}, params={"day": "mon"}, delay=3600).id
    client.submit(render, tags={"team": 8}, delay=3600)
    run = client.wait(done)
    assert run.tags == {"team": "7"} and run.proto.HasField("priority")

    def find(**wanted):
        return [run.id for run in client.runs(**wanted)]

    assert find(tags={"team": 7}) == [later, done]
    assert find(tags={"team": 7}, limit=1) == [later]
    assert find(params={"day": "mon"}) == [later]
    assert find(job=render, key="a") == find(states=["succeeded"]) == [done]
    with pytest.raises(ValueError, match=r"use `client\.run`"):
        _ = client.runs(key="a")[0].result
    with pytest.raises(TypeError, match="'tag'"):
        client.runs(tag={"team": 7})
    with pytest.raises(ValueError, match="no state 'done'"):
        client.runs(states=["done"])


@pytest.fixture
def fake_master():
    """Starts a master whose methods are these functions, and gives a client of it."""
    server = grpc.server(ThreadPoolExecutor(1))

    def start(**functions):
        methods = {name: grpc.unary_unary_rpc_method_handler(it) for name, it in functions.items()}
        service = grpc.method_handlers_generic_handler("duely.v1.Scheduler", methods)
        server.add_generic_rpc_handlers([service])
        client = Client(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
        server.start()
        return client

    yield start
    server.stop(0)


def test_an_event_whose_answer_is_lost_is_repeated_only_with_an_id(fake_master):
    requests = []

    def emit(request, context):
        requests.append(request)
        if len(requests) % 2:
            context.abort(grpc.StatusCode.UNKNOWN, "the leader changed")
        return api_pb2.EmitResponse(event={"id": "e-1"}).SerializeToString()

    client = fake_master(Emit=emit)
    assert client.emit("paid", id="1").id == "e-1"
    with pytest.raises(UncertainError):
        client.emit("paid")
    assert len(requests) == 3


def test_what_an_older_master_would_ignore_is_not_sent(fake_master):
    client = fake_master(WhoAmI=lambda request, context: b"")
    with pytest.raises(RefusedError, match="older release"):
        client.submit("job", priority=0)
    with pytest.raises(RefusedError, match="older release"):
        client.runs(key="a")
