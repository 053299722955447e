//! What will fire, maintenance, and jobs by their labels.

use duely_core::{Command, Reply, State};
use duely_proto::limits;
use duely_proto::v1::*;
use tonic::{Code, Status};

use super::call::{Call, off_thread};
use super::error::{Result, refused, unexpected};
use super::history::check_labels;
use super::table::methods;

methods! {
    ListUpcoming: Viewer, leader, upcoming;
    GetMaintenance: Viewer, leader, maintenance;
    SetMaintenance: Operator, leader, set_maintenance;
    ListLabels: Viewer, leader, labels;
    PauseJobs: Operator, leader, pause;
    ResumeJobs: Operator, leader, resume;
}

/// How many jobs one command changes, which bounds its time on the scheduling thread.
const JOBS_A_COMMAND: usize = 250;

async fn upcoming(call: Call, request: ListUpcomingRequest) -> Result<ListUpcomingResponse> {
    check_labels("labels", &request.labels)?;
    let read = call.read_state(move |state, now| duely_core::list_upcoming(state, &request, now));
    read.await?.0.map_err(refused)
}

async fn maintenance(call: Call, request: NamespaceRequest) -> Result<MaintenanceResponse> {
    let read = call.inspect(move |leader, now| MaintenanceResponse {
        maintenance: leader.state().maintenance(&request.namespace).cloned(),
        running: leader.queues(&request.namespace, now).iter().map(|queue| queue.running).sum(),
        warnings: Vec::new(),
    });
    Ok(read.await?.0)
}

async fn set_maintenance(
    call: Call,
    request: SetMaintenanceRequest,
) -> Result<MaintenanceResponse> {
    let namespace = request.namespace.clone();
    let Done { warnings } = call.perform(Command::SetMaintenance(request)).await?;
    // A failure here must not pass for one that changed nothing.
    let answer = maintenance(call, NamespaceRequest { namespace }).await.map_err(|cause| {
        Status::unknown(format!("maintenance was set, but cannot be read: {}", cause.message()))
    })?;
    Ok(MaintenanceResponse { warnings, ..answer })
}

async fn labels(call: Call, request: ListLabelsRequest) -> Result<ListLabelsResponse> {
    if !request.key.is_empty() {
        let checked = duely_spec::validate_label_key("key", &request.key);
        checked.map_err(|cause| Status::invalid_argument(cause.to_string()))?;
    }
    let namespace = request.namespace.clone();
    let read =
        call.inspect(move |leader, _| (leader.state().clone(), leader.held_runs(&namespace)));
    let ((state, held), _) = read.await?;
    off_thread(move || duely_core::list_labels(&state, &request, &held)).await
}

async fn pause(call: Call, request: BulkJobsRequest) -> Result<BulkResponse> {
    set_paused(call, request, true).await
}

async fn resume(call: Call, request: BulkJobsRequest) -> Result<BulkResponse> {
    set_paused(call, request, false).await
}

async fn set_paused(call: Call, request: BulkJobsRequest, pause: bool) -> Result<BulkResponse> {
    check_labels("labels", &request.labels)?;
    let (names, note) = (limits::RUNS_A_REQUEST, limits::TEXT);
    let fault = match &request {
        it if it.labels.is_empty() => Some("labels: give one at least".into()),
        it if it.names.len() > names => Some(format!("names: give at most {names} a request")),
        it if it.note.len() > note => Some(format!("note: give at most {note} bytes")),
        _ => None,
    };
    fault.map_or(Ok(()), |cause| Err(Status::invalid_argument(cause)))?;
    let asked = request.clone();
    let plan = move |state: &State, _| duely_core::jobs_to_pause(state, &asked, pause);
    let (mut answer, _) = call.read_state(plan).await?;
    if request.dry_run {
        return Ok(answer);
    }
    answer.next_page.clear();
    let request = BulkJobsRequest { names: Vec::new(), ..request };
    for names in std::mem::take(&mut answer.ids).chunks(JOBS_A_COMMAND) {
        let request = BulkJobsRequest { names: names.into(), ..request.clone() };
        match call.command(Command::PauseJobs { request, pause }).await {
            Ok(Reply::Changed(changed, left_out)) => {
                answer.changed += changed;
                answer.left_out.extend(left_out.into_messages());
            }
            Ok(other) => return Err(unexpected(other)),
            Err(status) if answer.changed == 0 => return Err(status),
            Err(status) => {
                let (changed, cause) = (answer.changed, status.message());
                let message = format!("after {changed} jobs were changed: {cause}");
                return Err(Status::new(Code::Unknown, message));
            }
        }
    }
    Ok(answer)
}
