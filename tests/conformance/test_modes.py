"""Runs of several tasks."""


def test_shards_know_their_share(api, worker):
    contexts = api.result(api.start("context", mode="sharded", shards=3))
    assert [(it["task"], it["shard"], it["shards"]) for it in contexts] == [
        (f"shard-{shard}", shard, 3) for shard in range(3)
    ]
    assert len({context["task_key"] for context in contexts}) == 3


def test_a_broadcast_runs_on_every_worker(api, join):
    names = [join().name, join().name]
    run = api.wait(api.start("echo", "hi", mode="broadcast"), "succeeded")
    assert sorted(attempt["worker"] for attempt in run["attempts"]) == names


def test_a_step_has_its_name_and_the_results_before_it(api, worker):
    steps = [
        {"name": "a", "run": {"handler": "echo"}},
        {"name": "b", "run": {"handler": "echo"}},
        {"name": "sum", "run": {"handler": "add"}, "after": ["a", "b"]},
        {"name": "last", "run": {"handler": "context"}, "after": ["sum"]},
    ]
    results = api.result(api.start("pipeline", 21, steps=steps))
    assert results["sum"] == 42
    assert results["last"]["step_name"] == "last"


def test_a_map_runs_each_item(api, worker):
    assert api.result(api.start("squares", {"count": 5}, mode="map")) == {"items": 5, "failed": 0}


def test_a_reduce_sees_results_and_failures(api, worker):
    api.define("squares", mode="map_reduce", map={"max_failed": 1})
    total = sum(item * item for item in range(20) if item != 13)
    assert api.result(api.submit("squares", {"count": 20})) == {"sum": total, "failed": 1}
    assert api.result(api.submit("squares", {"count": 0})) == {"sum": 0, "failed": 0}


def test_batches_cross_the_chunks_of_a_long_list(api, worker):
    count = 10_001
    run = api.start("squares_batched", {"count": count}, mode="map_reduce", map={"batch": 700})
    assert api.result(run) == {"sum": sum(item * item for item in range(count)), "failed": 0}
