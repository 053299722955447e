//! Restoring a backup's state.

use duely_core::{Command, Input, Refusal, Reply, backup_records};
use duely_proto::backup;
use duely_proto::direct::Declaration;
use duely_proto::store::BackupRecord;
use duely_proto::time::{SECOND, timestamp};
use duely_proto::v1::restore_request::Step;
use duely_proto::v1::{self, BackupPart, RestoreBegin, RestoreFinish, RestoreRequest};
use duely_proto::wire::Ending;

use crate::rig::*;

const SETTLE: &str = "{name: settle, lock: ledger, run: {handler: noop}}";
const FINISH: Step = Step::Finish(RestoreFinish { paused: false });

/// The steps that stage a backup of the rig as it is now.
pub fn back_up(rig: &mut Rig) -> Vec<Step> {
    rig.ask(Command::Backup(7)).unwrap();
    rig.wait(2 * SECOND);
    let taken = Some(timestamp(rig.wall()));
    let part = BackupPart { backup: 7, partitions: 1, taken, ..<_>::default() };
    let mut records = Vec::from_iter(backup_records(&rig.node.snapshot().unwrap(), part));
    records.push(BackupRecord { last: true, ..<_>::default() });
    let parts = Vec::from_iter(records[0].summary.clone());
    let record = |(record, index)| {
        let record = BackupRecord { backup: 7, index, ..record };
        Step::Record(backup::encode(backup::FIRST_FORMAT, &record))
    };
    let begin = Step::Begin(RestoreBegin { parts, resume: false });
    [begin].into_iter().chain(records.into_iter().zip(0..).map(record)).collect()
}

fn take(rig: &mut Rig, step: Step) -> Result<v1::RestoreResponse, Refusal> {
    rig.list_masters(&[]);
    let request = RestoreRequest { id: 1, step: Some(step), ..<_>::default() };
    match rig.ask(Command::Restore { request, has_history: false })? {
        Reply::Restored(answer, _) => Ok(answer),
        other => panic!("a restore gave {other:?}"),
    }
}

fn stage(rig: &mut Rig, steps: &[Step]) {
    steps.iter().for_each(|step| drop(take(rig, step.clone()).unwrap()));
}

/// Gives the warnings.
pub fn restore(rig: &mut Rig, steps: &[Step]) -> Vec<String> {
    stage(rig, steps);
    let answer = take(rig, FINISH).unwrap();
    rig.take_over();
    answer.warnings
}

#[test]
fn an_attempt_of_the_old_server_is_lost_and_cannot_report() {
    let mut source = Rig::with(SETTLE).and_workers(1, 1);
    let run = source.submit("settle", &[]);
    let old = source.claim(1).unwrap();
    let steps = back_up(&mut source);

    // The target even has a worker of the same id.
    let mut target = Rig::new().and_workers(1, 1);
    restore(&mut target, &steps);
    target.end(&old, Ending::Succeeded);
    assert_eq!((target.state(run), target.endings(run)), ("queued", vec!["lost"]));
    let new = target.claim(1).unwrap();
    target.end(&old, Ending::Succeeded);
    assert_eq!(target.state(run), "running");
    assert!(new.fencing_token > old.fencing_token && target.epoch() > source.epoch());
    target.end(&new, Ending::Succeeded);
    assert_eq!(target.state(run), "succeeded");
}

#[test]
fn a_pod_of_the_old_server_is_adopted() {
    let join = |rig: &mut Rig| rig.join_as(1, 1, |worker| worker.handlers.push("pod".into()));
    let (mut source, mut target) = (Rig::new(), Rig::new());
    source.list_masters(&[]);
    source.apply("{name: p, lock: ledger, run: {pod: {image: i}}}");
    source.submit("p", &[]);
    join(&mut source);
    let old = source.claim(1).unwrap();
    restore(&mut target, &back_up(&mut source));
    join(&mut target);
    let new = target.claim(1).unwrap();
    assert_eq!((new.adopts, new.pod_attempt, new.task_key), (true, 1, old.task_key));
    assert_eq!(new.fencing_token, old.fencing_token);
}

#[test]
fn counters_go_on_rising_when_a_restored_server_is_backed_up_and_restored() {
    let mut rig = Rig::with(SETTLE).and_workers(1, 1);
    let mut given = Vec::new();
    for _ in 0..3 {
        let steps = back_up(&mut rig);
        rig.submit_many("settle", 50);
        let last = rig.run_all(1).pop().unwrap();
        given.push((run_of(&last), last.fencing_token, rig.epoch()));

        let mut next = Rig::new().and_workers(1, 1);
        next.step_clock(rig.wall() - next.wall());
        restore(&mut next, &steps);
        rig = next;
        rig.submit("settle", &[]);
        let first = rig.run_all(1).remove(0);
        given.push((run_of(&first), first.fencing_token, rig.epoch()));
    }
    let rises = |pair: &[(_, _, _)]| {
        pair[0].0 < pair[1].0 && pair[0].1 < pair[1].1 && pair[0].2 < pair[1].2
    };
    assert!(given.chunks(2).all(rises), "{given:?}");

    let (steps, mut slow) = (back_up(&mut rig), Rig::new());
    slow.step_clock(-DAY);
    stage(&mut slow, &steps);
    assert_has(&take(&mut slow, FINISH).unwrap_err().message, &["set the clock"]);
}

#[test]
fn the_instants_since_the_backup_count_as_a_misfire() {
    let mut source = Rig::with("{name: tick, schedule: {every: 1h}, run: {handler: noop}}");
    let (steps, mut target) = (back_up(&mut source), Rig::new().and_workers(1, 8));
    target.step_clock(5 * HOUR + 10 * MINUTE);
    restore(&mut target, &steps);
    target.wait(SECOND);
    assert_eq!(target.run_all(1).len(), 1);
    assert!(target.runs("tick").iter().any(|run| run.state() == v1::RunState::Missed));
}

#[test]
fn a_restore_goes_on_under_the_next_leader_and_takes_a_step_twice() {
    let (steps, mut target) = (back_up(&mut Rig::with(SETTLE)), Rig::new());
    stage(&mut target, &steps[..2]);
    assert_has(&take(&mut target, steps[3].clone()).unwrap_err().message, &["out of place"]);
    assert_has(&take(&mut target, FINISH).unwrap_err().message, &["torn"]);
    stage(&mut target, &steps[..3]);
    target.wait(2 * SECOND);
    assert!(target.node.snapshot().is_none());

    target.replace_master(node(9));
    target.send(Input::Elected);
    restore(&mut target, &steps[2..]);
    assert!(take(&mut target, FINISH).unwrap().restored);
    assert_eq!(target.jobs().len(), 1);
}

#[test]
fn a_silent_restore_holds_changes_off_for_a_minute_and_is_then_dropped() {
    let (steps, mut target) = (back_up(&mut Rig::with(SETTLE)), Rig::new());
    stage(&mut target, &steps);
    target.wait(59 * SECOND);
    let refusal = target.try_apply(apply_request(SETTLE)).unwrap_err();
    assert_has(&refusal.message, &["a restore is under way"]);
    target.wait(2 * SECOND);
    assert_has(&take(&mut target, FINISH).unwrap_err().message, &["was dropped"]);
    assert!(target.jobs().is_empty());
    target.apply(SETTLE);
    target.fail_over(SECOND);
}

#[test]
fn a_worker_that_declares_jobs_is_kept_out_until_the_restore_is_done() {
    let (steps, mut target) = (back_up(&mut Rig::with(SETTLE)), Rig::new());
    stage(&mut target, &steps);
    let jobs = vec![r#"{"name": "a", "run": {"handler": "noop"}}"#.into()];
    let code = Declaration { owner: "shop".into(), jobs, take_over: false };
    assert_eq!(target.join_direct(1, code.clone()), []);
    assert!(target.jobs().is_empty());
    target.kill(1);
    restore(&mut target, &[]);
    target.join_direct(1, code);
    assert_eq!(target.jobs().len(), 2);
}

#[test]
fn a_restore_waits_until_every_master_can_read_it() {
    let (mut steps, mut target) = (back_up(&mut Rig::with(SETTLE)), Rig::new());
    target.list_masters(&[("old", 1)]);
    let request = RestoreRequest { id: 1, step: Some(steps.remove(0)), ..<_>::default() };
    let refusal = target.ask(Command::Restore { request, has_history: false }).unwrap_err();
    assert_has(&refusal.message, &["old must be upgraded first"]);
    assert_eq!(target.format(), 1);
}

#[test]
fn the_tokens_of_both_stay_valid_under_names_of_their_own() {
    let (mut source, mut target) = (Rig::new(), Rig::new());
    for (rig, hash) in [(&mut source, [1; 32]), (&mut target, [2; 32])] {
        let role = v1::Role::Worker.into();
        let token = v1::Token { name: "pods".into(), role, ..<_>::default() };
        rig.ask(Command::CreateToken { token, hash }).unwrap();
    }
    let warnings = restore(&mut target, &back_up(&mut source));
    assert_has(&warnings[0], &["the backup's is named pods-restored"]);
    let name = |hash| target.node.state().directory().token(&hash).unwrap().name.clone();
    assert_eq!([[1; 32], [2; 32]].map(name), ["pods-restored", "pods"]);
    assert_eq!(target.tokens().len(), 2);
}

#[test]
fn a_restore_keeps_the_targets_sessions_and_an_overlap_but_not_the_backups_sessions() {
    use duely_core::{AccessChange, credential};
    let (mut source, mut target) = (Rig::new(), Rig::new());
    for (rig, hash) in [(&mut source, [1; 32]), (&mut target, [2; 32])] {
        rig.list_masters(&[]);
        let change = AccessChange::SignIn { groups: vec![], lifetime_us: 900 * SECOND, hash };
        rig.ask(Command::Access(change)).unwrap();
    }
    let token = v1::Token { name: "ci".into(), role: v1::Role::Viewer.into(), ..<_>::default() };
    source.ask(Command::CreateToken { token, hash: [3; 32] }).unwrap();
    let overlap = Some(duely_proto::time::duration(900 * SECOND));
    let request = v1::RotateTokenRequest { name: "ci".into(), overlap, lifetime: None };
    source.ask(Command::Access(AccessChange::Rotate { request, hash: [4; 32] })).unwrap();
    restore(&mut target, &back_up(&mut source));
    let worth = |byte| credential(target.stored().directory(), &[byte; 32], target.wall());
    assert!(worth(1).is_none() && worth(2).is_some());
    assert!(worth(3).is_some() && worth(3) == worth(4));
}
