"""Handlers with `process=True`, in a program that calls `app.run()` with no guard."""

import os
import signal
import sys

import pytest
from support import PATIENCE, is_running, until

from duely import Client, RunFailedError

SOURCE = """
import asyncio, logging, os, re, subprocess
from dataclasses import dataclass
from pathlib import Path
from duely import App

app = App("pool")

@dataclass
class Pair:
    a: int
    b: int

@app.job(process=True, stateful=True)
def add(ctx, pair: Pair):
    logging.info("adding %s", pair)
    ctx.set_state(pair.a)
    with ctx.lock("sum") as lock:
        return [pair.a + pair.b, ctx.state, lock.fencing_token > 0, os.getpid()]

@app.job(process=True)
def hang(ctx):
    sleeper = subprocess.Popen(["sleep", "600"])
    Path("new").write_text(f"{os.getpid()} {sleeper.pid}")
    os.rename("new", "pids")
    re.match("(a+)+b", "a" * 80)

@app.job(process=True)
async def tidy(ctx):
    try:
        Path("started").touch()
        await asyncio.sleep(600)
    finally:
        ctx.log("tidied up")

@app.job(process=True)
def crash(ctx, how):
    os.kill(os.getpid(), 9) if how == "kill" else os._exit(3) if how == "exit" else 1 / 0

@app.job(process=True, mode="map_reduce", map={"batch": 1500})
def double(ctx, numbers):
    return [2 * n for n in numbers]

@app.split(double, process=True)
def split(ctx):
    return range(4500)

@app.reduce(double, process=True)
def total(ctx):
    return sum(outcome.result for outcome in ctx.outcomes())

app.run(kill_grace=float(os.environ["GRACE"]))
"""


@pytest.fixture
def worker(duely_server, script):
    return script(SOURCE, GRACE="0.1").serving()


def hanging(directory):
    run = Client().submit("hang").id
    until((directory / "pids").exists)
    return run, [int(pid) for pid in (directory / "pids").read_text().split()]


def test_a_process_has_the_whole_context_and_is_used_again(worker):
    client = Client()
    first = client.submit("add", {"a": 1, "b": 2}).id
    *values, pid = client.result(first)
    assert values == [3, None, True] and pid != worker.pid
    assert client.logs(first) == "INFO root: adding Pair(a=1, b=2)\n"
    assert client.call("add", {"a": 5, "b": 5}) == [10, 1, True, pid]
    assert client.call("double") == 4499 * 4500
    assert "adding" not in worker.output


def test_a_crash_fails_only_its_attempt(worker):
    for how, error in [
        ("raise", "ZeroDivisionError"),
        ("kill", "killed by signal 9"),
        ("exit", "exited with code 3"),
    ]:
        with pytest.raises(RunFailedError, match=error):
            Client().call("crash", how)
    assert worker.poll() is None


def test_a_cancel_kills_a_handler_that_keeps_the_global_lock(worker, tmp_path):
    run, pids = hanging(tmp_path)
    Client().cancel(run)
    assert Client().wait(run).state == "cancelled"
    until(lambda: not any(map(is_running, pids)))
    assert "left running" not in worker.output


def test_the_pool_dies_with_its_worker(worker, tmp_path):
    _, pids = hanging(tmp_path)
    os.kill(worker.pid, signal.SIGKILL)
    until(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize("arguments", [["-m", "shop.jobs"], ["-c", "import shop.jobs"]])
def test_a_module_of_a_package_is_found_and_can_tidy_up(duely_server, spawn, tmp_path, arguments):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").write_text("NAME = 'shop'")
    (tmp_path / "shop/jobs.py").write_text(f"from . import NAME\n{SOURCE}")
    worker = spawn(sys.executable, *arguments, GRACE="60").serving()
    client = Client()
    run = client.submit("tidy").id
    until((tmp_path / "started").exists)
    client.cancel(run)
    until(lambda: client.logs(run) == "tidied up\n")
    worker.terminate()
    assert worker.wait(PATIENCE) == 0


def test_a_handler_s_own_forks_end_on_sigterm(duely_server, script):
    script("""
        import multiprocessing, time
        from duely import App

        app = App("forks")

        def sleep(started):
            started.set()
            time.sleep(600)

        @app.job(name="on-a-thread")
        @app.job(name="in-the-pool", process=True)
        def fork(ctx):
            forks = multiprocessing.get_context("fork")
            started = forks.Event()
            process = forks.Process(target=sleep, args=[started])
            process.start()
            started.wait()
            process.terminate()
            process.join(30)
            code = process.exitcode
            process.kill()
            return code

        app.run()
    """).serving()
    assert Client().call("on-a-thread") == Client().call("in-the-pool") == -signal.SIGTERM
