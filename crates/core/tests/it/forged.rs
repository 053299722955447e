//! Records with a sound checksum that no leader would write. A master must outlive them.

use duely_proto::store::{JobAdvanced, JobPut, RunActivated, RunHead, StageOpened, event::Kind};
use duely_proto::v1::{JobVersion, ListStepsRequest};
use duely_proto::wire::Phase;

use crate::rig::Rig;

#[test]
fn a_schedule_at_the_end_of_time_has_no_next_instant() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, schedule: {after_last: 5s}}");
    rig.forge(vec![Kind::JobAdvanced(JobAdvanced {
        id: 1,
        cursor_us: i64::MAX,
        ..<_>::default()
    })]);
    assert_eq!(rig.jobs()[0].next, []);
}

#[test]
fn runs_that_are_older_than_their_job_leave_its_counts_in_range() {
    let mut rig = Rig::new();
    let file = duely_spec::parse("jobs.yaml", b"{name: j, run: {handler: noop}}").unwrap();
    let version = JobVersion { version: 1, spec: file.jobs.into_iter().next(), ..<_>::default() };
    let put =
        JobPut { id: 1, namespace: "default".into(), version: Some(version), ..<_>::default() };
    let put = Kind::JobPut(Box::new(put));
    let create = |id| Kind::RunCreated(RunHead { id, job: 1, version: 1, ..<_>::default() });
    let activate = |run| Kind::RunActivated(RunActivated { run, ..<_>::default() });
    let before = [put.clone(), create(1), create(2), Kind::JobDeleted(1)];
    rig.forge([before, [put, create(3), activate(1), activate(2)]].concat());
    let workload = rig.workload();
    assert_eq!((workload[0].scheduled, workload[0].queued), (0, 2));
}

#[test]
fn a_stage_with_the_most_tasks_can_be_shown() {
    let mut rig = Rig::with("{name: j, mode: map, run: {shell: 'true'}}");
    let run = rig.submit("j", &[]);
    let (phase, tasks) = (Phase::Map.into(), u32::MAX);
    rig.forge(vec![Kind::StageOpened(StageOpened { run: run.0, phase, tasks, ..<_>::default() })]);
    let request = ListStepsRequest { id: run.to_string(), ..<_>::default() };
    assert!(duely_core::list_steps(rig.stored(), &request).is_some());
}
