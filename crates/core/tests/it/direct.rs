//! Direct workers: standing claims, reports over the link, and named locks.

use duely_core::Effect;
use duely_proto::time::SECOND;
use duely_proto::wire::{Ending, Grant, to_worker};

use crate::rig::{Rig, run_of, submission};

const JOBS: &str =
    "[{name: a, run: {handler: noop}}, {name: locked, run: {handler: noop}, lock: db}]";

fn with_direct_worker() -> Rig {
    let mut rig = Rig::with(JOBS);
    rig.join_direct(1, <_>::default());
    rig
}

/// Two attempts that run on the one worker.
fn with_two_attempts() -> (Rig, [Grant; 2]) {
    let mut rig = with_direct_worker();
    rig.submit_many("a", 2);
    rig.stand(1, 2);
    let grants = rig.grants().try_into().unwrap();
    (rig, grants)
}

#[test]
fn a_run_and_its_start_share_one_record_when_a_claim_stands() {
    let mut rig = with_direct_worker();
    rig.stand(1, 1);
    assert_eq!(rig.answers(), (0, 0));
    let records = rig.journal.len();
    rig.request(submission("a", &[]));
    assert!(!rig.effects.iter().any(|effect| matches!(effect, Effect::Dispatch { .. })));
    assert_eq!((rig.grants().len(), rig.journal.len() - records), (1, 1));
}

#[test]
fn lag_is_the_backlog_while_direct_workers_take_the_tasks() {
    let mut rig = with_direct_worker();
    rig.submit_many("a", 5);
    assert_eq!(rig.lag("default"), 5);
    rig.stand(1, 3);
    assert_eq!(rig.lag("default"), 2);
}

#[test]
fn a_report_is_confirmed_only_once_it_is_committed_and_again_when_it_is_repeated() {
    let (mut rig, [grant, _]) = with_two_attempts();
    let is_confirmed = |rig: &mut Rig| {
        rig.sent()
            .iter()
            .any(|it| matches!(it, to_worker::Kind::Committed(it) if it.reports == [99]))
    };
    rig.stalled = Some(Vec::new());
    rig.end_direct(1, &grant, Ending::Succeeded);
    assert!(!is_confirmed(&mut rig));
    rig.stalled.take().unwrap().into_iter().for_each(|record| rig.append(record));
    rig.wait(1);
    assert!(is_confirmed(&mut rig));
    rig.end_direct(1, &grant, Ending::Failed);
    assert!(is_confirmed(&mut rig));
    assert_eq!(rig.state(run_of(&grant)), "succeeded");
}

#[test]
fn no_direct_worker_joins_while_an_older_master_lives_and_status_says_so() {
    let mut rig = Rig::new();
    rig.list_masters(&[("old", 1)]);
    rig.join_as(1, 1, |worker| worker.direct = true);
    let is_told = |effect: &Effect| matches!(effect, Effect::Close { reason, .. } if reason.ends_with("old must be upgraded first"));
    assert!(rig.effects.iter().any(is_told));
    assert_eq!(
        (rig.format(), rig.findings()),
        (1, vec!["Warning worker_refused worker w1".into()])
    );
    rig.join_direct(1, <_>::default());
    assert_eq!((rig.format(), rig.findings()), (2, vec![]));
}

#[test]
fn a_named_lock_outlives_a_failover_and_keeps_a_job_with_that_lock_waiting() {
    let (mut rig, [holder, _]) = with_two_attempts();
    let token = rig.list_locks(1, &[(50, &holder, "db", 0)])[0].fencing_token;
    let waiter = rig.submit("locked", &[]);
    rig.fail_over(SECOND);
    rig.stand(1, 1);
    assert_eq!(rig.list_locks(1, &[(50, &holder, "db", 0)])[0].fencing_token, token);
    assert_eq!((rig.why(waiter), rig.locks()[0].fencing_token), ("lock".into(), token));
    rig.list_locks(1, &[]);
    assert_eq!(rig.locks()[0].fencing_token, token + 1);
    assert_eq!(rig.state(waiter), "running");
}

#[test]
fn a_handler_takes_a_lock_from_a_task_that_has_no_slot_to_start_in() {
    let (mut rig, [handler, _]) = with_two_attempts();
    let waiter = rig.submit("locked", &[]);
    assert_eq!(rig.list_locks(1, &[(50, &handler, "db", 0)])[0].fencing_token, 1);
    assert_eq!(rig.why(waiter), "lock");
}

#[test]
fn a_wait_that_would_be_a_deadlock_is_refused_and_an_end_releases_the_rest() {
    let (mut rig, [one, other]) = with_two_attempts();
    rig.list_locks(1, &[(50, &one, "x", 0), (51, &other, "y", 0)]);
    let waiting = [(50, &one, "x", 1), (51, &other, "y", 2), (52, &one, "y", 0)];
    assert_eq!(rig.list_locks(1, &waiting), []);
    assert_eq!(rig.why(run_of(&one)), "lock");
    let answers =
        rig.list_locks(1, &[&waiting[..], &[(53, &other, "x", 0), (54, &other, "y", 0)]].concat());
    assert!(answers[0].error.contains("deadlock") && answers[1].error.contains("already"));
    rig.end_direct(1, &other, Ending::Failed);
    assert_eq!(rig.list_locks(1, &[(50, &one, "x", 1), (52, &one, "y", 0)])[0].fencing_token, 3);
}

#[test]
fn why_names_the_handler_that_no_live_worker_has() {
    let mut rig = Rig::with("{name: a, run: {handler: resize}}");
    let run = rig.submit("a", &[]);
    assert!(rig.explain(run).sentence.contains("the handler resize"));
    rig.join_direct(1, <_>::default());
    assert_eq!(rig.explain(run).sentence, "No worker of queue default has the handler resize.");
}
