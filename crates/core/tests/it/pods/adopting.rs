//! Which attempt adopts which Job, and what that spends.

use duely_core::Command;
use duely_proto::time::{MILLI, SECOND};
use duely_proto::v1::RunState;
use duely_proto::wire::{Ending, Outcome, Phase};

use super::{end_pod, join, left, lose, order, rig_with, started};
use crate::rig::{Rig, assert_has, delete, jobs_of, maintenance, pause, run_of};

#[test]
fn a_left_pod_is_adopted_with_its_name_and_token_however_it_was_left_and_spends_nothing() {
    let (mut rig, run, first) = left("lock: db, retry: {attempts: 1, lost: 0}");
    assert_eq!(order(&first), ("create", 1));
    join(&mut rig, 2, 1);
    let endings = [Ending::Interrupted, Ending::Lost, Ending::TimedOut, Ending::Failed];
    for (ending, number) in endings.into_iter().chain([Ending::Succeeded]).zip(2..) {
        let grant = rig.claim(2).unwrap();
        assert_eq!((order(&grant), grant.number), (("adopt", 1), number));
        assert_eq!((&grant.task_key, grant.fencing_token), (&first.task_key, first.fencing_token));
        rig.fail_over(SECOND);
        rig.end(&grant, ending);
        rig.fail_over(5 * SECOND);
    }
    assert_eq!((rig.state(run), rig.lock_count()), ("succeeded", 0));
}

#[test]
fn a_job_that_has_ended_spends_a_retry_and_the_next_has_its_own_name_and_token() {
    let (mut rig, run, first) = left("lock: db, retry: {attempts: 2, backoff: 1s}");
    join(&mut rig, 2, 1);
    let adopter = rig.claim(2).unwrap();
    end_pod(&mut rig, &adopter, Ending::Failed);
    assert_eq!(rig.lock_count(), 0);
    rig.fail_over(2 * SECOND);
    let retry = rig.claim(2).unwrap();
    assert_eq!(order(&retry), ("create", 3));
    assert!(retry.fencing_token > first.fencing_token);
    end_pod(&mut rig, &retry, Ending::Failed);
    assert_eq!(rig.state(run), "failed");
}

#[test]
fn a_job_that_is_not_there_is_a_loss_and_is_made_again_under_its_name_after_the_gates() {
    let (mut rig, run, first) = left("lock: db, retry: {lost: 1}");
    let other = rig.submit("q", &[]);
    rig.wait(SECOND);
    join(&mut rig, 2, 2);
    let adopter = rig.claim(2).unwrap();
    end_pod(&mut rig, &adopter, Ending::Lost);
    rig.fail_over(SECOND);
    let [between] = &rig.claim_all(2)[..] else { panic!("one holder") };
    assert_eq!((run_of(between), rig.why(run)), (other, "lock".into()));
    end_pod(&mut rig, between, Ending::Succeeded);

    let again = rig.claim(2).unwrap();
    assert_eq!(order(&again), ("create", 1));
    assert!(again.fencing_token > between.fencing_token.max(first.fencing_token));
    rig.end(&again, Ending::Interrupted);
    let adopter = rig.claim(2).unwrap();
    assert_eq!((order(&adopter), adopter.fencing_token), (("adopt", 1), again.fencing_token));
    end_pod(&mut rig, &adopter, Ending::Lost);
    assert_eq!((rig.state(run), rig.lock_count()), ("failed", 0));
}

#[test]
fn a_grant_that_comes_back_leaves_no_pod_and_loses_none() {
    let (mut rig, _, first) = started("lock: db");
    rig.end(&first, Ending::HandedBack);
    let first = rig.claim(1).unwrap();
    assert_eq!(order(&first), ("create", 1));
    rig.end(&first, Ending::Interrupted);
    for _ in 0..2 {
        let adopter = rig.claim(1).unwrap();
        assert_eq!((order(&adopter), adopter.number), (("adopt", 1), 2));
        assert_eq!(rig.claim_as(1, adopter.claim).as_ref(), Some(&adopter));
        rig.end(&adopter, Ending::HandedBack);
        rig.fail_over(SECOND);
    }
}

#[test]
fn adoptions_that_end_at_once_are_spaced_out() {
    let (mut rig, run, first) = started("");
    rig.end(&first, Ending::Interrupted);
    let mut adopter = rig.claim(1).unwrap();
    for (ending, pause) in [(Ending::Killed, SECOND), (Ending::Failed, 5 * SECOND)] {
        rig.end_with(&adopter, ending, Outcome { error: "no access".into(), ..<_>::default() });
        rig.wait(pause - 100 * MILLI);
        assert_eq!((rig.claim(1), rig.why(run)), (None, "backoff".into()));
        assert_has(
            &rig.explain(run).sentence,
            &["Its pod may still run. ", "left it", "no access"],
        );
        rig.wait(200 * MILLI);
        adopter = rig.claim(1).unwrap();
    }
}

#[test]
fn a_worker_that_has_failed_to_follow_a_pod_leaves_it_to_another() {
    let (mut rig, _, first) = started("");
    join(&mut rig, 2, 1);
    rig.end(&first, Ending::Failed);
    rig.wait(6 * SECOND);
    assert_eq!(rig.claim(1), None);
    assert_eq!(order(&rig.claim(2).unwrap()), ("adopt", 1));
}

#[test]
fn an_adoption_goes_before_any_backlog() {
    let (mut rig, _, _) = started("priority: -5");
    rig.apply("{name: urgent, priority: 9, run: {handler: noop}}");
    rig.submit_many("urgent", 2);
    lose(&mut rig, 1);
    join(&mut rig, 2, 3);
    assert_eq!(jobs_of(&rig.claim_all(2)), ["p", "urgent", "urgent"]);
}

#[test]
fn no_pause_expiry_or_deletion_of_its_job_keeps_a_pod_from_being_adopted() {
    let paused = [Command::PauseJob(pause("p", "")), Command::PauseQueue(pause("default", ""))];
    for command in paused.into_iter().chain([delete("p")]) {
        let (mut rig, run, _) = left("expires: 2s, lock: db, concurrency: 1");
        rig.ask(command).unwrap();
        rig.fail_over(SECOND);
        join(&mut rig, 2, 1);
        let adopter = rig.claim(2).unwrap();
        assert_eq!(order(&adopter), ("adopt", 1));
        end_pod(&mut rig, &adopter, Ending::Succeeded);
        assert_eq!(rig.state(run), "succeeded");
    }
}

#[test]
fn a_pause_holds_back_a_job_that_must_be_made_again() {
    let (mut rig, run, _) = left("");
    rig.ask(Command::PauseJob(pause("p", ""))).unwrap();
    join(&mut rig, 2, 1);
    let adopter = rig.claim(2).unwrap();
    end_pod(&mut rig, &adopter, Ending::Lost);
    assert_eq!((rig.claim(2), rig.why(run)), (None, "paused".into()));
}

#[test]
fn any_worker_adopts_a_broadcasts_copy_or_a_hashed_task() {
    for fields in ["mode: broadcast", "params: {k: a}, placement: {hash: '{k}'}"] {
        let (mut rig, run, _) = left(fields);
        (2..6).for_each(|worker| join(&mut rig, worker, 1));
        let mut adopter = rig.claim(2).unwrap();
        for worker in 3..6 {
            rig.end(&adopter, Ending::HandedBack);
            adopter = rig.claim(worker).unwrap();
        }
        end_pod(&mut rig, &adopter, Ending::Succeeded);
        assert_eq!(rig.state(run), "succeeded");
    }
}

#[test]
fn a_split_whose_items_went_missing_is_read_again_and_a_map_task_keeps_its_items_lock() {
    let (mut rig, run, first) = started("mode: map, lock: 'k/{item}', retry: {lost: 0}");
    let all = Outcome { items: 2, pod_ended: true, ..<_>::default() };
    rig.write_items(&first, [7].into_iter());
    rig.end_with(&first, Ending::Succeeded, all.clone());
    let adopter = rig.claim(1).unwrap();
    assert_eq!((order(&adopter), adopter.phase()), (("adopt", 1), Phase::Split));
    rig.write_items(&adopter, [7, 7].into_iter());
    rig.end_with(&adopter, Ending::Succeeded, all);

    let first = rig.claim(1).unwrap();
    lose(&mut rig, 1);
    join(&mut rig, 2, 4);
    for expected in [("map-0", ("adopt", 1)), ("map-1", ("create", 1))] {
        let [grant] = &rig.claim_all(2)[..] else { panic!("one holder") };
        assert_eq!((&*grant.task_name, order(grant)), expected);
        assert_eq!(grant.fencing_token == first.fencing_token, grant.adopts);
        end_pod(&mut rig, grant, Ending::Succeeded);
    }
    assert_eq!(rig.state(run), "succeeded");
}

#[test]
fn a_finished_pods_refused_result_fails_it_for_good() {
    let (mut rig, run, grant) = started("retry: {attempts: 3}");
    let outcome = Outcome { result: "{".into(), pod_ended: true, ..<_>::default() };
    rig.end_with(&grant, Ending::Succeeded, outcome);
    assert_eq!(rig.state(run), "failed");
}

#[test]
fn a_run_that_was_decided_ahead_leaves_a_pod_only_once_its_grant_has_gone() {
    let decided = |rig: &mut Rig| {
        let run = rig.submit_run(crate::rig::after("p", SECOND));
        rig.wait(SECOND - 20 * MILLI);
        assert_eq!((rig.claim(1), rig.running_attempts().len()), (None, 1));
        run
    };
    let mut rig = rig_with("");
    join(&mut rig, 1, 1);
    let run = decided(&mut rig);
    rig.cancel(run);
    assert_eq!(rig.ended(run).state(), RunState::Cancelled);

    decided(&mut rig);
    lose(&mut rig, 1);
    join(&mut rig, 2, 1);
    assert_eq!(order(&rig.claim(2).unwrap()), ("adopt", 1));
}

#[test]
fn maintenance_lets_a_left_pod_be_adopted_and_starts_no_other() {
    let (mut rig, run, _) = left("");
    rig.ask(maintenance(true, "")).unwrap();
    rig.submit("p", &[]);
    join(&mut rig, 2, 4);
    let grants = rig.claim_all(2);
    assert_eq!(Vec::from_iter(grants.iter().map(|it| (run_of(it), it.adopts))), [(run, true)]);
}
