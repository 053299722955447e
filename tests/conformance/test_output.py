"""Logs, progress and secrets."""

from harness.waiting import eventually

SECRET = 'hunter2 "quoted" hunter2'


def test_each_attempt_has_its_own_whole_log_in_order(api, worker):
    api.define("log")
    runs = {text: api.submit("log", {"text": text, "times": 3000}) for text in ["ä" * 30, "😀"]}
    for text, run in runs.items():
        lines = api.log(run).splitlines()
        assert len(lines) == 3000
        # An SDK may put a time or a level before each line.
        assert all(line.endswith(f"{number} {text}") for number, line in enumerate(lines))
        assert not api.wait(run, "succeeded")["attempts"][0]["log_cut"]


def test_a_long_log_keeps_its_start_and_its_end(api, worker):
    text = "y" * 1000
    run = api.start("log", {"text": text, "times": 5000})
    log = api.log(run)
    lines = log.splitlines()
    assert 1_000_000 < len(log) < 2**20 + 1000
    assert lines[0].endswith(f"0 {text}")
    assert lines[-1].endswith(f"4999 {text}")
    assert api.wait(run, "succeeded")["attempts"][0]["log_cut"]


def test_log_and_progress_show_while_the_handler_runs(api, worker, trace):
    run = api.start("hold", trace.input(progress=0.25))
    trace.wait("started")
    progress = eventually("progress", lambda: api.run(run)["attempts"][0].get("progress"))
    assert progress == {"fraction": 0.25, "message": "holding"}
    [log] = eventually("a log", lambda: api.call("GetLogs", id=run)["logs"])
    assert "holding" in log["text"]
    assert trace.events() == ["started"]


def test_a_secret_reaches_the_handler_and_is_masked_in_all_that_it_gives(api, join):
    join(DUELY_SECRET="PASSWORD", PASSWORD=SECRET)
    run = api.start("secret", {"name": "PASSWORD"}, secrets=["PASSWORD"])
    assert api.result(run) == {"value": "***", "length": len(SECRET)}
    failed = api.submit("secret", {"name": "PASSWORD", "fail": True})
    for text in [api.log(run), api.log(failed), api.error(failed)]:
        assert "secret ***" in text
        assert "hunter2" not in text


def test_a_job_cannot_read_a_secret_that_it_does_not_list(api, join):
    join(DUELY_SECRET="PASSWORD", PASSWORD=SECRET)
    run = api.start("secret", {"name": "PASSWORD"})
    assert "hunter2" not in api.error(run) + api.log(run)
