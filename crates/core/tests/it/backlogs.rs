//! A new leader takes a backlog up in slices, and keeps every order meanwhile.

use duely_core::{Command, Config, Input, Node};
use duely_proto::RunId;
use duely_proto::time::{MILLI, SECOND};
use duely_proto::v1::{self, Submission};
use duely_proto::wire::{Ending, MasterInfo};

use crate::rig::{HOUR, MINUTE, Rig, after, assert_has, jobs_of, pause, run_of, runs_of};

const UNTAKEN: &str = "taking up the backlog";

/// The new leader takes up two runs a second, and keeps all but the first eight packed.
fn fail_over_slowly(rig: &mut Rig, downtime: i64) {
    rig.wait(20 * MILLI);
    rig.step_clock(downtime);
    let me = MasterInfo { id: 99, name: "slow".into(), ..<_>::default() };
    let config = Config { me, takeover_slice: 2, takeover_pause: SECOND, ..Config::default() };
    rig.replace_master(Node::new(config, [9; 32], None));
    rig.send(Input::Elected);
    rig.alive.clone().into_keys().for_each(|worker| rig.relink(worker, |_| ()));
}

/// Runs all that is ready, a second at a time, until this many have started.
fn starts(rig: &mut Rig, count: usize) -> Vec<RunId> {
    let mut started = Vec::new();
    for _ in 0..count {
        started.extend(runs_of(&rig.run_all(1)));
        rig.wait(SECOND);
    }
    started
}

fn submit_apart(rig: &mut Rig, job: &str, params: &[(&str, &str)]) -> RunId {
    rig.wait(MILLI);
    rig.submit(job, params)
}

#[test]
fn the_fast_lane_then_priority_then_age_hold_for_old_and_new_runs_alike() {
    let mut rig = Rig::with(
        "[{name: batch, run: {handler: noop}}, {name: low, priority: -1, run: {handler: noop}},
          {name: fast, lane: fast, run: {handler: noop}}]",
    );
    rig.list_masters(&[]);
    let plain = rig.submit_many("batch", 12);
    let urgent = || Submission { job: "batch".into(), priority: Some(5), ..<_>::default() };
    let urgent = [(); 5].map(|()| rig.submit_run(urgent()));
    let fast = rig.submit_many("fast", 5);
    fail_over_slowly(&mut rig, 0);
    rig.join(1, 4);
    let (low, late) = (submit_apart(&mut rig, "low", &[]), submit_apart(&mut rig, "batch", &[]));
    assert_eq!(starts(&mut rig, 24), [&fast[..], &urgent, &plain, &[late, low]].concat());
}

#[test]
fn other_jobs_start_at_once_beside_a_backlog_and_each_queue_gets_its_turn() {
    let mut rig = Rig::with(
        "[{name: many, queue: idle, priority: 9, run: {handler: noop}},
          {name: few, run: {handler: noop}}, {name: new, run: {handler: noop}}]",
    );
    let many = rig.submit_many("many", 50);
    rig.submit("few", &[]);
    fail_over_slowly(&mut rig, 0);
    rig.join(1, 4);
    rig.submit("new", &[]);
    assert_eq!(jobs_of(&rig.run_all(1)), ["few", "new"]);
    assert_has(&rig.explain(many[49]).sentence, &[UNTAKEN]);
    rig.wait(30 * SECOND);
    assert_eq!(rig.lag("idle"), 50);
}

#[test]
fn a_lock_keeps_its_holder_and_its_order_among_jobs_lanes_and_keys() {
    let mut rig = Rig::with(
        "[{name: a, lock: '{key}', run: {handler: noop}},
          {name: b, lock: '{key}', lane: fast, run: {handler: noop}}]",
    )
    .and_workers(1, 30);
    rig.submit("a", &[("key", "k")]);
    let holder = rig.claim(1).unwrap();
    let mut waiters = Vec::from_iter(
        ["a", "a", "b"]
            .repeat(4)
            .into_iter()
            .map(|job| submit_apart(&mut rig, job, &[("key", "k")])),
    );
    let other = submit_apart(&mut rig, "a", &[("key", "other")]);
    fail_over_slowly(&mut rig, 0);
    waiters.push(submit_apart(&mut rig, "b", &[("key", "k")]));
    let behind_other = submit_apart(&mut rig, "b", &[("key", "other")]);
    assert!(rig.claim(1).is_none());
    rig.end(&holder, Ending::Succeeded);
    let (of_other, of_k): (Vec<_>, Vec<_>) =
        starts(&mut rig, 15).into_iter().partition(|id| [other, behind_other].contains(id));
    assert_eq!((of_k, of_other), (waiters, vec![other, behind_other]));
}

#[test]
fn running_tasks_keep_their_permits_from_the_first_slice_on() {
    let mut rig = Rig::with("{name: a, concurrency: 2, run: {handler: noop}}").and_workers(1, 9);
    let runs = rig.submit_many("a", 20);
    let running = rig.claim_all(1);
    fail_over_slowly(&mut rig, 0);
    assert!(rig.claim(1).is_none());
    rig.end(&running[1], Ending::Succeeded);
    assert_eq!(runs_of(&rig.claim_all(1)), [runs[2]]);
}

#[test]
fn a_run_that_is_not_taken_up_can_be_read_cancelled_and_marked() {
    let mut rig = Rig::with("{name: a, run: {handler: noop}}");
    let mut runs = rig.submit_many("a", 20);
    fail_over_slowly(&mut rig, 0);
    rig.join(1, 4);
    let (cancelled, marked) = (runs.remove(19), runs.remove(15));
    assert_eq!(rig.state(marked), "queued");
    assert_eq!(rig.tasks(marked).len(), 1);
    assert_has(&rig.explain(marked).sentence, &[UNTAKEN]);
    rig.cancel(cancelled);
    rig.mark(marked, "", v1::RunState::Succeeded).unwrap();
    assert_eq!([rig.state(cancelled), rig.state(marked)], ["cancelled", "succeeded"]);
    assert_eq!(starts(&mut rig, 20), runs);
    assert_eq!(rig.pending(), 0);
}

#[test]
fn a_run_that_expires_before_it_is_taken_up_never_starts() {
    let mut rig = Rig::with("{name: a, expires: 3500ms, run: {handler: noop}}");
    let runs = rig.submit_many("a", 20);
    fail_over_slowly(&mut rig, 0);
    rig.join(1, 4);
    assert_eq!(starts(&mut rig, 20), runs[..8]);
    assert_eq!((rig.state(runs[8]), rig.pending()), ("missed", 0));
}

#[test]
fn a_pause_that_is_lifted_meanwhile_has_used_none_of_a_lock_timeout() {
    let mut rig =
        Rig::with("{name: a, lock: k, lock_timeout: 1m, run: {handler: noop}}").and_workers(1, 4);
    rig.ask(Command::PauseJob(pause("a", ""))).unwrap();
    let runs = rig.submit_many("a", 12);
    fail_over_slowly(&mut rig, HOUR);
    rig.request(Command::ResumeJob(pause("a", "")));
    assert_eq!(starts(&mut rig, 12), runs);
}

#[test]
fn packed_pipelines_and_retries_go_on_where_they_were() {
    let mut rig = Rig::with(
        "{name: a, retry: {attempts: 2}, steps: [{name: one, run: {handler: noop}},
          {name: two, after: [one], run: {handler: noop}}]}",
    )
    .and_workers(1, 30);
    let runs = rig.submit_many("a", 24);
    for (number, grant) in rig.claim_all(1).iter().enumerate() {
        if number % 2 == 0 { rig.succeed(grant, "7") } else { rig.end(grant, Ending::Failed) }
    }
    let shown = |rig: &mut Rig| {
        Vec::from_iter(runs.iter().map(|run| v1::Run { reason: String::new(), ..rig.run(*run) }))
    };
    let before = shown(&mut rig);
    fail_over_slowly(&mut rig, 0);
    assert_eq!(shown(&mut rig), before);
    rig.wait(MINUTE);
    let grants = rig.run_all(1);
    let of = |run: RunId| grants.iter().filter(move |grant| run_of(grant) == run);
    assert_eq!(Vec::from_iter(of(runs[22]).map(|it| &*it.input)), [r#"{"one":7}"#]);
    assert_eq!(Vec::from_iter(of(runs[23]).map(|it| &*it.task_name)), ["one", "two"]);
    assert_eq!(rig.pending(), 0);
}

#[test]
fn runs_that_fell_due_with_no_leader_go_in_order_of_time_and_not_of_id() {
    let mut rig = Rig::with("{name: a, stateful: true, run: {handler: noop}}");
    // Each page of 64 ids has early and late ones, and the earliest are in the last.
    let delay = |number: i64| MINUTE + (number % 64 * 10 - number / 64) * MILLI;
    let runs = rig.try_submit((0..320).map(|number| after("a", delay(number))).collect()).unwrap();
    let mut runs = Vec::from_iter((0..).map(delay).zip(runs.into_iter().map(|(id, _)| id)));
    runs.sort_unstable();
    fail_over_slowly(&mut rig, HOUR);
    rig.join(1, 4);
    assert_eq!(runs_of(&rig.run_all(1)), Vec::from_iter(runs.into_iter().map(|(_, id)| id)));
}

#[test]
fn a_new_leader_rests_between_slices_at_first_unless_a_timer_is_about_due() {
    for (delay, ready_at_once) in [(HOUR, 500), (SECOND, 600)] {
        let mut rig = Rig::with(
            "[{name: a, run: {handler: noop}}, {name: later, queue: q, run: {handler: noop}}]",
        );
        rig.submit_many("a", 600);
        rig.try_submit(vec![after("later", delay); 9_000]).unwrap();
        rig.fail_over(SECOND);
        rig.join(1, 2_000);
        assert_eq!(rig.claim_all(1).len(), ready_at_once);
        rig.wait(20 * MILLI);
        assert_eq!(rig.claim_all(1).len(), 600 - ready_at_once);
    }
}
