//! Namespaces, tokens and the audit trail.

use std::time::Duration;

use duely_core::{Command, Directory, Reply};
use duely_proto::v1::*;
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use super::auth;
use super::call::Call;
use super::error::{Result, unexpected};
use super::history::failed;
use super::table::methods;

methods! {
    WhoAmI: Viewer, here, who;
    ListNamespaces: Viewer, directory, list;
    PutNamespace: ClusterAdmin, here, put;
    DeleteNamespace: ClusterAdmin, local, delete;
    ListTokens: ClusterAdmin, directory, tokens;
    CreateToken: ClusterAdmin, directory, create;
    RevokeToken: ClusterAdmin, here, revoke;
    ListAudit: Admin, leader, audit;
}

/// How long a master waits to see a change that it has forwarded.
const VISIBLE_WITHIN: Duration = Duration::from_secs(2);

async fn who(call: Call, _: Everything) -> Result<WhoAmIResponse> {
    let token = call.caller.token().cloned();
    let format = call.api.formats.of_cluster(&call.api.master).await;
    Ok(WhoAmIResponse { authenticated: token.is_some(), token, format })
}

async fn directory(call: &Call) -> Result<Directory> {
    Ok(call.inspect(|leader, _| leader.state().directory().clone()).await?.0)
}

/// Waits until this master's own directory shows a change, so that the caller's next request does.
async fn await_visible(call: &Call, shows: impl Fn(&Directory) -> bool) {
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

/// Partition 0 places the namespace, and then its own partition learns its quotas. The master that
/// was asked takes both steps; a forwarded request is one of them.
async fn put(call: Call, request: Namespace) -> Result<Namespace> {
    let step = async |number, request| {
        let serve = |call, request| Box::pin(put_here(call, request)) as _;
        PutNamespace.at_leader(&call.in_partition(number)?, request, serve).await
    };
    if let Some(number) = call.forwarded_for {
        return step(number, request).await;
    }
    let placed = step(0, request.clone()).await?;
    if placed.partition != 0 {
        step(placed.partition, request).await.map_err(half_done)?;
    }
    await_visible(&call, |directory| directory.namespace(&placed.name).as_ref() == Some(&placed))
        .await;
    Ok(placed)
}

async fn put_here(call: Call, request: Namespace) -> Result<Namespace> {
    let number = call.partition.number();
    if number != 0 {
        let placed = call.api.namespace(&request.name).await.map(|placed| placed.partition);
        if placed.ok() != Some(number) {
            return Err(Status::unavailable("this master has not seen the namespace placed here"));
        }
    }
    match call.command(Command::PutNamespace(request)).await? {
        Reply::Namespace(namespace) => Ok(namespace),
        other => Err(unexpected(other)),
    }
}

/// The namespace's own partition checks that it is empty, and then partition 0 forgets it.
async fn delete(call: Call, request: NamespaceRequest) -> Result<Done> {
    let step = async |number| {
        let serve = |call: Call, request| {
            Box::pin(async move { call.perform(Command::DeleteNamespace(request)).await }) as _
        };
        let call = call.in_partition(number)?;
        DeleteNamespace.at_leader(&call, request.clone(), serve).await
    };
    if let Some(number) = call.forwarded_for {
        return step(number).await;
    }
    let done = match call.partition.number() {
        0 => step(0).await?,
        own => {
            step(own).await?;
            step(0).await.map_err(half_done)?
        }
    };
    await_visible(&call, |directory| directory.namespace(&request.namespace).is_none()).await;
    Ok(done)
}

fn half_done(status: Status) -> Status {
    Status::unknown(format!("the change is half made, so repeat it: {}", status.message()))
}

async fn tokens(call: Call, _: Everything) -> Result<ListTokensResponse> {
    Ok(ListTokensResponse { tokens: directory(&call).await?.tokens() })
}

async fn create(call: Call, token: Token) -> Result<CreateTokenResponse> {
    if call.api.access.admin.is_some() && token.name.eq_ignore_ascii_case(auth::ADMIN_NAME) {
        return Err(Status::invalid_argument(
            "name: it belongs to the token of --admin-token-file",
        ));
    }
    let secret = auth::new_secret();
    match call.command(Command::CreateToken { token, hash: auth::hash(&secret) }).await? {
        Reply::Token(token) => Ok(CreateTokenResponse { token: Some(token), secret }),
        other => Err(unexpected(other)),
    }
}

async fn revoke(call: Call, request: RevokeTokenRequest) -> Result<Done> {
    let name = request.name.clone();
    let serve = |call: Call, request| {
        Box::pin(async move { call.perform(Command::RevokeToken(request)).await }) as _
    };
    match RevokeToken.at_leader(&call.in_partition(0)?, request, serve).await {
        Err(status) if status.code() == Code::NotFound && name == auth::ADMIN_NAME => {
            return Err(Status::failed_precondition(
                "that token is not stored: change --admin-token-file, and restart the masters",
            ));
        }
        outcome => outcome?,
    };
    await_visible(&call, |directory| directory.tokens().iter().all(|token| token.name != name))
        .await;
    Ok(Done::default())
}

async fn audit(call: Call, request: ListAuditRequest) -> Result<ListAuditResponse> {
    let ((), offset) = call.inspect(|_, _| ()).await?;
    let history = call.history_at(offset).await?;
    history.search_audit(request).await.map_err(failed)
}
