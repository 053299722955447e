import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

import grpc
import pytest
from support import PATIENCE, free_address, until

from duely import AsyncClient, Client, RefusedError, UncertainError, UnreachableError
from duely.v1 import api_pb2


@dataclass
class Receipt:
    cents: int


@pytest.fixture
def charge(app):
    @app.job()
    def charge(ctx, cents: int = 1) -> Receipt:
        return Receipt(cents * int(ctx.params.get("times", 1)))

    return charge


def test_results_are_typed_by_the_function_or_by_the_caller(app, charge, duely_server):
    client = duely_server.start(app)
    assert client.call(charge, 5, params={"times": 2}) == Receipt(10)
    assert client.call("charge") == {"cents": 1}
    assert client.call("charge", returns=Receipt) == Receipt(1)
    with pytest.raises(ValueError, match=r"cannot read the result of run r-\d+"):
        client.call("charge", returns=int)
    with pytest.raises(RefusedError, match="nothing") as raised:
        client.call("nothing")
    assert raised.value.code in ("not_found", "invalid_argument")


def test_keys_delays_and_timeouts(app, charge, duely_server):
    client = duely_server.start(app)
    tomorrow = datetime.now(timezone(timedelta(hours=9))) + timedelta(days=1)
    first = client.submit(charge, key="a", at=tomorrow)
    again = client.submit(charge, key="a", delay=60)
    assert (again.id, again.duplicate, first.duplicate) == (first.id, True, False)
    assert client.run(first.id).due == tomorrow
    for timeout in (0, 0.05):
        with pytest.raises(TimeoutError, match="is still scheduled"):
            client.result(first.id, timeout=timeout)
    assert client.cancel_key(charge, "a") == "cancelled"
    assert client.wait(first.id, timeout=0).state == "cancelled"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input": object()}, "the input cannot be written as JSON"),
        ({"at": datetime(2100, 1, 1)}, "time zone"),
        ({"at": datetime.now(timezone.utc), "delay": 1}, "not both"),
        ({"delay": -1}, "delay"),
        ({"timeout": "1m"}, "timeout"),
        ({"params": {"a": None}}, "params.a"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_sent(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Client(free_address()).call("job", **arguments)


def test_the_async_client_mirrors_the_other_on_any_loop(app, charge, duely_server):
    assert [n for n in dir(Client) if n[0] != "_"] == [n for n in dir(AsyncClient) if n[0] != "_"]
    duely_server.start(app)
    client = duely_server.async_client()

    async def calls():
        later = await client.submit(charge, delay=3600)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(client.wait(later.id), 0.05)
        return await asyncio.gather(*(client.call(charge, n) for n in range(20)))

    for _ in range(2):
        assert asyncio.run(calls()) == [Receipt(n) for n in range(20)]


def test_a_wrong_address_is_named_and_a_dead_one_is_passed_over(app, charge, duely_server):
    dead = free_address()
    with pytest.raises(UnreachableError, match=dead):
        Client(dead, patience=0).submit("charge")
    duely_server.start(app)
    assert Client(f"{dead},{duely_server.address}", patience=0).call(charge) == Receipt(1)


@pytest.mark.parametrize("code", [grpc.StatusCode.UNKNOWN, grpc.StatusCode.UNAVAILABLE])
def test_only_what_is_harmless_is_sent_twice(code):
    requests = []

    def submit(request, context):
        requests.append(request)
        if len(requests) % 2:
            context.set_trailing_metadata([("date", "today")])
            context.abort(code, "the leader changed")
        return api_pb2.SubmitResponse(runs=[{"id": "r-1"}]).SerializeToString()

    methods = {"Submit": grpc.unary_unary_rpc_method_handler(submit)}
    service = grpc.method_handlers_generic_handler("duely.v1.Scheduler", methods)
    server = grpc.server(ThreadPoolExecutor(1), [service])
    client = Client(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
    server.start()
    try:
        assert client.submit("job", key="a").id == "r-1"
        if code == grpc.StatusCode.UNAVAILABLE:
            assert client.submit("job").id == "r-1"
        else:
            with pytest.raises(UncertainError):
                client.submit("job")
            assert len(requests) == 3
    finally:
        server.stop(0)


@pytest.mark.parametrize("before", ["pass", "client.call('charge')"])
def test_a_client_works_after_a_fork(app, charge, duely_server, script, before):
    duely_server.start(app)
    parent = script(f"""
        import asyncio, os
        from duely import AsyncClient, Client

        client = Client()
        for n in range(5):
            {before}
            if os.fork() == 0:
                assert client.call("charge", n) == {{"cents": n}}
                assert asyncio.run(AsyncClient().call("charge", n)) == {{"cents": n}}
                raise SystemExit
            assert os.wait()[1] == 0
        print(client.call("charge", 7))
    """)
    assert parent.wait(PATIENCE) == 0
    assert parent.output.endswith("{'cents': 7}\n") and "Traceback" not in parent.output


@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP])
def test_waiting_clients_and_a_running_handler_ride_out_a_failover(app, charge, master, harm):
    started, release = [], threading.Event()

    @app.job(lock="a")
    def slow(ctx):
        started.append(ctx.attempt_number)
        release.wait(PATIENCE)
        return "done"

    leader, standby = master("first"), master("second")
    servers = [leader.address, standby.address]
    client = Client(servers, patience=PATIENCE)
    with app.worker(server=servers) as worker, ThreadPoolExecutor() as threads:
        worker.wait_ready(PATIENCE)
        run = client.submit(slow).id
        waits = [
            threads.submit(client.result, run),
            threads.submit(asyncio.run, AsyncClient(servers, patience=PATIENCE).result(run)),
        ]
        until(lambda: started)
        leader.send_signal(harm)
        try:
            assert client.call(charge, 3, key="during") == Receipt(3)
        finally:
            release.set()
        assert [wait.result(PATIENCE) for wait in waits] == ["done", "done"]
    assert started == [1]
