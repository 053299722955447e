//! Calls of webhooks. Any master takes one, and the leader checks its signature.
//!
//! Until that has passed, the caller is a stranger. It hears the same of a namespace, a job or a
//! secret that does not exist as of a wrong signature.

mod schemes;
mod secrets;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use duely_core::{Command, Reply, State};
use duely_proto::or_default;
use duely_proto::v1::{CallWebhookRequest, EmitResponse, EventEffect, Finding, Level, Webhook};
use tonic::{Code, Status};

pub(super) use self::schemes::HEADERS;

use self::schemes::{Delivery, Refused};
use super::body;
use super::call::{Call, off_thread};
use super::error::{Result, unexpected};
use super::table::methods;

methods! {
    CallWebhook: Signature, here, receive, body_limit(FORWARDED), repeatable_if(schemes::has_id);
}

/// The largest body, with the rest of its request.
const FORWARDED: usize = body::WITH_VALUE + body::SMALL;
/// How many jobs whose secrets cannot be read have a finding each.
const LISTED: usize = 10;

async fn receive(call: Call, mut request: CallWebhookRequest) -> Result<EmitResponse> {
    request.namespace = or_default(&request.namespace).into();
    if !call.api.master.partitions()[0].has_caught_up() {
        return Err(discreet(Status::unavailable("this master has not read the journal yet")));
    }
    // A namespace that does not exist goes the same way as one that does.
    let namespace = call.api.master.directory().namespace(&request.namespace);
    let call = call.in_partition(namespace.map_or(0, |namespace| namespace.partition))?;
    let serve = |call, request| Box::pin(take(call, request)) as _;
    CallWebhook.at_leader(&call, request, serve).await.map_err(discreet)
}

/// What is said of the cluster's own troubles names its masters and their addresses.
fn discreet(status: Status) -> Status {
    let (code, message) = match status.code() {
        Code::Unknown => (Code::Unknown, "the call may or may not have been taken: send it again"),
        Code::Unavailable | Code::FailedPrecondition | Code::Unimplemented | Code::Internal => {
            (Code::Unavailable, "the call cannot be taken right now: send it again later")
        }
        _ => return status,
    };
    tracing::debug!("a webhook's call was not taken: {}", status.message());
    Status::new(code, message)
}

async fn take(call: Call, request: CallWebhookRequest) -> Result<EmitResponse> {
    let (namespace, job) = (request.namespace.clone(), request.job.clone());
    let webhook = duely_core::webhook(&call.partition.state().await, &namespace, &job);
    let dir = call.api.master.settings().api.webhook_secrets.clone();
    let checked = off_thread(move || check(dir.as_deref(), webhook, request)).await?;
    let (delivery, body) = match checked {
        Ok(Delivery::Event { id, data }) => (id, data),
        Ok(Delivery::Ping) => return Ok(EmitResponse::default()),
        Err(refused) => {
            call.partition.stats().refused_webhooks.fetch_add(1, Relaxed);
            return Err(Status::unauthenticated(refused.to_string()));
        }
    };
    match call.command(Command::Webhook { namespace, job, delivery, body }).await? {
        Reply::Emitted(mut answer) => {
            // A webhook's sender reads only the status, and sends again what has failed.
            let mut outcomes = answer.event.iter().flat_map(|event| &event.outcomes);
            if let Some(refused) = outcomes.find(|it| it.effect() == EventEffect::Refused) {
                return Err(Status::resource_exhausted(refused.reason.clone()));
            }
            // The sender has the data, and may keep each answer.
            answer.event.iter_mut().for_each(|event| event.data.clear());
            Ok(answer)
        }
        other => Err(unexpected(other)),
    }
}

fn check(
    dir: Option<&Path>,
    webhook: Option<Webhook>,
    request: CallWebhookRequest,
) -> Result<Delivery, Refused> {
    let webhook = webhook.ok_or(Refused::Signature)?;
    // `findings` tells the namespace's own people what is wrong with the secret.
    let keys = secrets::keys(dir, &request.namespace, &webhook).map_err(|_| Refused::Signature)?;
    schemes::check(webhook.scheme(), &keys, request, duely_service::now_us())
}

/// The namespace's webhooks whose secrets cannot be read from `dir`. It blocks.
pub(super) fn findings(dir: Option<&Path>, state: &State, namespace: &str) -> Vec<Finding> {
    let (mut faults, mut findings) = (BTreeMap::new(), Vec::<Finding>::new());
    for (job, webhook) in duely_core::webhooks(state, namespace) {
        let fault = faults
            .entry((webhook.secret.clone(), webhook.scheme))
            .or_insert_with(|| secrets::keys(dir, namespace, &webhook).err());
        let Some(cause) = fault else { continue };
        if findings.len() == LISTED {
            findings[LISTED - 1].sentence += " More of this kind are not listed.";
            break;
        }
        findings.push(Finding {
            level: Level::Error.into(),
            cause: "webhook_secret".into(),
            sentence: format!("Job {job} refuses every call of its webhook: {cause}."),
            subject_kind: "job".into(),
            subject: job,
        });
    }
    findings
}
