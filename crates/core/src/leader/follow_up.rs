//! What a job has done when one of its runs ends.
//!
//! A follow-up is a run of its own, created in the batch that ends the first. So a failover cannot
//! lose it, and it has retries, logs and history like any other.

use duely_proto::RunId;
use duely_proto::store::{RunExtras, StoredVersion};
use duely_proto::time::{Micros, timestamp};
use duely_proto::v1::{
    self, Action, FollowUp, Http, JobSpec, JobVersion, Retry, RunState, Trigger,
};
use duely_proto::v1::{action, follow_up};
use duely_spec::format_time;
use serde_json::json;

use super::Leader;
use super::submit::check_params;
use crate::state::Definition;

/// How many follow-ups may lead to one another, so that two jobs cannot start each other for ever.
const MOST_DEPTH: u32 = 32;
const HTTP_ATTEMPTS: u32 = 10;
const HTTP_TIMEOUT_SECONDS: i64 = 60;

/// A job's follow-ups, each with its field's name.
pub(super) fn all(spec: &JobSpec) -> impl Iterator<Item = (&'static str, &FollowUp)> {
    [
        ("on_success", &spec.on_success),
        ("on_failure", &spec.on_failure),
        ("on_finish", &spec.on_finish),
    ]
    .into_iter()
    .filter_map(|(field, follow_up)| Some((field, follow_up.as_deref()?)))
}

impl Leader {
    pub(super) fn follow_up(
        &mut self,
        definition: &Definition,
        parent: RunId,
        depth: u32,
        ended: &v1::Run,
    ) {
        // Deleting a job cancels its pending runs, which is not news that anyone asked for.
        if ended.started.is_none() && !self.state.jobs.contains_key(&definition.job) {
            return;
        }
        let mut params = definition.spec.params.clone();
        params.extend(ended.params.clone());
        let extras = RunExtras {
            input: outcome(ended, &params),
            params,
            traceparent: ended.traceparent.clone(),
            parent: parent.0,
            depth: depth + 1,
            ..RunExtras::default()
        };
        for (field, follow_up) in all(&definition.spec) {
            let applies = match field {
                "on_success" => ended.state() == RunState::Succeeded,
                "on_failure" => matches!(ended.state(), RunState::Failed | RunState::Missed),
                _ => true,
            };
            match follow_up.kind.as_ref().filter(|_| applies) {
                Some(follow_up::Kind::Job(name)) => {
                    self.follow_with_job(definition, name, extras.clone())
                }
                Some(follow_up::Kind::Http(http)) => {
                    let own = callback(definition, field, http, follow_up.retry, self.now.wall);
                    let Some(callback) = Definition::from_stored(&own) else { continue };
                    let extras = RunExtras { definition: Some(Box::new(own)), ..extras.clone() };
                    self.create_run(&callback, Trigger::FollowUp, self.now.wall, Some(extras));
                }
                None => {}
            }
        }
    }

    fn follow_with_job(&mut self, from: &Definition, name: &str, extras: RunExtras) {
        let target = self.job_id(&from.namespace, name).map(|id| self.state.jobs[&id].current());
        let checked =
            target.and_then(|target| check_params(&target, &extras.params).map(|()| target));
        let cause = match checked {
            Ok(target) if extras.depth <= MOST_DEPTH => {
                self.create_run(&target, Trigger::FollowUp, self.now.wall, Some(extras));
                return;
            }
            Ok(_) => format!("{MOST_DEPTH} follow-ups in a row have led to it"),
            Err(refusal) => refusal.message,
        };
        let id = self.next_run_id();
        let record = v1::Run {
            job: name.into(),
            version: 0,
            state: RunState::Failed.into(),
            reason: format!("it could not be created: {cause}"),
            parent: RunId(extras.parent).to_string(),
            ..self.unrun_record(id, from, Trigger::FollowUp, self.now.wall)
        };
        self.record_unrun(id, record);
    }
}

/// The definition of an HTTP follow-up, which runs on its job's queue.
fn callback(
    from: &Definition,
    field: &str,
    http: &Http,
    retry: Option<Retry>,
    now: i64,
) -> StoredVersion {
    let mut retry = retry.unwrap_or_default();
    if retry.attempts == 0 {
        retry.attempts = HTTP_ATTEMPTS;
    }
    let spec = JobSpec {
        name: format!("{}:{field}", from.spec.name),
        run: Some(Action { kind: Some(action::Kind::Http(http.clone())), ..Action::default() }),
        queue: from.spec.queue.clone(),
        secrets: from.spec.secrets.clone(),
        priority: from.spec.priority,
        timeout: Some(duely_proto::time::Duration { seconds: HTTP_TIMEOUT_SECONDS, nanos: 0 })
            .filter(|_| !http.r#async),
        retry: Some(retry),
        ..JobSpec::default()
    };
    let version = JobVersion {
        version: from.version,
        spec: Some(spec),
        time: Some(timestamp(now)),
        ..<_>::default()
    };
    StoredVersion { job: 0, namespace: from.namespace.to_string(), version: Some(version) }
}

fn outcome(run: &v1::Run, params: &std::collections::BTreeMap<String, String>) -> String {
    let result: Option<&serde_json::value::RawValue> = serde_json::from_str(&run.result).ok();
    let mut text = json!({
        "run": run.id,
        "namespace": run.namespace,
        "job": run.job,
        "state": run.state().word(),
        "reason": run.reason,
        "key": run.key,
        "params": params,
        "due": format_time(run.due.micros()),
        "ended": format_time(run.ended.micros()),
    })
    .to_string();
    // The result goes in as it was written, so that its numbers keep every digit.
    text.pop();
    text + ",\"result\":" + result.map_or("null", |raw| raw.get()) + "}"
}
