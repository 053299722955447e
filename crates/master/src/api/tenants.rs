//! Namespaces and the audit trail.

use std::time::Duration;

use duely_backend::check_topic_name;
use duely_core::{Command, Directory, NamespaceChange, Reply};
use duely_proto::v1::*;
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::call::Call;
use super::error::{Result, refused, unexpected};
use super::history::failed;
use super::table::methods;

methods! {
    WhoAmI: Viewer, here, who;
    ListNamespaces: Viewer, directory, list;
    PutNamespace: ClusterAdmin, here, put;
    DeleteNamespace: ClusterAdmin, local, delete;
    ListAudit: Admin, leader, audit;
}

/// How long a master waits to see a change that it has forwarded.
const VISIBLE_WITHIN: Duration = Duration::from_secs(2);
/// How many Kafka topics one namespace may be allowed.
const MOST_TOPICS: usize = 1_000;

async fn who(call: Call, _: Everything) -> Result<WhoAmIResponse> {
    let (token, session) = (call.caller.token().cloned(), call.caller.session().cloned());
    let format = call.api.formats.of_cluster(&call.api.master).await;
    Ok(WhoAmIResponse { authenticated: call.caller.secret().is_some(), token, format, session })
}

pub(super) async fn directory(call: &Call) -> Result<Directory> {
    Ok(call.inspect(|leader, _| leader.state().directory().clone()).await?.0)
}

/// Waits until this master's own directory shows a change, so that the caller's next request does.
pub(super) async fn await_visible(call: &Call, shows: impl Fn(&Directory) -> bool) {
    let deadline = Instant::now() + VISIBLE_WITHIN;
    while !shows(&call.api.master.directory()) && Instant::now() < deadline {
        sleep(Duration::from_millis(2)).await;
    }
}

async fn list(call: Call, _: Everything) -> Result<ListNamespacesResponse> {
    let mut namespaces = directory(&call).await?.namespaces();
    namespaces.retain(|namespace| call.caller.sees(&namespace.name));
    Ok(ListNamespacesResponse { namespaces })
}

/// Puts the names in order, and refuses one that no job may ever read.
fn check_topics(call: &Call, TopicList { names }: &mut TopicList) -> Result<()> {
    let wrong = |cause: String| Status::invalid_argument(format!("kafka_topics: {cause}"));
    names.sort_unstable();
    names.dedup();
    if names.len() > MOST_TOPICS {
        return Err(wrong(format!("give at most {MOST_TOPICS}")));
    }
    for name in names.iter() {
        check_topic_name(name).map_err(|cause| wrong(cause.to_string()))?;
        if call.api.master.backend().names.is_own_topic(name) {
            return Err(wrong(format!(
                "topic {name} is one of Duely's own, which no job may read"
            )));
        }
    }
    Ok(())
}

async fn put(call: Call, mut request: Namespace) -> Result<Namespace> {
    if let Some(topics) = &mut request.kafka_topics {
        check_topics(&call, topics)?;
    }
    match change_namespace(&call, NamespaceChange::Put(request)).await? {
        Reply::Namespace(namespace) => Ok(namespace),
        other => Err(unexpected(other)),
    }
}

async fn delete(call: Call, request: NamespaceRequest) -> Result<Done> {
    match change_namespace(&call, NamespaceChange::Delete(request)).await? {
        Reply::Warned(warnings) => Ok(Done { warnings }),
        other => Err(unexpected(other)),
    }
}

/// The master that was asked delivers each step. A forwarded request is one of them.
async fn change_namespace(call: &Call, change: NamespaceChange) -> Result<Reply> {
    if let Some(number) = call.forwarded_for {
        return deliver(call, number, change).await;
    }
    let first = change.first_partition(&call.api.master.directory());
    let mut reply = deliver(call, first, change.clone()).await?;
    if let Some(second) = change.second_partition(first, &reply) {
        let half_made = |status: Status| refused(NamespaceChange::half_made(status.message()));
        reply = deliver(call, second, change.clone()).await.map_err(half_made)?;
    }
    await_visible(call, |directory| change.is_shown_by(directory, &reply)).await;
    Ok(reply)
}

/// Has one partition's leader take its step.
async fn deliver(call: &Call, number: u32, change: NamespaceChange) -> Result<Reply> {
    let call = call.in_partition(number)?;
    Ok(match change {
        NamespaceChange::Put(request) => {
            let serve = |call, request| Box::pin(put_here(call, request)) as _;
            Reply::Namespace(PutNamespace.at_leader(&call, request, serve).await?)
        }
        NamespaceChange::Delete(request) => {
            let serve = |call, request| Box::pin(delete_here(call, request)) as _;
            Reply::Warned(DeleteNamespace.at_leader(&call, request, serve).await?.warnings)
        }
    })
}

async fn put_here(call: Call, request: Namespace) -> Result<Namespace> {
    if call.partition.number() != 0 {
        // This gives the directory a moment to show the namespace. The core says if it does not.
        let _ = call.api.namespace(&request.name).await;
    }
    match call.command(step_here(&call, NamespaceChange::Put(request))?).await? {
        Reply::Namespace(namespace) => Ok(namespace),
        other => Err(unexpected(other)),
    }
}

async fn delete_here(call: Call, request: NamespaceRequest) -> Result<Done> {
    call.perform(step_here(&call, NamespaceChange::Delete(request))?).await
}

fn step_here(call: &Call, change: NamespaceChange) -> Result<Command> {
    change.command(call.partition.number(), &call.api.master.directory()).map_err(refused)
}

async fn audit(call: Call, request: ListAuditRequest) -> Result<ListAuditResponse> {
    let ((), offset) = call.inspect(|_, _| ()).await?;
    let history = call.history_at(offset).await?;
    history.search_audit(request).await.map_err(failed)
}
