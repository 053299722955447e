"""The SDK's own gRPC: against a server of `grpcio`, and against frames that a test writes."""

import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import hpack
import pytest
from support import PATIENCE, free_address

from duely import Client, RefusedError, UnreachableError
from duely._endpoint import Endpoint
from duely._wire import line as lines
from duely._wire.http2 import MAX_MESSAGE_BYTES, Http2
from duely._wire.status import CallError
from duely.v1 import api_pb2, run_pb2

DATA, HEADERS, RESET, SETTINGS, PING, GO_AWAY, WINDOW, CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
END_STREAM, END_HEADERS, PADDED = 1, 4, 8
STORED = api_pb2.SubmitResponse(runs=[{"id": "r-1"}]).SerializeToString()
FINISHED = run_pb2.Run(id="r-1", state="RUN_STATE_SUCCEEDED", result="42")


@pytest.fixture
def serve():
    """Starts a server whose methods take and give bytes. It gives the server and its address."""
    servers = []

    def start(address="127.0.0.1:0", tls=None, **methods):
        handlers = {
            name: grpc.unary_unary_rpc_method_handler(it) if callable(it) else it
            for name, it in methods.items()
        }
        service = grpc.method_handlers_generic_handler("duely.v1.Scheduler", handlers)
        limits = ("max_receive_message_length", "max_metadata_size", "absolute_max_metadata_size")
        options = [(f"grpc.{limit}", 1 << 27) for limit in limits]
        servers.append(server := grpc.server(ThreadPoolExecutor(100), [service], options=options))
        if tls is None:
            port = server.add_insecure_port(address)
        else:
            pair = tuple(file.read_bytes() for file in tls)
            port = server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        server.start()
        return server, f"127.0.0.1:{port}"

    yield start
    for server in servers:
        server.stop(0).wait()


def open_line(address, ca=None, name=None, timeout=PATIENCE):
    endpoint = Endpoint(address, None, None, ca, name)
    return endpoint.open_line(endpoint.addresses[0], timeout)


def call(line, request, metadata=(), timeout=PATIENCE, silence=PATIENCE):
    return line.call("/duely.v1.Scheduler/Echo", metadata, request, timeout, silence)


@pytest.mark.parametrize("is_secure", [False, True])
def test_messages_of_any_size_pass_on_one_line(serve, certificate, is_secure):
    _, address = serve(tls=certificate if is_secure else None, Echo=lambda request, _: request)
    line = open_line(address, *([certificate[1], "duely.test"] if is_secure else []))
    for size in (0, 1, (1 << 14) - 5, 1 << 16, 20 << 20, 3):
        request = (bytes(range(251)) * (size // 251 + 1))[:size]
        assert call(line, request) == request
        assert line.is_reusable()


def test_a_certificate_is_checked_for_its_name_and_may_have_comments(serve, certificate, tmp_path):
    _, address = serve(tls=certificate)
    saved = tmp_path / "saved.pem"
    saved.write_text(f"\ufeff# Zürich\n{certificate[1].read_text()}", "utf-8", newline="\r\n")
    open_line(address, saved, "duely.test")
    for trust in [(saved, "other.test"), (saved, None), (None, "duely.test")]:
        with pytest.raises(CallError, match="certificate") as raised:
            open_line(f"https://{address}", *trust)
        assert not raised.value.is_sent


def test_long_headers_and_any_text_in_a_status(serve):
    def refuse(_, context):
        size = len(dict(context.invocation_metadata())["authorization"])
        context.abort(grpc.StatusCode.PERMISSION_DENIED, f"größer: 100% of {size}\nbytes")

    _, address = serve(Submit=refuse)
    with pytest.raises(RefusedError, match="größer: 100% of 40007\nbytes") as raised:
        Client(address, token="t" * 40_000).submit("job")
    assert raised.value.code == "permission_denied"


def test_a_connection_that_closed_while_idle_loses_no_request(serve):
    server, address = serve(Submit=lambda *_: STORED)
    client = Client(address)
    assert client.submit("job").id == "r-1"
    server.stop(0).wait()
    serve(address, Submit=lambda *_: STORED)
    assert client.submit("job").id == "r-1"


def test_a_crowd_of_threads_needs_few_connections(serve):
    peers, together = set(), threading.Barrier(100, timeout=PATIENCE)

    def submit(_, context):
        peers.add(context.peer())
        together.wait()
        return STORED

    with Client(serve(Submit=submit)[1]) as client, ThreadPoolExecutor(100) as threads:
        for _ in range(2):
            assert {run.id for run in threads.map(client.submit, ["job"] * 100)} == {"r-1"}
    assert len(peers) == 65


@pytest.mark.parametrize("waits", [True, False])
def test_a_call_is_one_request_if_the_master_waits(serve, waits):
    asked = []

    def submit(request, _):
        asked.append(api_pb2.SubmitRequest.FromString(request).wait.ToMilliseconds())
        run = {"id": "r-1", "run": FINISHED if waits else None}
        return api_pb2.SubmitResponse(runs=[run]).SerializeToString()

    def get_run(*_):
        asked.append("GetRun")
        return FINISHED.SerializeToString()

    assert Client(serve(Submit=submit, GetRun=get_run)[1]).call("job") == 42
    assert asked == ([100] if waits else [100, "GetRun"])


def test_sending_never_waits_for_a_server_that_does_not_read(serve):
    may_read = threading.Event()

    def count(requests, _):
        may_read.wait(PATIENCE)
        yield str(sum(map(len, requests))).encode()

    line = open_line(serve(Echo=grpc.stream_stream_rpc_method_handler(count))[1])
    line.begin("/duely.v1.Scheduler/Echo", ())
    assert not line.send(bytes(30 << 20), is_last=True)
    with ThreadPoolExecutor() as threads:
        flushed = threads.submit(line.flush)
        may_read.set()
        assert line.receive() == [str(30 << 20).encode()] and line.receive() == []
        flushed.result(PATIENCE)


def test_nothing_is_sent_to_a_frozen_server():
    with socket.create_server(("127.0.0.1", 0)) as frozen, pytest.raises(CallError) as raised:
        open_line(f"127.0.0.1:{frozen.getsockname()[1]}", timeout=0.05)
    assert not raised.value.is_sent


def test_a_server_that_falls_silent_is_pinged_and_given_up(monkeypatch):
    monkeypatch.setattr(lines, "_PING_AFTER", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        opened = threads.submit(open_line, f"127.0.0.1:{listener.getsockname()[1]}")
        with listener.accept()[0] as server:
            server.sendall(frame(SETTINGS, 0, 0))
            with pytest.raises(CallError, match="a ping got no answer"):
                call(opened.result(), b"", silence=0.05)
            opened.result().close()
            assert server.makefile("rb").read().endswith(frame(PING, 0, 0, bytes(8)))


def test_a_web_server_is_named_as_no_master():
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(UnreachableError, match=r"HTTP/2|connection"):
            Client(f"127.0.0.1:{server.server_port}", patience=0).submit("job")


def test_each_address_of_a_host_is_tried(serve, monkeypatch):
    _, address = serve(Submit=lambda *_: STORED)
    ports = [int(it.rpartition(":")[2]) for it in (free_address(), address)]
    found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port)) for port in ports]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
    assert Client("localhost", patience=0).submit("job").id == "r-1"


def frame(kind, flags, stream, body=b""):
    return struct.pack(">IBI", len(body) << 8 | kind, flags, stream) + body


def headers(fields, flags=END_STREAM):
    return frame(HEADERS, END_HEADERS | flags, 1, hpack.Encoder().encode(fields))


@pytest.fixture
def http2():
    """It has sent a request on the stream 1."""
    http2 = Http2()
    http2.feed(frame(SETTINGS, 0, 0))
    http2.begin(((":path", "/"),))
    http2.send(b"", is_last=True)
    http2.output.clear()
    return http2


def test_frames_may_be_split_padded_and_continued(http2):
    encoder = hpack.Encoder()
    head = encoder.encode({":status": "200", "grpc-status": "0"})
    answer = frame(HEADERS, PADDED, 1, b"\2" + head[:3] + b"\0\0")
    answer += frame(CONTINUATION, END_HEADERS, 1, head[3:])
    answer += frame(DATA, PADDED, 1, b"\1\0\0\0\0\2a\0") + frame(PING, 0, 0, b"12345678")
    answer += frame(0xF0, 0, 0, b"unknown") + frame(DATA, 0, 1, b"b\0\0\0\0\0")
    # This one refers to the table.
    answer += frame(HEADERS, END_HEADERS | END_STREAM, 1, encoder.encode({"grpc-status": "0"}))
    for byte in answer:
        http2.feed(bytes([byte]))
    assert (http2.messages, http2.error, http2.is_reusable) == ([b"ab", b""], None, True)
    assert http2.output == frame(PING, 1, 0, b"12345678")


@pytest.mark.parametrize(
    ("answer", "code", "is_sent", "is_answer"),
    [
        (headers({":status": "200", "grpc-status": "14"}), "UNAVAILABLE", True, True),
        (headers({":status": "200", "grpc-status": "99"}), "UNKNOWN", True, True),
        (headers({":status": "200"}), "UNKNOWN", True, False),
        (headers({":status": "502"}, 0), "UNAVAILABLE", True, False),
        (headers({":status": "404"}), "UNIMPLEMENTED", True, False),
        (frame(RESET, 0, 1, struct.pack(">I", 7)), "UNAVAILABLE", False, False),
        (frame(RESET, 0, 1, struct.pack(">I", 2)), "UNAVAILABLE", True, False),
        (frame(GO_AWAY, 0, 0, bytes(8)), "UNAVAILABLE", False, False),
        (frame(WINDOW, 0, 0, b"\0"), "UNAVAILABLE", True, False),
        (frame(HEADERS, END_HEADERS, 1, b"\xff"), "UNAVAILABLE", True, False),
        (frame(DATA, 0, 1, b"<html>"), "INTERNAL", True, False),
        (
            frame(DATA, 0, 1, struct.pack(">BI", 0, MAX_MESSAGE_BYTES + 1)),
            "RESOURCE_EXHAUSTED",
            True,
            False,
        ),
    ],
)
def test_an_error_says_whether_the_request_may_have_arrived(
    http2, answer, code, is_sent, is_answer
):
    http2.feed(answer)
    error = http2.error
    assert (error.code.name, error.is_sent, error.is_answer) == (code, is_sent, is_answer)


def test_a_server_that_is_closing_still_answers_what_it_has_taken(http2):
    http2.feed(frame(GO_AWAY, 0, 0, struct.pack(">II", 1, 0)))
    assert not http2.has_ended
    http2.feed(headers({":status": "200", "grpc-status": "0"}))
    assert http2.has_ended and http2.error is None and not http2.is_reusable


def test_a_long_stream_gives_the_server_room_again(http2):
    piece = frame(DATA, 0, 1, struct.pack(">BI", 0, (1 << 14) - 5) + bytes((1 << 14) - 5))
    for _ in range(1024):
        http2.feed(piece)
    room = struct.pack(">I", 1 << 24)
    assert http2.output == frame(WINDOW, 0, 0, room) + frame(WINDOW, 0, 1, room)
