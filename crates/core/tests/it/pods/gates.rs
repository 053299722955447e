//! A left pod holds its gates as a running attempt would.

use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::{Ending, Outcome};

use super::{end_pod, join, left, lose, order, rig_with, started};
use crate::rig::{assert_has, run_of, runs_of, set_limit};

#[test]
fn a_left_pod_keeps_each_kind_of_permit_from_a_run_that_has_waited_longer() {
    for (fields, cause) in [
        ("lock: db", "lock"),
        ("concurrency: 1", "concurrency"),
        ("params: {k: a}, concurrency: {limit: 1, key: '{k}'}", "concurrency"),
        ("limit: db", "limit"),
    ] {
        let (mut rig, run, _) = started(fields);
        rig.ask(set_limit("db", 1)).unwrap();
        let waiter = rig.submit("p", &[]);
        lose(&mut rig, 1);
        join(&mut rig, 2, 4);
        let adopter = rig.claim(2).unwrap();
        assert_eq!((run_of(&adopter), rig.claim(2)), (run, None), "{fields}");
        // It keeps them through a backoff too.
        rig.end(&adopter, Ending::Failed);
        for _ in 0..2 {
            assert_eq!((rig.claim(2), rig.why(waiter)), (None, cause.into()), "{fields}");
            rig.fail_over(SECOND);
        }
        rig.wait(5 * SECOND);
        let adopter = rig.claim(2).unwrap();
        end_pod(&mut rig, &adopter, Ending::Succeeded);
        assert_eq!(runs_of(&rig.claim_all(2)), [waiter]);
    }
}

#[test]
fn the_views_show_a_left_pod_as_the_holder() {
    let (mut rig, run, first) = left("lock: db, limit: db");
    rig.apply("{name: waiter, lock: db, run: {handler: noop}}");
    rig.join(2, 1);
    let waiter = rig.submit("waiter", &[]);
    assert_eq!(rig.claim(2), None);
    let [lock] = &rig.locks()[..] else { panic!("one lock") };
    assert_eq!((&lock.run, lock.fencing_token), (&run.to_string(), first.fencing_token));
    assert_eq!(rig.limit("db"), (1, 0));
    let held = format!("held by run {run} of job p, whose pod waits for a worker to adopt it;");
    assert_has(&rig.explain(waiter).sentence, &[&held]);
    let why = rig.explain(run);
    assert_eq!(
        why.sentence,
        "Its pod may still run, and keeps its lock and permits. A worker must adopt it. \
         No worker can run pods for queue default."
    );
    assert_has(&why.advice, &["--allow-pods", "`duely mark`"]);
}

#[test]
fn a_limit_that_shrinks_or_a_rate_does_not_hold_up_an_adoption() {
    let (mut rig, run, _) = left("limit: db, rate: 1/h");
    rig.ask(set_limit("db", 0)).unwrap();
    rig.submit("p", &[]);
    join(&mut rig, 2, 4);
    assert_eq!(runs_of(&rig.claim_all(2)), [run]);
}

#[test]
fn a_worker_that_is_at_per_worker_adopts_but_creates_no_more() {
    let (mut rig, run, _) = started("per_worker: 1");
    join(&mut rig, 2, 4);
    rig.submit_many("p", 2);
    assert_eq!(rig.claim_all(2).len(), 1);
    lose(&mut rig, 1);
    assert_eq!(rig.why(run), "dispatching");
    assert_eq!(runs_of(&rig.claim_all(2)), [run]);
}

#[test]
fn lock_timeout_never_fails_a_task_whose_pod_may_run() {
    let (mut rig, run, first) = left("lock: db, lock_timeout: 1s");
    join(&mut rig, 2, 1);
    for _ in 0..5 {
        let adopter = rig.claim(2).unwrap();
        assert_eq!((order(&adopter), adopter.fencing_token), (("adopt", 1), first.fencing_token));
        let outcome = Outcome { error: "it is held outside Duely".into(), ..<_>::default() };
        rig.end_with(&adopter, Ending::LockBusy, outcome);
        assert_eq!((rig.claim(2), rig.why(run)), (None, "lock".into()));
        rig.fail_over(600 * MILLI);
    }
    assert_eq!(rig.endings(run), ["lost"]);
}

#[test]
fn handlers_that_wait_for_a_left_pods_lock_leave_it_a_slot() {
    let mut rig = rig_with("lock: db");
    rig.apply("{name: h, run: {handler: noop}}");
    join(&mut rig, 1, 1);
    let run = rig.submit("p", &[]);
    rig.claim(1).unwrap();
    rig.list_masters(&[]);
    rig.join_as(2, 2, |worker| {
        worker.direct = true;
        worker.handlers.push("pod".into());
    });
    rig.submit_many("h", 2);
    rig.stand(2, 2);
    let [one, two] = &rig.grants()[..] else { panic!("two handlers") };
    lose(&mut rig, 1);

    // The other handler will free its slot.
    assert_eq!(rig.list_locks(2, &[(1, one, "db", 0)]), []);
    rig.wait(SECOND);
    assert_eq!(rig.lock_answers(), []);
    assert_eq!(rig.list_locks(2, &[(1, one, "db", 0), (2, two, "db", 0)]), []);
    rig.wait(SECOND);
    let [refusal] = &rig.lock_answers()[..] else { panic!("one refusal") };
    assert_eq!((refusal.id, refusal.fencing_token), (2, 0));
    assert_has(&refusal.error, &["deadlock", &format!("the pod of run {run}")]);
    rig.end_direct(2, two, Ending::Failed);
    rig.stand(2, 1);
    assert_eq!(runs_of(&rig.grants()), [run]);
}
