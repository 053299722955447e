//! Sends a call on to the leader, with its caller's credentials.

use std::error::Error;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::uri::PathAndQuery;
use axum::http::{HeaderMap, HeaderValue, header};
use duely_proto::formats::Fields;
use duely_proto::wire::MasterInfo;
use prost::Message;
use tokio::time::sleep;
use tonic::metadata::MetadataMap;
use tonic::{Extensions, Request, Status};

use super::auth::{Caller, USER_HEADER};
use super::call::{Call, FORWARDED_HEADER};
use super::error::Result;
use super::grpc;
use crate::{Leadership, Master};

/// A leader that has handed over is still sending its last answers.
const LAST_ANSWERS: Duration = Duration::from_millis(500);

/// One try. UNAVAILABLE means that nothing was done, and UNKNOWN that the answer was lost.
pub(super) async fn send(
    call: &Call,
    method: &str,
    newer_fields: Option<&Fields>,
    request: &impl Message,
) -> Result<Bytes> {
    if call.forwarded_for.is_some() {
        return Err(Status::unavailable("no master leads right now"));
    }
    let mut leadership = call.partition.leadership();
    let leader = other_leader(&call.api.master, &leadership.borrow().clone())?.clone();
    let name = &leader.name;
    let unreachable = |cause: &dyn Error| unreachable(&leader, cause);
    let lost = |cause: &str| {
        Status::unknown(format!(
            "the leader, {name}, {cause}: the request may or may not have taken effect"
        ))
    };
    if let Some(fields) = newer_fields {
        call.api.formats.check(&call.api.master, &leader, method, fields, request).await?;
    }

    let message = Bytes::from(request.encode_to_vec());
    let channel = call.api.peers.channel(call.partition.number(), &leader);
    let channel = channel.map_err(|cause| unreachable(&*cause))?;
    let mut client = tonic::client::Grpc::new(channel).max_decoding_message_size(usize::MAX);
    let mut headers = HeaderMap::clone(&call.context);
    headers.insert(FORWARDED_HEADER, call.partition.number().into());
    let request =
        Request::from_parts(credentials(&call.caller, headers)?, Extensions::new(), message);
    let path = PathAndQuery::try_from(format!("{}{method}", grpc::PREFIX))
        .map_err(|cause| Status::internal(cause.to_string()))?;
    let exchange = async {
        client.ready().await.map_err(|cause| unreachable(&cause))?;
        match client.unary(request, path, grpc::Encoded).await {
            Ok(response) => Ok(response.into_inner()),
            // Only a status that the transport made up has a source.
            Err(status) if status.source().is_none() => {
                Err(Status::new(status.code(), status.message()))
            }
            Err(status) if causes(&status).any(|cause| cause.is::<tonic::ConnectError>()) => {
                Err(unreachable(&status))
            }
            Err(_) => Err(lost("stopped answering")),
        }
    };
    let replaced = async {
        let another = |leader: &MasterInfo, id| leader.id != id;
        let _ = leadership
            .wait_for(|now| now.leader.as_ref().is_some_and(|now| another(now, leader.id)))
            .await;
        if !call.partition.is_unanswering(&leader) {
            sleep(LAST_ANSWERS).await;
        }
    };
    tokio::select! {
        biased;
        answer = exchange => answer,
        () = replaced => Err(lost("was replaced before it answered")),
    }
}

/// The master to turn to, for one that does not lead.
pub(super) fn other_leader<'a>(master: &Master, seen: &'a Leadership) -> Result<&'a MasterInfo> {
    let leader = seen.leader.as_ref().filter(|leader| leader.id != master.me().id);
    let leader = leader.ok_or_else(|| no_leader(master))?;
    if master.me().tls && !leader.tls {
        return Err(Status::unavailable(format!(
            "the leader, {}, serves no TLS, and this master sends nothing in the clear",
            leader.name
        )));
    }
    Ok(leader)
}

pub(super) fn unreachable(leader: &MasterInfo, cause: &dyn Error) -> Status {
    let (MasterInfo { name, address, .. }, cause) = (leader, root_cause(cause));
    Status::unavailable(format!("cannot reach the leader, {name} at {address}: {cause}"))
}

/// These headers, with those that show who the caller is.
pub(super) fn credentials(caller: &Caller, mut headers: HeaderMap) -> Result<MetadataMap> {
    if let Some(secret) = caller.secret() {
        let mut value = HeaderValue::try_from(format!("Bearer {secret}"))
            .map_err(|_| Status::unauthenticated("the token does not fit into a header"))?;
        value.set_sensitive(true);
        headers.insert(header::AUTHORIZATION, value);
        // A leader that asks for no token yet takes this for the author.
        headers.remove(USER_HEADER);
        if let Ok(name) = HeaderValue::try_from(caller.actor()) {
            headers.insert(USER_HEADER, name);
        }
    }
    Ok(MetadataMap::from_headers(headers))
}

fn no_leader(master: &Master) -> Status {
    match master.readiness() {
        Ok(()) => Status::unavailable("no master leads right now"),
        Err(reason) => Status::unavailable(format!("no master leads right now: {reason}")),
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

pub(super) fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
