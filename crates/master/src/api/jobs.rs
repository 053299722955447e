//! Jobs, their keys, and calendars.

use duely_core::{Command, Reply};
use duely_proto::limits;
use duely_proto::v1::*;
use tonic::Status;

use super::applying::{applied, apply, wait_for_large};
use super::call::Call;
use super::error::{Result, unexpected};
use super::history::{check_labels, failed};
use super::table::methods;

methods! {
    Apply: Operator, leader, apply, body_limit(limits::REQUEST), repeatable_if(is_unconditional);
    ListJobs: Viewer, leader, list;
    GetJob: Viewer, leader, get;
    DeleteJob: Operator, leader, delete;
    RenameJob: Operator, leader, rename;
    PauseJob: Operator, leader, pause;
    ResumeJob: Operator, leader, resume;
    JobHistory: Viewer, leader, history;
    RollbackJob: Operator, leader, rollback;
    ListKeys: Viewer, leader, keys;
    SetKeyLimit: Operator, leader, set_key_limit;
    ListCalendars: Viewer, leader, calendars;
}

/// How many finished runs `GetJob` gives, and the most that `ListJobs` does for each job.
const RECENT: (u32, u32) = (20, 100);

/// Applying it twice then leaves the same jobs as once, and conflicts with nothing.
fn is_unconditional(request: &ApplyRequest) -> bool {
    request.expected_versions.is_empty() && request.expected_revisions.is_empty()
}

async fn rollback(call: Call, request: RollbackJobRequest) -> Result<ApplyResponse> {
    wait_for_large(&call, &request.namespace).await;
    applied(&call, Command::RollbackJob(request)).await
}

async fn delete(call: Call, request: JobRequest) -> Result<Done> {
    wait_for_large(&call, &request.namespace).await;
    call.perform(Command::DeleteJob(request)).await
}

async fn rename(call: Call, request: RenameJobRequest) -> Result<RenameJobResponse> {
    wait_for_large(&call, &request.namespace).await;
    match call.command(Command::RenameJob(request)).await? {
        Reply::Renamed(answer) => Ok(answer),
        other => Err(unexpected(other)),
    }
}

async fn pause(call: Call, request: PauseRequest) -> Result<Done> {
    call.perform(Command::PauseJob(request)).await
}

async fn resume(call: Call, request: PauseRequest) -> Result<Done> {
    call.perform(Command::ResumeJob(request)).await
}

async fn list(call: Call, request: ListJobsRequest) -> Result<ListJobsResponse> {
    check_labels("labels", &request.labels)?;
    let (namespace, recent) = (request.namespace.clone(), request.recent.min(RECENT.1));
    let (mut page, offset) =
        call.read_state(move |state, now| state.list_jobs(&request, now)).await?;
    if recent > 0 {
        add_recent(&call, &namespace, &mut page.jobs, recent, offset).await?;
    }
    Ok(page)
}

async fn get(call: Call, request: JobRequest) -> Result<GetJobResponse> {
    let JobRequest { namespace, name } = request.clone();
    let (job, offset) =
        call.read_state(move |state, now| state.job(&namespace, &name, now)).await?;
    let mut job = job.ok_or_else(|| no_job(&request))?;
    // A job's definition can be read while history cannot.
    let jobs = std::slice::from_mut(&mut job);
    let _ = add_recent(&call, &request.namespace, jobs, RECENT.0, offset).await;
    let yaml = job.spec.as_ref().map(duely_spec::to_yaml).unwrap_or_default();
    Ok(GetJobResponse { job: Some(job), yaml })
}

async fn add_recent(
    call: &Call,
    namespace: &str,
    jobs: &mut [Job],
    count: u32,
    offset: i64,
) -> Result<()> {
    let names = jobs.iter().map(|job| job.name.clone()).collect();
    let recent = call.history_near(offset).await.recent(namespace, names, count).await;
    for (job, recent) in jobs.iter_mut().zip(recent.map_err(failed)?) {
        job.recent = recent;
    }
    Ok(())
}

async fn history(call: Call, request: JobRequest) -> Result<JobHistoryResponse> {
    let JobRequest { namespace, name } = request.clone();
    let (versions, _) =
        call.read_state(move |state, _| state.job_versions(&namespace, &name)).await?;
    let versions = versions.ok_or_else(|| no_job(&request))?;
    Ok(JobHistoryResponse { versions, max_versions: limits::VERSIONS as u32 })
}

async fn keys(call: Call, request: JobRequest) -> Result<ListKeysResponse> {
    let JobRequest { namespace, name } = request.clone();
    let (keys, _) = call.inspect(move |leader, _| leader.keys(&namespace, &name)).await?;
    keys.ok_or_else(|| no_job(&request))
}

async fn set_key_limit(call: Call, request: SetKeyLimitRequest) -> Result<Done> {
    call.perform(Command::SetKeyLimit(request)).await
}

fn no_job(JobRequest { namespace, name }: &JobRequest) -> Status {
    Status::not_found(format!("namespace {namespace:?} has no job {name:?}"))
}

async fn calendars(call: Call, request: NamespaceRequest) -> Result<ListCalendarsResponse> {
    let (calendars, _) =
        call.read_state(move |state, _| state.calendars(&request.namespace)).await?;
    Ok(ListCalendarsResponse { calendars })
}
