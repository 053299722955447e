"""Masters die under a sample, on real etcd and Kafka."""

import time

from harness import servers
from harness.api import attempt_states
from harness.script import Script, call, step, wait
from harness.waiting import eventually


def test_locks_and_steps_last_through_the_death_of_each_master(
    programs, ports, tmp_path, own, launch, trace, other_trace
):
    cluster = servers.unique_name()
    first = own(servers.master(programs, tmp_path, cluster, "m1", ports.address()))
    first.wait_leader()
    second = own(servers.master(programs, tmp_path, cluster, "m2", ports.address()))
    second.wait_leader()
    worker = launch(DUELY_SERVER=f"{first.api.address},{second.api.address}")
    first.api.define("locked", run={"handler": "hold"}, lock="ledger")
    runs = [
        first.api.submit("locked", trace.input()),
        first.api.start("hold", other_trace.input(lock="stock")),
    ]
    trace.wait("started")
    other_trace.wait("started", "locked")
    script = Script(first.api, tmp_path / "script")
    workflow = script.start(
        step("big", bytes=100_000, length=True),
        *[
            op
            for name in ["m1", "m2"]
            for op in [step(name, name, gate=name), wait(f"{name}-dead")]
        ],
        call("last", "echo", 3),
    )

    # Whichever master the worker began with, the second to die holds its stream.
    for dying, heir in [(first, second), (second, first)]:
        script.wait_ran(dying.name)
        dying.kill()
        # The step ends while there may be no leader to record it.
        script.open(dying.name)
        eventually(f"{heir.name} to lead", lambda heir=heir: heir.api.leader() == heir.name)
        assert heir.api.result(heir.api.start("echo", heir.name)) == heir.name
        heir.api.resume(workflow, f"{dying.name}-dead", heir.name)
        dying.restart()
        dying.wait_leader()

    # Longer than the worker's lease.
    time.sleep(8)
    assert worker.is_healthy()
    trace.go()
    other_trace.go()
    for run in runs:
        assert attempt_states(first.api.wait(run, "succeeded")) == ["succeeded"]
    assert trace.events() == ["started", "done"]
    assert other_trace.events() == ["started", "locked", "done"]
    assert first.api.result(workflow) == [100_000, "m1", "m2", "m2", "m1", 3]
    assert script.ran() == ["big", "m1", "m2"]
