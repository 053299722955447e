use duely_proto::store::event::Kind;
use duely_proto::store::{StepPut, StoredStep, TaskSettled};
use duely_proto::time::{Micros, timestamp};
use duely_proto::v1::{Attempt, AttemptState, GetLatencyRequest, RunState, StepKind, StepState};
use duely_proto::wire::Phase;
use duely_proto::{RunId, TaskId};

use crate::rig::*;

/// An attempt of run 1 that took one microsecond, and left its task in `state`.
fn worked(task: TaskId, started: i64, ending: AttemptState, state: RunState) -> Kind {
    let (due, ended) = (Some(timestamp(started)), Some(timestamp(started + 1)));
    Kind::TaskSettled(Box::new(TaskSettled {
        run: 1,
        task: task.0,
        state: state.into(),
        attempt: Some(Attempt { due, started: due, ended, ..attempt(1, 2, ending) }),
        ..TaskSettled::default()
    }))
}

#[tokio::test]
async fn a_stage_runs_from_the_start_of_its_last_round_to_its_last_end() {
    let mut rig = Rig::new().await;
    let task = |stage, index| TaskId::new(stage, Phase::Main, index);
    let success =
        |task, started| worked(task, started, AttemptState::Succeeded, RunState::Succeeded);
    rig.commit([
        success(task(0, 0), 10),
        worked(task(0, 0), 20, AttemptState::Failed, RunState::Queued),
        worked(task(0, 0), 30, AttemptState::Suspended, RunState::Waiting),
        success(task(0, 0), 40),
        success(task(1, 0), 50),
        success(task(1, 1), 60),
        worked(task(2, 0), 70, AttemptState::Suspended, RunState::Waiting),
    ])
    .await;
    let times = rig.history.stage_times(RunId(1), vec![0, 1, 2, 3]).await.unwrap();
    let times =
        times.iter().map(|it| (it.started.micros(), it.ended.micros(), it.first_task_has_ended));
    assert_eq!(
        Vec::from_iter(times),
        [(20, 41, true), (50, 61, true), (70, 71, false), (0, 0, false)]
    );
}

#[tokio::test]
async fn a_suspended_attempt_is_no_failure_and_a_step_counts_when_it_ends() {
    let mut rig = Rig::new().await;
    let put = |state: StepState| {
        let step =
            StoredStep { kind: StepKind::Sleep.into(), state: state.into(), ..<_>::default() };
        Kind::StepPut(Box::new(StepPut { run: 1, step: Some(step), signal: None }))
    };
    let suspended = worked(TaskId::MIN, now(), AttemptState::Suspended, RunState::Waiting);
    rig.commit([put(StepState::Waiting), suspended, put(StepState::Succeeded)]).await;

    let report =
        rig.history.latency(GetLatencyRequest::default(), Vec::new(), now()).await.unwrap();
    assert_eq!(report.total.unwrap().lateness.unwrap().count, 1);
    assert!(report.samples.iter().all(|sample| sample.failed == 0 && sample.succeeded == 0));
    assert_eq!(rig.history.totals()[0].attempts[AttemptState::Suspended as usize], 1);
    assert_eq!(rig.history.step_totals(), [((StepKind::Sleep, StepState::Succeeded), 1)].into());
}
