"""One run passes through three SDKs, on real etcd and Kafka."""

import os
import subprocess

from harness import servers
from harness.sample import Sample
from harness.waiting import PATIENCE

# No double holds any of these ids, or the first two amounts.
VALUES = [
    ("9007199254740993", "12345678901234567890.123456789012345678"),
    ("9223372036854775807", "0.10000000000000000000000001"),
    ("-9223372036854775808", "-19.90"),
]


def test_ids_and_decimals_go_from_go_through_java_to_typescript_and_back(
    programs, samples, ports, tmp_path, own
):
    master = own(servers.master(programs, tmp_path, servers.unique_name(), "m1", ports.address()))
    master.wait_leader()
    api = master.api
    for language in ["java", "typescript"]:
        env = {"DUELY_SERVER": api.address, "DUELY_LISTEN": ports.address()}
        env |= {"DUELY_NAME": language, "DUELY_QUEUE": language}
        own(Sample(samples[language], tmp_path, env)).wait_healthy()
    api.define("parent", run={"handler": "relay"}, queue="java", params={"child": "child"})
    api.define("child", run={"handler": "exact"}, queue="typescript")

    for number, amount in VALUES:
        caller = subprocess.run(
            [programs / "duely-go-caller", "parent", number, amount],
            env={"PATH": os.environ["PATH"], "DUELY_SERVER": api.address},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert caller.returncode == 0, caller.stderr
        # TypeScript reads a short decimal as a number, which has its value but not its last zero.
        assert caller.stdout.split() == [number, amount.rstrip("0")]

    children = [api.run(run["id"]) for run in api.call("ListRuns", filter={"job": "child"})["runs"]]
    assert {run["input"] for run in children} == {
        f'{{"id":{number},"amount":{amount}}}' for number, amount in VALUES
    }
    assert {attempt["worker"] for run in children for attempt in run["attempts"]} == {"typescript"}
    assert all(api.run(run["caller"])["job"] == "parent" for run in children)
