//! An apply that is planned off the scheduling thread, and staged in slices.

use duely_core::{ApplyStep, CheckedApply, Command, Reply};
use duely_proto::DEFAULT;
use duely_proto::store::event::Kind;
use duely_proto::time::{Micros, SECOND};
use duely_proto::v1::{self, ApplyRequest};

use crate::rig::{MINUTE, Rig, after, apply_request, jobs_of, node, pause, sorted};

const BEFORE: &str = "jobs:
  - {name: steady, run: {handler: noop}, schedule: {every: 1s}}
  - {name: edited, run: {handler: noop}, schedule: {every: 1s}, trigger: {event: e, if: 'false'}}
  - {name: slowed, run: {handler: noop}, schedule: {every: 1s}}
  - {name: stopped, run: {handler: noop}, schedule: {every: 1s}}
  - {name: woken, run: {handler: noop}, schedule: {every: 1s}, paused: true}
  - {name: pruned, run: {handler: noop}, schedule: {every: 1s}}";
const AFTER: &str = "calendars: [{name: work, exclude_weekdays: [sun]}]
jobs:
  - {name: steady, run: {handler: noop}, schedule: {every: 1s}}
  - {name: edited, run: {handler: noop}, schedule: {every: 1s}, trigger: {event: e}}
  - {name: slowed, run: {handler: noop}, schedule: {cron: '0 0 * * *'}}
  - {name: stopped, run: {handler: noop}, schedule: {every: 1s}, paused: true}
  - {name: woken, run: {handler: noop}, schedule: {every: 1s}, paused: false}
  - {name: new, run: {handler: noop}, schedule: {every: 1s, calendar: work}, on_success: {job: last}}
  - {name: asleep, run: {handler: noop}, schedule: {every: 1s}, paused: true}
  - {name: last, run: {handler: noop}}";

fn file(yaml: &str) -> ApplyRequest {
    ApplyRequest { owner: "git".into(), prune: true, ..apply_request(yaml) }
}

fn rig() -> Rig {
    let mut rig = Rig::new().and_workers(1, 16);
    rig.list_masters(&[]);
    rig.try_apply(file(BEFORE)).unwrap();
    rig
}

fn plan(rig: &Rig, id: u64, yaml: &str) -> (Vec<ApplyStep>, v1::ApplyResponse) {
    let basis = rig.node.leader().unwrap().apply_basis(DEFAULT).in_slices_of(2);
    basis.plan(id, CheckedApply::new(file(yaml)).unwrap()).unwrap()
}

fn take(rig: &mut Rig, steps: impl IntoIterator<Item = ApplyStep>) -> Vec<Reply> {
    steps.into_iter().map(|step| rig.ask(Command::ApplyStep(Box::new(step))).unwrap()).collect()
}

/// Takes all steps but the last, and gives that.
fn stage(rig: &mut Rig) -> Option<ApplyStep> {
    let (mut steps, _) = plan(rig, 1, AFTER);
    let last = steps.pop();
    assert!(take(rig, steps).iter().all(|reply| *reply == Reply::Done));
    last
}

fn versions(rig: &Rig) -> Vec<(String, u32, bool)> {
    rig.jobs().into_iter().map(|job| (job.name, job.version, job.paused)).collect()
}

fn audit_trail(rig: &mut Rig) -> Vec<(String, String, String)> {
    sorted(rig.events().into_iter().filter_map(|event| match event {
        Kind::Audit(it) if it.action != "jobs.apply" => Some((it.action, it.subject, it.detail)),
        _ => None,
    }))
}

#[test]
fn it_comes_to_the_same_as_an_apply_in_one_batch() {
    let (mut whole, mut staged) = (rig(), rig());
    let told = whole.try_apply(file(AFTER)).unwrap();
    let (steps, answer) = plan(&staged, 1, AFTER);
    assert_eq!((steps.len(), answer.changes), (6, told));
    take(&mut staged, steps);
    [&mut whole, &mut staged].into_iter().for_each(|rig| rig.work(1, 3 * SECOND));
    assert_eq!(staged.jobs(), whole.jobs());
    assert_eq!(sorted(staged.transcript()), sorted(whole.transcript()));
    assert_eq!(audit_trail(&mut staged), audit_trail(&mut whole));
    staged.fail_over(0);
}

#[test]
fn nothing_shows_until_the_last_step_and_what_happens_meanwhile_is_kept() {
    let mut rig = rig();
    let (before, doomed) = (versions(&rig), rig.submit_run(after("pruned", MINUTE)));
    assert_eq!(rig.emit("e", "{}"), [v1::EventEffect::Filtered]);
    let last = stage(&mut rig);
    rig.work(1, 3 * SECOND);
    assert_eq!(versions(&rig), before);
    assert!(rig.runs("new").is_empty() && rig.runs("pruned").len() > 2);
    let kept = rig.submit_run(after("edited", MINUTE));
    rig.ask(Command::PauseJob(pause("slowed", "meanwhile"))).unwrap();
    assert_eq!(take(&mut rig, last), [Reply::Done]);
    assert_eq!((rig.state(doomed), rig.state(kept)), ("cancelled", "scheduled"));
    assert_eq!((rig.job("slowed").pause_note, rig.job("edited").pending), ("meanwhile".into(), 1));
    rig.work(1, 3 * SECOND);
    let dues = |rig: &mut Rig, job| Vec::from_iter(rig.runs(job).iter().map(|it| it.due.micros()));
    let (steady, edited) = (dues(&mut rig, "steady"), dues(&mut rig, "edited"));
    assert!(steady.len() >= 6 && steady.windows(2).all(|pair| pair[1] - pair[0] == SECOND));
    assert_eq!(edited[..edited.len() - 1], steady);
    assert_ne!(rig.emit("e", "{}"), [v1::EventEffect::Filtered]);
    let leaders = rig.stored().clone();
    rig.ask(Command::Sync).unwrap();
    rig.replace_master(node(99));
    assert!(*rig.stored() == leaders, "a standby has the same state");
}

#[test]
fn a_failover_before_the_last_step_leaves_none_of_it() {
    let mut rig = rig();
    let (before, last) = (versions(&rig), stage(&mut rig));
    rig.replace_master(node(99));
    assert!(rig.node.snapshot().is_none());
    rig.send(duely_core::Input::Elected);
    assert_eq!(take(&mut rig, last), [Reply::Outdated]);
    rig.fail_over(0);
    assert_eq!(versions(&rig), before);
}

#[test]
fn a_failover_just_after_the_last_step_leaves_all_of_it() {
    let mut rig = rig();
    let last = stage(&mut rig);
    take(&mut rig, last);
    assert!(rig.node.leader().unwrap().is_settling_apply());
    rig.take_over();
    rig.wait(SECOND);
    assert_eq!(sorted(jobs_of(&rig.run_all(1))), ["edited", "last", "new", "steady", "woken"]);
}

#[test]
fn an_edit_in_the_namespace_outdates_the_plan_and_silence_drops_it() {
    let mut rig = rig();
    let last = stage(&mut rig);
    rig.apply("{name: last, run: {handler: noop}, description: mine}");
    let before = versions(&rig);
    assert_eq!(take(&mut rig, last), [Reply::Outdated]);
    let last = stage(&mut rig);
    rig.work(1, 11 * SECOND);
    assert_eq!((take(&mut rig, last), versions(&rig)), (vec![Reply::Outdated], before));
    rig.fail_over(0);
}

#[test]
fn it_goes_in_one_batch_of_the_first_format_if_little_changes_or_an_older_master_lives() {
    let plain = "jobs: [{name: a, run: {handler: h}}, {name: b, run: {handler: h}}, \
                 {name: c, run: {handler: h}}]";
    let mut rig = Rig::new();
    for (others, id) in [(&[("old", 1)][..], 1), (&[], 2)] {
        rig.list_masters(others);
        let (steps, _) = plan(&rig, id, plain);
        assert_eq!(take(&mut rig, steps), [Reply::Done]);
        assert_eq!((rig.jobs().len(), rig.format()), (3, 1));
    }
}
