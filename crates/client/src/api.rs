//! One function for each method of the API.

use std::sync::LazyLock;

use duely_proto::formats::{FIRST, Fields};

use crate::format::newer_fields;
use crate::masters::Stub;
use crate::{Client, Result, v1};

/// The API's own methods, as `proto/duely/v1/api.proto` describes them.
///
/// A request with an empty `namespace` gets the client's.
#[derive(Clone, Copy, Debug)]
pub struct Api<'a>(pub(crate) &'a Client);

// Each rule says whether a request may be repeated when its fate is unknown.

fn reads<M>(_: &M) -> bool {
    true
}

fn changes<M>(_: &M) -> bool {
    false
}

fn has_keys(request: &v1::SubmitRequest) -> bool {
    request.runs.iter().all(|run| !run.key.is_empty())
}

macro_rules! dry_run {
    ($request:ident) => {
        |request: &v1::$request| request.dry_run
    };
}

macro_rules! methods {
    ($($method:ident: $name:ident($request:ident $(, $field:ident)?) -> $response:ident,
       $repeatable:expr;)*) => {
        impl Api<'_> {$(
            #[doc = concat!("Calls `", stringify!($method), "`.")]
            pub async fn $name(self, request: v1::$request) -> Result<v1::$response> {
                let Client { masters, namespace } = self.0;
                $(
                    let mut request = request;
                    if request.$field.is_empty() {
                        request.$field.clone_from(namespace);
                    }
                )?
                // Most methods, `Submit` among them, have no such fields and check nothing.
                static NEWER: LazyLock<Option<Fields>> =
                    LazyLock::new(|| newer_fields(stringify!($request)));
                if let Some(field) = NEWER.as_ref().and_then(|it| it.newer_than(FIRST, &request)) {
                    self.0.check_format(stringify!($method), field.format, &field.path).await?;
                }
                let send = |mut stub: Stub, request| async move { stub.$name(request).await };
                let repeatable = ($repeatable)(&request);
                masters.call(stringify!($method), namespace, repeatable, request, send).await
            }
        )*}

        #[cfg(test)]
        const METHODS: &[&str] = &[$(stringify!($method)),*];
    };
}

methods! {
    Apply: apply(ApplyRequest, namespace) -> ApplyResponse, dry_run!(ApplyRequest);
    CheckJobs: check_jobs(CheckJobsRequest, namespace) -> CheckJobsResponse, reads;
    ListJobs: list_jobs(ListJobsRequest, namespace) -> ListJobsResponse, reads;
    GetJob: get_job(JobRequest, namespace) -> GetJobResponse, reads;
    DeleteJob: delete_job(JobRequest, namespace) -> Done, changes;
    PauseJob: pause_job(PauseRequest, namespace) -> Done, changes;
    ResumeJob: resume_job(PauseRequest, namespace) -> Done, changes;
    JobHistory: job_history(JobRequest, namespace) -> JobHistoryResponse, reads;
    RollbackJob: rollback_job(RollbackJobRequest, namespace) -> ApplyResponse, changes;
    Backfill: backfill(BackfillRequest, namespace) -> BackfillResponse, dry_run!(BackfillRequest);
    ListCalendars: list_calendars(NamespaceRequest, namespace) -> ListCalendarsResponse, reads;
    Submit: submit(SubmitRequest, namespace) -> SubmitResponse, has_keys;
    GetRun: get_run(GetRunRequest, namespace) -> Run, reads;
    ListRuns: list_runs(ListRunsRequest, namespace) -> ListRunsResponse, reads;
    ListTasks: list_tasks(ListTasksRequest, namespace) -> ListTasksResponse, reads;
    ListAttempts: list_attempts(ListAttemptsRequest, namespace) -> ListAttemptsResponse, reads;
    GetLogs: get_logs(GetLogsRequest, namespace) -> GetLogsResponse, reads;
    Cancel: cancel(CancelRequest, namespace) -> CancelResponse, changes;
    RetryRun: retry_run(RunRequest, namespace) -> Run, changes;
    Mark: mark(MarkRequest, namespace) -> Run, changes;
    CancelMany: cancel_many(BulkRequest, namespace) -> BulkResponse, dry_run!(BulkRequest);
    RetryMany: retry_many(BulkRequest, namespace) -> BulkResponse, dry_run!(BulkRequest);
    HeartbeatAttempt: heartbeat_attempt(HeartbeatAttemptRequest) -> Done, changes;
    CompleteAttempt: complete_attempt(CompleteAttemptRequest) -> Done, changes;
    GetStatus: get_status(NamespaceRequest, namespace) -> Status, reads;
    Why: why(WhyRequest, namespace) -> Explanation, reads;
    GetLatency: get_latency(GetLatencyRequest, namespace) -> GetLatencyResponse, reads;
    ListWorkers: list_workers(NamespaceRequest, namespace) -> ListWorkersResponse, reads;
    DrainWorker: drain_worker(NameRequest, namespace) -> Done, changes;
    ListQueues: list_queues(NamespaceRequest, namespace) -> ListQueuesResponse, reads;
    PauseQueue: pause_queue(PauseRequest, namespace) -> Done, changes;
    ResumeQueue: resume_queue(PauseRequest, namespace) -> Done, changes;
    ListLimits: list_limits(NamespaceRequest, namespace) -> ListLimitsResponse, reads;
    SetLimit: set_limit(SetLimitRequest, namespace) -> Done, changes;
    ListLocks: list_locks(NamespaceRequest, namespace) -> ListLocksResponse, reads;
    WhoAmI: who_am_i(Everything) -> WhoAmIResponse, reads;
    ListNamespaces: list_namespaces(Everything) -> ListNamespacesResponse, reads;
    PutNamespace: put_namespace(Namespace) -> Namespace, changes;
    DeleteNamespace: delete_namespace(NamespaceRequest, namespace) -> Done, changes;
    ListTokens: list_tokens(Everything) -> ListTokensResponse, reads;
    CreateToken: create_token(Token) -> CreateTokenResponse, changes;
    RevokeToken: revoke_token(RevokeTokenRequest) -> Done, changes;
    ListAudit: list_audit(ListAuditRequest, namespace) -> ListAuditResponse, reads;
}

#[cfg(test)]
mod tests {
    #[test]
    fn submissions_need_no_check_of_the_format() {
        assert!(super::newer_fields("SubmitRequest").is_none());
        assert!(super::newer_fields("BulkRequest").is_some());
    }

    #[test]
    fn every_method_of_the_service_is_here() {
        let service = include_str!("../../../proto/duely/v1/api.proto");
        let declared = service.lines().filter_map(|line| line.trim().strip_prefix("rpc "));
        let declared: Vec<&str> = declared.filter_map(|line| line.split('(').next()).collect();
        assert_eq!(super::METHODS, declared);
    }
}
