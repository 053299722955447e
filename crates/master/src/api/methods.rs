//! The table of the API's methods, which gRPC, JSON and the friendly routes all go through.
//!
//! A method that is not in the table cannot be called, and one that is has an access rule.

use std::sync::LazyLock;

use axum::body::Bytes;
use axum::response::Response;
use duely_proto::v1::*;
use duely_proto::{AttemptToken, RunId, limits, or_default};
use futures::future::BoxFuture;
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::auth::Need;
use super::call::{Call, Method, Payload, Place, Repeat, off_thread};
use super::error::Result;
use super::{
    backfill, body, bulk, census, check, fleet, formats, jobs, json, logs, revise, runs, status,
    tenants,
};

/// A larger message is converted where it cannot hold up the workers' links.
const INLINE_BYTES: usize = 64 * 1024;

/// Each row is: the method, the least role, where it is answered, whether it may be repeated when
/// its fate is unknown, and its handler.
macro_rules! methods {
    ($($name:ident($request:ty) -> $answer:ty:
        $need:ident, $place:ident, $repeat:expr, $serve:path;)*) => {
        $(
            #[allow(non_upper_case_globals, reason = "named as in api.proto")]
            pub(super) static $name: Method<$request, $answer> = Method {
                name: stringify!($name),
                need: Need::$need,
                newer_fields: LazyLock::new(|| formats::newer_fields(stringify!($request))),
                place: place!($place),
                repeat: { use Repeat::*; $repeat },
                serve: |call, request| Box::pin($serve(call, request)),
            };
        )*
        static ALL: &[&dyn Endpoint] = &[$(&$name),*];
    };
}

macro_rules! place {
    // By the leader of the request's namespace.
    (leader) => {
        |request| Ok(Place::Leader(settle(&mut request.namespace)))
    };
    // By the master that was asked, for the request's namespace.
    (near) => {
        |request| Ok(Place::Near(settle(&mut request.namespace)))
    };
    // By the leader of the run that the attempt's token names.
    (attempt) => {
        |request| partition_of(&request.token)
    };
    // By the leader of partition 0, which holds the namespaces and the tokens.
    (directory) => {
        |_| Ok(Place::Partition(0))
    };
    // By the master that was asked.
    (here) => {
        |_| Ok(Place::Here)
    };
}

methods! {
    Apply(ApplyRequest) -> ApplyResponse: Operator, leader, If(jobs::is_unconditional), jobs::apply;
    CheckJobs(CheckJobsRequest) -> CheckJobsResponse: Viewer, near, Read, check::check_jobs;
    ListJobs(ListJobsRequest) -> ListJobsResponse: Viewer, leader, Read, jobs::list;
    GetJob(JobRequest) -> GetJobResponse: Viewer, leader, Read, jobs::get;
    DeleteJob(JobRequest) -> Done: Operator, leader, Never, jobs::delete;
    PauseJob(PauseRequest) -> Done: Operator, leader, Safe, jobs::pause;
    ResumeJob(PauseRequest) -> Done: Operator, leader, Safe, jobs::resume;
    JobHistory(JobRequest) -> JobHistoryResponse: Viewer, leader, Read, jobs::history;
    RollbackJob(RollbackJobRequest) -> ApplyResponse: Operator, leader, Never, jobs::rollback;
    Backfill(BackfillRequest) -> BackfillResponse: Operator, leader, Never, backfill::backfill;
    ListCalendars(NamespaceRequest) -> ListCalendarsResponse: Viewer, leader, Read, jobs::calendars;

    Submit(SubmitRequest) -> SubmitResponse: Operator, leader, If(revise::is_keyed), revise::submit;
    GetRun(GetRunRequest) -> Run: Viewer, leader, Read, runs::get;
    ListRuns(ListRunsRequest) -> ListRunsResponse: Viewer, leader, Read, runs::list;
    ListTasks(ListTasksRequest) -> ListTasksResponse: Viewer, leader, Read, runs::tasks;
    ListAttempts(ListAttemptsRequest) -> ListAttemptsResponse: Viewer, leader, Read, runs::attempts;
    GetLogs(GetLogsRequest) -> GetLogsResponse: Viewer, leader, Read, logs::get;
    Cancel(CancelRequest) -> CancelResponse: Operator, leader, Safe, revise::cancel;
    RetryRun(RunRequest) -> Run: Operator, leader, Never, revise::retry;
    Mark(MarkRequest) -> Run: Operator, leader, Never, revise::mark;
    CancelMany(BulkRequest) -> BulkResponse: Operator, leader, Never, bulk::cancel;
    RetryMany(BulkRequest) -> BulkResponse: Operator, leader, Never, bulk::retry;
    HeartbeatAttempt(HeartbeatAttemptRequest) -> Done: AttemptToken, attempt, Safe, revise::beat;
    CompleteAttempt(CompleteAttemptRequest) -> Done: AttemptToken, attempt, Never, revise::complete;

    GetStatus(NamespaceRequest) -> Status: Viewer, near, Read, status::get;
    Why(WhyRequest) -> Explanation: Viewer, leader, Read, status::why;
    GetLatency(GetLatencyRequest) -> GetLatencyResponse: Viewer, leader, Read, status::latency;
    ListWorkers(NamespaceRequest) -> ListWorkersResponse: Viewer, leader, Read, fleet::workers;
    DrainWorker(NameRequest) -> Done: Operator, leader, Never, fleet::drain;
    ListQueues(NamespaceRequest) -> ListQueuesResponse: Viewer, leader, Read, fleet::queues;
    PauseQueue(PauseRequest) -> Done: Operator, leader, Safe, fleet::pause;
    ResumeQueue(PauseRequest) -> Done: Operator, leader, Safe, fleet::resume;
    ListLimits(NamespaceRequest) -> ListLimitsResponse: Viewer, leader, Read, fleet::limits;
    SetLimit(SetLimitRequest) -> Done: Operator, leader, Safe, fleet::set_limit;
    ListLocks(NamespaceRequest) -> ListLocksResponse: Viewer, leader, Read, fleet::locks;

    WhoAmI(Everything) -> WhoAmIResponse: Viewer, here, Read, tenants::who;
    ListNamespaces(Everything) -> ListNamespacesResponse: Viewer, directory, Read, tenants::list;
    PutNamespace(Namespace) -> Namespace: ClusterAdmin, here, Safe, tenants::put;
    DeleteNamespace(NamespaceRequest) -> Done: ClusterAdmin, near, Never, tenants::delete;
    ListTokens(Everything) -> ListTokensResponse: ClusterAdmin, directory, Read, tenants::tokens;
    CreateToken(Token) -> CreateTokenResponse: ClusterAdmin, directory, Never, tenants::create;
    RevokeToken(RevokeTokenRequest) -> Done: ClusterAdmin, here, Never, tenants::revoke;
    ListAudit(ListAuditRequest) -> ListAuditResponse: Admin, leader, Read, tenants::audit;
}

/// Fills in the default, so that the name that is authorised is the name that is used.
fn settle(namespace: &mut String) -> String {
    *namespace = or_default(namespace).into();
    namespace.clone()
}

fn partition_of(token: &str) -> Result<Place> {
    let attempt = AttemptToken::decode(token)
        .ok_or_else(|| tonic::Status::unauthenticated("token: it is not an attempt's token"))?;
    Ok(Place::Partition(RunId(attempt.run).partition()))
}

pub(super) fn find(name: &str) -> Result<&'static dyn Endpoint> {
    ALL.iter().copied().find(|method| method.name() == name).ok_or_else(|| {
        tonic::Status::unimplemented(format!("{name:?} is not a method of this master's API"))
    })
}

/// A method, whatever its messages are.
pub(super) trait Endpoint: Sync {
    fn name(&self) -> &'static str;
    fn need(&self) -> Need;
    fn grpc<'a>(&'a self, call: &'a Call, message: Bytes) -> BoxFuture<'a, Result<Bytes>>;
    fn json<'a>(&'a self, call: &'a Call, body: Bytes) -> BoxFuture<'a, Result<Response>>;

    fn body_limit(&self) -> usize {
        match self.name() {
            "Apply" | "CheckJobs" | "Submit" => limits::REQUEST,
            _ => body::SMALL,
        }
    }
}

impl<Q: Payload + DeserializeOwned, A: Payload + Serialize> Endpoint for Method<Q, A> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn need(&self) -> Need {
        self.need
    }

    fn grpc<'a>(&'a self, call: &'a Call, message: Bytes) -> BoxFuture<'a, Result<Bytes>> {
        Box::pin(async move {
            let request = decode(message, census::protobuf, |bytes| {
                Q::decode(bytes).map_err(|cause| tonic::Status::invalid_argument(cause.to_string()))
            });
            Ok(self.call(call, request.await?).await?.encode_to_vec().into())
        })
    }

    fn json<'a>(&'a self, call: &'a Call, body: Bytes) -> BoxFuture<'a, Result<Response>> {
        Box::pin(async move {
            let request = decode(body, census::json, json::parse).await?;
            match self.call(call, request).await? {
                answer if answer.encoded_len() <= INLINE_BYTES => json::answer(&answer),
                answer => off_thread(move || json::answer(&answer)).await?,
            }
        })
    }
}

async fn decode<Q: Message + 'static>(
    bytes: Bytes,
    census: fn(&[u8]) -> Result<()>,
    decode: fn(&[u8]) -> Result<Q>,
) -> Result<Q> {
    if bytes.len() <= INLINE_BYTES {
        return decode(&bytes);
    }
    off_thread(move || census(&bytes).and_then(|()| decode(&bytes))).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_has_exactly_the_methods_of_the_service() {
        let files = prost_types::FileDescriptorSet::decode(duely_proto::DESCRIPTORS).unwrap().file;
        let mut services = files.iter().flat_map(|file| &file.service);
        let service = services.find(|service| service.name() == "Scheduler").unwrap();
        let declared: Vec<_> = service.method.iter().map(|method| method.name()).collect();
        assert_eq!(ALL.iter().map(|method| method.name()).collect::<Vec<_>>(), declared);
    }
}
