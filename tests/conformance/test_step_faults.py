"""The network fails or the worker goes away, in the middle of a workflow."""

from harness.api import attempt_states
from harness.script import step, wait

SECRET = "s3cr3t-value"


def test_after_a_worker_s_death_only_its_unfinished_step_runs_again(api, join, script):
    doomed = join()
    ops = [step("done", bytes=100_000, length=True), step("half", 2, gate="half")]
    run = script.start(*ops, lost_after="4s")
    script.wait_ran("half")
    doomed.kill()
    script.open("half")
    join()
    assert api.result(run) == [100_000, 2]
    assert script.ran() == ["done", "half", "half"]
    assert len(set(script.keys("half"))) == 1
    assert attempt_states(api.run(run)) == ["lost", "succeeded"]


def test_a_step_that_ends_on_a_dead_stream_is_recorded_before_the_next(api, join, proxy, script):
    worker = join(DUELY_SERVER=proxy.address)
    run = script.start(step("a", 1, gate="a"), step("b", 2))
    script.wait_ran("a")
    proxy.silence()
    script.open("a")
    worker.wait_unhealthy()
    assert script.ran() == ["a"]
    proxy.restore()
    assert api.result(run) == [1, 2]
    assert (script.ran(), script.attempts()) == (["a", "b"], [1])


def test_a_waiting_run_holds_up_no_drain_and_wakes_on_another_worker(api, join, script):
    old = join()
    run = script.start(step("a", 1), wait("go"))
    api.wait_suspended(run, "go")
    old.terminate()
    assert old.wait() == 0
    api.signal(run, "go", 2)
    new = join()
    assert api.result(run) == [1, 2]
    assert [attempt["worker"] for attempt in api.run(run)["attempts"]] == [old.name, new.name]
    assert script.ran() == ["a"]


def test_a_step_s_result_keeps_no_secret(api, join, script):
    join(DUELY_SECRET="API_KEY", API_KEY=SECRET)
    run = script.start(step("key", f"key {SECRET}", length=True), secrets=["API_KEY"])
    # The handler too gets the masked value, as it would on a replay.
    assert api.result(run) == [len("key ***")]
    assert api.steps(run)["key"]["result"] == '"key ***"'
