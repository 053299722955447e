"""What is wrong with a declaration or a setting is told at the start."""

import json
import signal
import socket
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from support import PATIENCE, free_address, probe, program

from duely import Client, DeclarationError, RefusedError, SettingsError


def fine(ctx):
    pass


def test_mistakes_in_a_decorator_name_the_function_and_the_field(app):
    with pytest.raises(DeclarationError, match=r"fine \(.*test_start.py:\d+\): write @app.job\(\)"):
        app.job(fine)
    for fields, message in [
        ({"run": {"shell": "true"}}, "run: "),
        ({"name": "a b"}, "name: "),
        ({"timeout": object()}, "timeout: "),
    ]:
        with pytest.raises(DeclarationError, match=f"^fine .*: {message}"):
            app.job(**fields)(fine)
    app.job()(fine)
    with pytest.raises(DeclarationError, match="declares fine too"):
        app.job()(fine)


def test_every_unusable_function_is_listed(app):
    @app.job()
    def no_context():
        pass

    @app.job()
    def two_inputs(ctx, a, b):
        pass

    @app.job()
    def unreadable(ctx, connection: socket.socket):
        pass

    @app.job(mode="map")
    def no_split(ctx: "NotImported"):  # noqa: F821
        pass

    with pytest.raises(DeclarationError) as raised:
        app.worker()
    split, context, inputs, kind = str(raised.value).splitlines()
    assert "no_split" in split and "mode: it needs a function with @app.split" in split
    assert "no_context" in context and "two_inputs" in inputs
    assert "unreadable" in kind and "connection: cannot read this type" in kind


def test_a_process_needs_a_function_that_can_be_imported(app):
    app.job(name="local", process=True)(lambda ctx: None)
    with pytest.raises(DeclarationError, match=r"process: .* top of a module"):
        app.worker()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("SLOTS", "0", "DUELY_SLOTS: expected a whole number of at least 1"),
        ("SLOTS", "many", "DUELY_SLOTS"),
        ("FAST_SLOTS", "65", "at most slots"),
        ("DRAIN_TIMEOUT", "20", "DUELY_DRAIN_TIMEOUT: expected a duration"),
        ("LABEL", "gpu", "KEY=VALUE"),
        ("SECRET", "NOT_SET_ANYWHERE", "no variable NOT_SET_ANYWHERE"),
        ("SECRET", "KEY=hunter2", "names of variables$"),
        ("SECRETS_DIR", "missing", "not a directory"),
        ("LISTEN", "7421", "HOST:PORT"),
        ("SERVER", "127.0.0.1:70000", "HOST:PORT"),
        ("SERVER", "127.0.0.1:1/v1", "HOST:PORT"),
        ("SERVER", "ftp://127.0.0.1", "http or https"),
        ("SERVER", ",", "no address"),
        ("TOKEN", "a\nb", "token"),
        ("TLS_CA", "missing.pem", "cannot read missing.pem"),
    ],
)
def test_a_wrong_variable_is_named(app, monkeypatch, name, value, message):
    monkeypatch.setenv(f"DUELY_{name}", value)
    with pytest.raises(SettingsError, match=message):
        app.worker()


def test_an_unknown_option_is_refused(app):
    with pytest.raises(SettingsError, match="slot: no such option"):
        app.worker(slot=1)


def test_the_server_s_complaint_ends_the_program_with_the_function_s_name(duely_server, script):
    worker = script("""
        from duely import App
        app = App("shop")

        @app.job(name="nightly", timout="1m")
        def settle(ctx): ...

        app.run()
    """)
    assert worker.wait(PATIENCE) == 2
    assert "error: settle (" in worker.output and "Traceback" not in worker.output
    assert "main.py:5): timout: unknown field; did you mean `timeout`?" in worker.output


def test_python_values_become_fields(app, duely_server):
    app.job(name="alert")(fine)
    schedule = {"at": datetime(2100, 1, 1, 9), "timezone": ZoneInfo("Asia/Tokyo")}
    fields = {"timeout": timedelta(seconds=100.5), "on_failure": {"job": fine}}
    app.job(name="later", schedule=schedule, **fields)(lambda ctx: None)
    duely_server.start(app)
    job = json.loads(probe(duely_server.address, "/v1/jobs/later")[1])
    assert (job["owner"], job["spec"]["on_failure"]["job"]) == ("test", "alert")
    assert float(job["spec"]["timeout"].rstrip("s")) == 100.5
    assert job["next"][0].startswith("2100-01-01T00:00:00")


def test_with_no_master_a_worker_says_so_and_is_not_ready(script):
    listen, server = free_address(), free_address()
    source = "from duely import App; App('idle').run()"
    worker = script(source, DUELY_SERVER=server, DUELY_LISTEN=listen)
    worker.wait_for(f"no stream to {server}")
    assert probe(listen, "/healthz")[0] == 200
    status, why = probe(listen, "/readyz")
    assert status == 503 and "connect" in why
    worker.send_signal(signal.SIGINT)
    assert worker.wait(PATIENCE) == 0


def test_tokens_and_tls(app, spawn, script, certificate, tmp_path, monkeypatch):
    (key, pem), address, admin = certificate, free_address(), "a" * 32
    flags = ["--listen", address, "--data-dir", tmp_path / "data", "--slots", "0"]
    tls = ["--tls-cert", pem, "--tls-key", key]
    spawn(program("duely"), "serve", *flags, *tls, DUELY_ADMIN_TOKEN=admin)
    place = {"server": address, "tls_ca": pem, "tls_name": "duely.test"}
    app.job(name="answer")(lambda ctx: 42)
    with app.worker(token=admin, **place) as worker:
        worker.wait_ready(PATIENCE)
        assert Client(token=admin, **place).call("answer") == 42
    with pytest.raises(RefusedError) as raised:
        Client(token="wrong", **place).call("answer")
    assert raised.value.code == "unauthenticated"

    variables = {f"DUELY_{name.upper()}": str(value) for name, value in place.items()}
    refused = script("from duely import App; App('a').run()", DUELY_TOKEN="wrong", **variables)
    assert refused.wait(PATIENCE) == 1
    assert "refused the worker" in refused.output and "token" in refused.output

    file = tmp_path / "token"
    file.write_text("wrong")
    monkeypatch.setenv("DUELY_TOKEN_FILE", str(file))
    client = Client(**place)
    with pytest.raises(RefusedError):
        client.submit("answer")
    # While the file is empty, the last token stands.
    for text in (f"\ufeff{admin}\r\n", ""):
        file.write_text(text, "utf-8")
        assert client.submit("answer").id
