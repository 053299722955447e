//! A run ends only once its pods have, unless it is marked.

use duely_proto::time::SECOND;
use duely_proto::v1::RunState;
use duely_proto::wire::Ending;

use super::{end_pod, join, left, lose, order, rig_with, started};
use crate::rig::steps::{returned, step};
use crate::rig::{MINUTE, assert_has, run_of, runs_of, tasks_of};

#[test]
fn a_cancel_ends_with_the_attempt_that_has_deleted_its_pod() {
    let (mut rig, run, grant) = started("lock: db");
    rig.cancel(run);
    assert_eq!((rig.kill_orders(), rig.pending()), (vec![grant.claim], 1));
    end_pod(&mut rig, &grant, Ending::Killed);
    assert_eq!((rig.pending(), rig.state(run), rig.lock_count()), (0, "cancelled", 0));
}

#[test]
fn a_cancelled_run_keeps_its_lock_until_some_attempt_has_seen_its_pod_go() {
    let (mut rig, run, first) = left("lock: db");
    let waiter = rig.submit("q", &[]);
    rig.cancel(run);
    rig.fail_over(MINUTE);
    let why = rig.explain(run);
    assert_eq!(why.cause, "stopping");
    let parts = ["cancelled by test; waiting for its pod to go.", "No worker can run pods"];
    assert_has(&why.sentence, &parts);
    assert_has(&why.advice, &["`duely mark`"]);

    join(&mut rig, 2, 4);
    let [lost] = &rig.claim_all(2)[..] else { panic!("one holder") };
    assert_eq!((order(lost), lost.fencing_token), (("delete", 1), first.fencing_token));
    lose(&mut rig, 2);
    join(&mut rig, 3, 4);
    let drained = rig.claim(3).unwrap();
    rig.end(&drained, Ending::Killed);
    assert_eq!((rig.claim(3), rig.pending()), (None, 2));
    rig.wait(2 * SECOND);
    // Its answer is lost, and a stopping run's grant is not given twice.
    let unheard = rig.claim(3).unwrap();
    assert_eq!(rig.claim_as(3, unheard.claim), None);
    let last = rig.claim(3).unwrap();
    assert_eq!(order(&last), ("delete", 1));
    end_pod(&mut rig, &last, Ending::Killed);
    assert_eq!(rig.ended(run).state(), RunState::Cancelled);
    assert_eq!(runs_of(&rig.claim_all(3)), [waiter]);
}

#[test]
fn a_cancelled_run_whose_pod_is_found_gone_ends_and_its_retry_has_a_new_name() {
    let (mut rig, run, _) = left("");
    join(&mut rig, 2, 1);
    let adopter = rig.claim(2).unwrap();
    rig.cancel(run);
    end_pod(&mut rig, &adopter, Ending::Lost);
    assert_eq!((rig.claim(2), rig.ended(run).state()), (None, RunState::Cancelled));
    rig.retry(run).unwrap();
    assert_eq!(order(&rig.claim(2).unwrap()), ("create", 3));
}

#[test]
fn a_stopping_run_deletes_each_left_pod_and_starts_no_other_shard() {
    let (mut rig, run, _) = started("mode: sharded, shards: 4");
    rig.claim(1).unwrap();
    lose(&mut rig, 1);
    rig.cancel(run);
    join(&mut rig, 2, 4);
    let deleters = rig.claim_all(2);
    assert_eq!(tasks_of(&deleters), ["shard-0", "shard-1"]);
    for grant in &deleters {
        assert_eq!((order(grant), rig.pending()), (("delete", 1), 1));
        end_pod(&mut rig, grant, Ending::Killed);
        rig.fail_over(SECOND);
    }
    assert_eq!(rig.ended(run).state(), RunState::Cancelled);
}

#[test]
fn the_run_that_replaces_another_waits_for_its_left_pod_to_go() {
    let mut rig = rig_with("schedule: {every: 1m}, overlap: replace");
    join(&mut rig, 1, 1);
    rig.wait(MINUTE + SECOND);
    let old = run_of(&rig.claim(1).unwrap());
    lose(&mut rig, 1);
    rig.wait(MINUTE);
    join(&mut rig, 2, 4);
    let [deleter] = &rig.claim_all(2)[..] else { panic!("one run") };
    assert_eq!((run_of(deleter), order(deleter)), (old, ("delete", 1)));
    end_pod(&mut rig, deleter, Ending::Killed);
    assert_has(&rig.ended(old).reason, &["replaced"]);
    assert_eq!(order(&rig.claim(2).unwrap()), ("create", 1));
}

#[test]
fn handlers_undo_their_work_only_after_the_runs_pods_have_gone() {
    let mut rig = rig_with("");
    rig.apply(
        "{name: both, steps: [{name: pod, run: {pod: {image: i}}}, {name: code, run: {handler: flow}}]}",
    );
    join(&mut rig, 2, 1);
    rig.join_as(1, 1, |worker| worker.handlers.push("handler:flow".into()));
    let run = rig.submit("both", &[]);
    let (_, code) = (rig.claim(2).unwrap(), rig.claim(1).unwrap());
    rig.report_step(&code, step("charge", returned("1"))).unwrap();
    lose(&mut rig, 2);
    rig.cancel(run);
    rig.end(&code, Ending::Killed);
    rig.fail_over(SECOND);
    assert_eq!(rig.claim(1), None);

    join(&mut rig, 3, 1);
    let deleter = rig.claim(3).unwrap();
    end_pod(&mut rig, &deleter, Ending::Killed);
    let undoer = rig.claim(1).unwrap();
    assert_eq!((undoer.cancelled, undoer.adopts, rig.claim(3)), (true, false, None));
    rig.end(&undoer, Ending::Killed);
    assert_eq!(rig.ended(run).state(), RunState::Cancelled);
}

#[test]
fn a_mark_gives_a_pod_up_whether_it_is_left_adopted_or_being_deleted() {
    for (task, is_cancelled) in [("", false), ("", true), ("main", false)] {
        for is_adopted in [false, true] {
            let (mut rig, run, _) = left("lock: db");
            join(&mut rig, 2, 4);
            if is_cancelled {
                rig.cancel(run);
            }
            let adopter = is_adopted.then(|| rig.claim(2).unwrap().claim);
            rig.mark(run, task, RunState::Failed).unwrap();
            assert_eq!(rig.kill_orders(), Vec::from_iter(adopter));
            assert_eq!((rig.ended(run).state(), rig.lock_count()), (RunState::Failed, 0));
            rig.fail_over(SECOND);
            rig.retry(run).unwrap();
            assert_eq!(order(&rig.claim(2).unwrap()), ("create", 2 + u32::from(is_adopted)));
        }
    }
}

#[test]
fn a_mark_of_one_task_gives_up_no_other_pod() {
    let (mut rig, run, _) = started("mode: sharded, shards: 2");
    rig.claim(1).unwrap();
    lose(&mut rig, 1);
    rig.mark(run, "shard-0", RunState::Failed).unwrap();
    join(&mut rig, 2, 4);
    let [adopter] = &rig.claim_all(2)[..] else { panic!("one pod") };
    assert_eq!((&*adopter.task_name, order(adopter)), ("shard-1", ("adopt", 1)));
}
