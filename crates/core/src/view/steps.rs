//! The steps of unfinished runs. These need only the state, and so work on a clone of it.

use duely_proto::direct::StepRecord;
use duely_proto::store::StoredStep;
use duely_proto::v1::{
    ListApprovalsRequest, ListApprovalsResponse, ListStepsRequest, ListStepsResponse,
    PendingApproval, StepState,
};
use duely_proto::wire::AttemptRef;
use duely_proto::{RunId, or_default};

use crate::checks::NO_SUBMITTER;
use crate::records::{SHORT_LINGER, page_size, run_record, step_page, step_record, step_row};
use crate::state::{Progress, State};
use crate::time::Time;

/// What a running attempt's task has on record.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordedSteps {
    pub namespace: String,
    pub steps: Vec<StepRecord>,
}

/// `None` unless the attempt is running and the secret is its own.
pub fn attempt_namespace(state: &State, attempt: &AttemptRef) -> Option<String> {
    Some(state.runs[&state.task_of_attempt(attempt)?.run].definition.namespace.to_string())
}

/// Likewise.
pub fn recorded_steps(state: &State, attempt: &AttemptRef) -> Option<RecordedSteps> {
    let at = state.task_of_attempt(attempt)?;
    let run = &state.runs[&at.run];
    let own = run.progress.as_ref()?.steps.of_task(at.task).filter(|step| !step.name.is_empty());
    let record = |step: &StoredStep| match step.state() {
        // The attempt is about to be stopped, and only the next may undo its work.
        StepState::Cancelled if run.stopping().is_some() => {
            let state = StepState::Waiting.into();
            step_record(&StoredStep { state, ..step.clone() }, SHORT_LINGER)
        }
        _ => step_record(step, SHORT_LINGER),
    };
    let steps = own.map(record).collect();
    Some(RecordedSteps { namespace: run.definition.namespace.to_string(), steps })
}

/// `None` unless the run is unfinished. The steps' results may have references.
pub fn list_steps(state: &State, request: &ListStepsRequest) -> Option<ListStepsResponse> {
    let id = RunId::parse(&request.id)?;
    let run = state.run_in(or_default(&request.namespace), id)?.unpacked();
    let unopened = Progress::unopened(&run.definition);
    let progress = run.progress.as_deref().unwrap_or(&unopened);
    // Only whether the run's state is final matters here, and that does not depend on the time.
    let record = run_record(id, &run, run.state(Time::UNSET), true);
    Some(step_page(&record, progress, run.signals(), request))
}

/// A page has all the steps of each of its runs.
pub fn list_approvals(state: &State, request: &ListApprovalsRequest) -> ListApprovalsResponse {
    let mut page = ListApprovalsResponse::default();
    let Some(tenant) = state.tenants.get(or_default(&request.namespace)) else { return page };
    for id in tenant.awaiting_approval.range(RunId(request.page.parse().unwrap_or(0))..) {
        if page.approvals.len() >= page_size(request.limit) {
            page.next_page = id.0.to_string();
            break;
        }
        let run = state.runs[id].unpacked();
        let (extras, Some(progress)) = (run.extras(), run.progress.as_deref()) else { continue };
        let submitter = Some(extras.submitter).filter(|name| name != NO_SUBMITTER);
        page.approvals.extend(progress.steps.awaiting_approval().map(|(step, _)| {
            PendingApproval {
                run: id.to_string(),
                job: run.definition.spec.name.clone(),
                key: extras.key.clone(),
                submitter: submitter.clone().unwrap_or_default(),
                step: Some(step_row(progress, step)),
            }
        }));
    }
    page
}
