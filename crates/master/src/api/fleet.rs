//! Workers, queues, limits and locks.

use std::time::Duration;

use duely_core::Command;
use duely_proto::v1::*;
use futures::StreamExt;
use tokio::time::{Instant, timeout_at};

use super::call::Call;
use super::error::Result;
use super::table::methods;

methods! {
    ListWorkers: Viewer, leader, workers;
    DrainWorker: Operator, leader, drain;
    SetWorkerSlots: Operator, leader, set_slots;
    ListQueues: Viewer, leader, queues;
    PauseQueue: Operator, leader, pause;
    ResumeQueue: Operator, leader, resume;
    ListLimits: Viewer, leader, limits;
    SetLimit: Operator, leader, set_limit;
    ListLocks: Viewer, leader, locks;
}

/// The list of queues is wanted most when Kafka is in trouble, so it does not wait long for it.
const LAG_TIMEOUT: Duration = Duration::from_secs(2);
const LAGS_AT_ONCE: usize = 8;

async fn workers(call: Call, request: NamespaceRequest) -> Result<ListWorkersResponse> {
    let read = call.inspect(move |leader, now| leader.workers(&request.namespace, now));
    Ok(ListWorkersResponse { workers: read.await?.0 })
}

async fn drain(call: Call, request: NameRequest) -> Result<Done> {
    call.perform(Command::DrainWorker(request)).await
}

async fn set_slots(call: Call, request: SetWorkerSlotsRequest) -> Result<Done> {
    call.perform(Command::SetWorkerSlots(request)).await
}

async fn queues(call: Call, request: NamespaceRequest) -> Result<ListQueuesResponse> {
    let (queues, _) =
        call.inspect(move |leader, now| leader.queues(&request.namespace, now)).await?;
    let (backend, deadline) = (call.api.master.backend(), Instant::now() + LAG_TIMEOUT);
    let measured = futures::stream::iter(queues).map(|queue| async move {
        let topic = backend.names.dispatch(&queue.namespace, &queue.name);
        let lag = match timeout_at(deadline, backend.topics.group_lag(&topic)).await {
            Ok(Ok(partitions)) => Some(partitions.iter().map(|partition| partition.lag()).sum()),
            Ok(Err(duely_backend::Error::NoTopic { .. })) => Some(0),
            _ => None,
        };
        Queue { lag, ..queue }
    });
    Ok(ListQueuesResponse { queues: measured.buffered(LAGS_AT_ONCE).collect().await })
}

async fn pause(call: Call, request: PauseRequest) -> Result<Done> {
    call.perform(Command::PauseQueue(request)).await
}

async fn resume(call: Call, request: PauseRequest) -> Result<Done> {
    call.perform(Command::ResumeQueue(request)).await
}

async fn limits(call: Call, request: NamespaceRequest) -> Result<ListLimitsResponse> {
    let read = call.inspect(move |leader, _| leader.limits(&request.namespace));
    Ok(ListLimitsResponse { limits: read.await?.0 })
}

async fn set_limit(call: Call, request: SetLimitRequest) -> Result<Done> {
    call.perform(Command::SetLimit(request)).await
}

async fn locks(call: Call, request: NamespaceRequest) -> Result<ListLocksResponse> {
    let read = call.inspect(move |leader, _| ListLocksResponse {
        locks: leader.locks(&request.namespace),
        total: leader.lock_count(&request.namespace) as u64,
    });
    Ok(read.await?.0)
}
