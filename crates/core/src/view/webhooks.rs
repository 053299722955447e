//! The jobs that webhooks trigger. This needs only the state.

use duely_proto::v1::{Webhook, job_trigger};

use crate::state::{Job, State, Use};

fn webhook_of(job: &Job) -> Option<Webhook> {
    match job.spec().trigger_source()? {
        job_trigger::Source::Webhook(webhook) => Some(webhook.clone()),
        _ => None,
    }
}

/// `None` if there is no such job, or no webhook triggers it.
pub fn webhook(state: &State, namespace: &str, job: &str) -> Option<Webhook> {
    webhook_of(state.job_named(namespace, job)?.1)
}

/// A namespace's webhooks, each with its job's name.
pub fn webhooks(state: &State, namespace: &str) -> Vec<(String, Webhook)> {
    let jobs =
        state.users(namespace, &Use::Webhook).into_iter().filter_map(|id| state.jobs.get(&id));
    jobs.filter_map(|job| Some((job.spec().name.clone(), webhook_of(job)?))).collect()
}
