//! The steps of a run, and the signals and approvals that they wait for.

use duely_core::{Command, Leader, Now, Reply};
use duely_history::StageTimes;
use duely_proto::time::{Micros, Timestamp};
use duely_proto::v1::*;
use duely_proto::wire::Phase;
use duely_proto::{RunId, TaskId};
use tonic::{Code, Status};

use super::call::{Call, off_thread};
use super::error::{Result, refused, unexpected};
use super::history::{Found, check_numeric_page, failed, no_run, run_id};
use super::table::methods;
use super::{body, runs, values};

methods! {
    ListSteps: Viewer, leader, list;
    SendSignal: Operator, leader, signal, body_limit(body::WITH_VALUE), repeatable_if(has_id);
    ListApprovals: Viewer, leader, approvals;
    ApproveStep: Operator, leader, approve;
    RejectStep: Operator, leader, reject;
}

async fn list(call: Call, request: ListStepsRequest) -> Result<ListStepsResponse> {
    let (id, asked) = (run_id(&request.id)?, request.clone());
    check_numeric_page(&request.page)?;
    let holding =
        move |leader: &Leader, _| leader.state().has_run(id).then(|| leader.state().clone());
    let (page, offset) = match call.find(&request.namespace, id, holding).await? {
        Found::Unfinished(state, offset) => {
            (off_thread(move || duely_core::list_steps(&state, &asked)).await?, offset)
        }
        Found::Finished { ended, .. } => {
            (off_thread(move || Some(duely_core::finished_steps(&ended, &asked))).await?, 0)
        }
    };
    let mut page = page.ok_or_else(|| no_run(&request.namespace, id))?;
    add_times(&call, &request.namespace, id, offset, &mut page.steps).await?;
    let results = page.steps.iter_mut().map(|step| values::of_step(id, step)).collect();
    match request.name.is_empty() {
        true => values::abridge(&call, results).await,
        false => values::expand(&call, results).await?,
    }
    Ok(page)
}

/// Gives a job file's steps that run tasks their times, which only their attempts know.
async fn add_times(
    call: &Call,
    namespace: &str,
    id: RunId,
    offset: i64,
    steps: &mut [RunStep],
) -> Result<()> {
    let has_begun = |step: &&mut RunStep| {
        step.kind() == StepKind::Task
            && !matches!(step.state(), StepState::Scheduled | StepState::Skipped)
    };
    let steps: Vec<_> = steps.iter_mut().filter(has_begun).collect();
    if steps.is_empty() {
        return Ok(());
    }
    let stages: Vec<_> = steps.iter().map(|step| TaskId(step.task_number).stage()).collect();
    let (namespace, wanted) = (namespace.to_owned(), stages.clone());
    let read = call.inspect(move |leader, now| {
        Vec::from_iter(wanted.iter().map(|at| first_running(leader, now, &namespace, id, *at)))
    });
    let (running, _) = read.await?;
    let ended = call.history_near(offset).await.stage_times(id, stages).await.map_err(failed)?;
    for ((step, ended), running) in steps.into_iter().zip(ended).zip(running) {
        step.started = start_of(step.state(), &ended, running);
        step.ended = ended.ended.filter(|_| step.state().is_final());
    }
    Ok(())
}

/// The first of a stage's tasks that is running, and when its attempt started.
type Running = (TaskId, Option<Timestamp>);

fn first_running(
    leader: &Leader,
    now: Now,
    namespace: &str,
    id: RunId,
    stage: usize,
) -> Option<Running> {
    let request = ListTasksRequest {
        namespace: namespace.into(),
        id: id.to_string(),
        states: vec![RunState::Running.into()],
        limit: 1,
        page: TaskId::new(stage, Phase::Main, 0).0.to_string(),
    };
    let task = leader.tasks(&request, now)?.tasks.pop()?;
    let number = Some(TaskId(task.number)).filter(|number| number.stage() == stage)?;
    Some((number, task.attempt?.started))
}

/// A step that is run again does not begin where its earlier attempts did.
fn start_of(state: StepState, ended: &StageTimes, running: Option<Running>) -> Option<Timestamp> {
    let is_first =
        |task: TaskId| task.index() == 0 && matches!(task.phase(), Phase::Main | Phase::Split);
    let begins_anew = running.map_or(state == StepState::Queued, |(task, _)| is_first(task));
    let earlier = ended.started.filter(|_| !(begins_anew && ended.first_task_has_ended));
    earlier.into_iter().chain(running.and_then(|(_, started)| started)).min_by_key(Micros::micros)
}

fn has_id(request: &SendSignalRequest) -> bool {
    request.signal.as_ref().is_some_and(|signal| !signal.id.is_empty())
}

async fn signal(call: Call, mut request: SendSignalRequest) -> Result<SendSignalResponse> {
    let namespace = request.namespace.clone();
    let signal = request.signal.as_mut();
    let signal = signal.ok_or_else(|| Status::invalid_argument("signal: it is missing"))?;
    let data = std::mem::take(&mut signal.data);
    let without_data = signal.clone();
    signal.data = data;
    let id = match call.command(Command::Signal(request)).await? {
        Reply::Signalled(answer) => return Ok(answer),
        Reply::NotUnfinished(id) => id,
        other => return Err(unexpected(other)),
    };
    let ended = match runs::find(&call, &namespace, id).await {
        Ok(Found::Finished { ended, .. }) => Some(ended),
        // Nothing was done, so the call is made again.
        Ok(Found::Unfinished(..)) => {
            return Err(Status::unavailable(format!("run {id} has just been retried")));
        }
        Err(status) if status.code() == Code::NotFound => None,
        Err(status) => return Err(status),
    };
    duely_core::signal_after_end(&namespace, id, ended.as_deref(), &without_data).map_err(refused)
}

async fn approvals(call: Call, request: ListApprovalsRequest) -> Result<ListApprovalsResponse> {
    check_numeric_page(&request.page)?;
    // A step that still waits has no result.
    Ok(call.read_state(move |state, _| duely_core::list_approvals(state, &request)).await?.0)
}

async fn approve(call: Call, request: DecideRequest) -> Result<RunStep> {
    decide(call, request, true).await
}

async fn reject(call: Call, request: DecideRequest) -> Result<RunStep> {
    decide(call, request, false).await
}

async fn decide(call: Call, request: DecideRequest, approves: bool) -> Result<RunStep> {
    let (id, namespace) = (run_id(&request.id)?, request.namespace.clone());
    let role = call.caller.role_in(&namespace).unwrap_or_default();
    let mut step = match call.command(Command::Decide { request, approves, role }).await {
        Ok(Reply::Decided(step)) => *step,
        Ok(other) => return Err(unexpected(other)),
        // The leader cannot tell a run that has ended from one that never was.
        Err(status) if status.code() == Code::NotFound => {
            return Err(match runs::find(&call, &namespace, id).await? {
                Found::Unfinished(..) => status,
                Found::Finished { ended, .. } => Status::failed_precondition(format!(
                    "run {id} waits for no approval: it has already ended as {}",
                    ended.run.unwrap_or_default().state().word()
                )),
            });
        }
        Err(status) => return Err(status),
    };
    values::abridge(&call, vec![values::of_step(id, &mut step)]).await;
    Ok(step)
}

#[cfg(test)]
mod tests {
    use duely_proto::time::timestamp;

    use super::*;

    #[test]
    fn a_step_starts_with_its_first_attempt_unless_it_is_being_run_again() {
        let start = |state, first_task_has_ended, running: Option<u32>| {
            let ended =
                StageTimes { started: Some(timestamp(1)), first_task_has_ended, ended: None };
            let running = running.map(|at| (TaskId::new(3, Phase::Main, at), Some(timestamp(9))));
            start_of(state, &ended, running).map(|time| time.micros())
        };
        assert_eq!(start(StepState::Succeeded, true, None), Some(1));
        assert_eq!(start(StepState::Running, false, Some(0)), Some(1));
        assert_eq!(start(StepState::Running, true, Some(5)), Some(1));
        assert_eq!(start(StepState::Running, true, Some(0)), Some(9));
        assert_eq!(start(StepState::Queued, true, None), None);
    }
}
