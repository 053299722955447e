//! Maintenance starts nothing, and leaves all else alone.

use duely_core::Command;
use duely_proto::DEFAULT;
use duely_proto::time::{Micros, SECOND};
use duely_proto::wire::Ending;

use crate::rig::{MINUTE, Rig, assert_has, jobs_of, maintenance, pause, sorted};

fn rig(yaml: &str) -> Rig {
    let mut rig = Rig::new().and_workers(1, 4);
    rig.list_masters(&[]);
    rig.apply(yaml);
    rig
}

#[test]
fn nothing_starts_through_a_failover_while_running_work_finishes_and_pauses_stay() {
    let mut rig = rig("
- {name: a, run: {handler: noop}, retry: {attempts: 2, backoff: 1s}}
- {name: flow, steps: [{name: x, run: {handler: noop}}, {name: y, after: [x], run: {handler: noop}}]}
- {name: own, run: {handler: noop}}
");
    let (retried, flow) = (rig.submit("a", &[]), rig.submit("flow", &[]));
    let grants = rig.claim_all(1);
    let ready = rig.submit("a", &[]);
    rig.ask(Command::PauseJob(pause("own", "mine"))).unwrap();
    rig.ask(maintenance(true, "new disks")).unwrap();
    let (late, own) = (rig.submit("a", &[]), rig.submit("own", &[]));
    for grant in &grants {
        rig.end(grant, if grant.job == "a" { Ending::Failed } else { Ending::Succeeded });
    }
    for _ in 0..2 {
        rig.wait(5 * SECOND);
        assert_eq!((rig.claim(1), rig.lag(DEFAULT)), (None, 0));
        assert_eq!([retried, flow, ready, late].map(|run| rig.why(run)), ["maintenance"; 4]);
        assert_eq!([rig.why("a"), rig.why(own)], ["maintenance", "paused"]);
        assert_has(
            &rig.explain(late).sentence,
            &["(new disks)", "test turned it on at 2025-01-06"],
        );
        assert_eq!(rig.queue_counts(), "0 running, 5 held, 0 backlog, 4 free");
        assert_eq!(rig.findings(), ["Warning maintenance  ", "Ok paused job own"]);
        rig.fail_over(SECOND);
    }
    rig.ask(maintenance(false, "")).unwrap();
    assert_eq!(sorted(jobs_of(&rig.run_all(1))), ["a", "a", "a", "flow"]);
    assert_eq!(rig.job("own").pause_note, "mine");
    let attempt = rig.attempts(late).remove(0);
    assert!(attempt.held.micros() >= 10 * SECOND, "the wait is not lateness: {attempt:?}");
}

#[test]
fn a_schedule_keeps_what_its_misfire_would_and_the_rest_is_on_record() {
    let job =
        |fields| format!("{{name: a, schedule: {{every: 1m}}, run: {{handler: noop}}, {fields}}}");
    for (fields, kept) in [
        ("", 1),
        ("overlap: allow", 1),
        ("overlap: queue", 1),
        ("overlap: replace", 1),
        ("misfire: skip", 0),
        ("misfire: all", 14),
    ] {
        let mut rig = rig(&job(fields));
        rig.ask(maintenance(true, "upgrade")).unwrap();
        rig.wait(7 * MINUTE + SECOND);
        rig.fail_over(SECOND);
        rig.wait(7 * MINUTE);
        let skipped = rig.finished();
        assert!(skipped.iter().all(|it| it.reason == "the namespace was in maintenance (upgrade)"));
        assert_eq!(skipped.iter().map(|it| it.instants).sum::<u64>(), 14 - kept, "{fields}");
        rig.ask(maintenance(false, "")).unwrap();
        assert_eq!(rig.run_all(1).len() as u64, kept, "{fields}");
        assert_eq!(rig.why("a"), "not_due");
    }
}

#[test]
fn each_schedule_keeps_its_own_run_and_a_running_one_is_not_replaced() {
    let mut rig = rig("
- {name: two, schedules: [{every: 1m}, {every: 100s}], run: {handler: noop}}
- {name: swap, schedule: {every: 30s}, overlap: replace, run: {handler: noop}}
- {name: loop, schedule: {after_last: 1m}, misfire: skip, paused: true, run: {handler: noop}}
");
    rig.wait(31 * SECOND);
    let running = rig.claim(1).unwrap();
    rig.ask(maintenance(true, "")).unwrap();
    rig.ask(Command::ResumeJob(pause("loop", ""))).unwrap();
    rig.wait(5 * MINUTE);
    assert!(rig.kill_orders().is_empty());
    rig.succeed(&running, "");
    rig.ask(maintenance(false, "")).unwrap();
    assert_eq!(sorted(jobs_of(&rig.run_all(1))), ["loop", "swap", "two", "two"]);
}

#[test]
fn it_asks_for_no_worker_and_its_skipped_instants_are_not_late() {
    let mut rig = Rig::new();
    rig.list_masters(&[]);
    rig.apply(
        "
- {name: all, mode: broadcast, run: {handler: noop}}
- {name: locked, lock: l, run: {handler: noop}}
- {name: tick, schedule: {every: 1m}, misfire: skip, deadline: 1s, on_late: {job: locked}, run: {handler: noop}}
",
    );
    let runs = [rig.submit("all", &[]), rig.submit("locked", &[])];
    assert_eq!(rig.queues()[0].backlog, 2);
    rig.ask(maintenance(true, "")).unwrap();
    rig.wait(3 * MINUTE);
    assert_eq!(runs.map(|run| rig.why(run)), ["maintenance"; 2]);
    assert_eq!((rig.queues()[0].backlog, rig.queues()[0].unservable, rig.pending()), (0, 0, 2));
    assert_eq!(rig.findings(), ["Warning maintenance  "]);
}

#[test]
fn it_needs_every_master_to_know_it_and_a_repeat_keeps_who_and_when() {
    let mut rig = Rig::new();
    rig.list_masters(&[("old", 1)]);
    assert_has(&rig.ask(maintenance(true, "")).unwrap_err().message, &["old must be upgraded"]);
    rig.ask(maintenance(false, "")).unwrap();
    assert_eq!(rig.format(), 1);
    rig.list_masters(&[]);
    rig.ask(maintenance(true, "first")).unwrap();
    let first = rig.stored().maintenance(DEFAULT).unwrap().clone();
    rig.wait(SECOND);
    rig.actor = "other";
    assert!(rig.warnings(maintenance(true, "")).is_empty());
    assert_has(&rig.warnings(maintenance(true, "second"))[0], &["replaces the note \"first\""]);
    let now = rig.stored().maintenance(DEFAULT).unwrap();
    assert_eq!((&*now.note, &now.actor, now.since), ("second", &first.actor, first.since));
    assert_eq!(rig.format(), 2);
}
