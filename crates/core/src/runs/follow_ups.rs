//! What a job has done when one of its runs ends.
//!
//! A follow-up is a run of its own, created in the batch that ends the first. So a failover cannot
//! lose it, and it has retries, logs and history like any other.

use duely_proto::store::{RunExtras, StoredVersion};
use duely_proto::v1::{self, Action, FollowUp, Http, JobSpec, JobVersion, RunState, Trigger};
use duely_proto::v1::{action, follow_up};
use duely_proto::{DEFAULT, RunId, or_default};
use serde_json::json;

use super::admission::{MOST_DEPTH, NewRun, Source, admit, record_unrun};
use super::lifecycle::Runs;
use crate::checks::{check_params, find_job, inherited_submitter};
use crate::context::{Context, EndedRun};
use crate::placement::Class;
use crate::records::unrun_record;
use crate::refusal::{Refusal, RefusalKind};
use crate::state::{Definition, JobId, State};
use crate::time::{Span, Time};
use crate::workers::Workers;

const HTTP_ATTEMPTS: u32 = 10;
const HTTP_TIMEOUT: Span = Span::secs(60);

pub(crate) fn create(
    cx: &mut Context,
    runs: &mut Runs,
    workers: &Workers,
    parent: RunId,
    followed: &EndedRun,
) {
    let EndedRun { definition, record: ended, .. } = followed;
    // Deleting a job cancels its pending runs, which is not news that anyone asked for.
    if ended.started.is_none() && !cx.state().jobs.contains_key(&definition.job) {
        return;
    }
    let fields: &[&str] = match ended.state() {
        RunState::Succeeded => &["on_success", "on_finish"],
        RunState::Failed | RunState::Missed => &["on_failure", "on_finish"],
        _ => &["on_finish"],
    };
    create_of(cx, runs, workers, (parent, followed), fields);
}

/// The run may be unfinished.
pub(super) fn create_for_lateness(
    cx: &mut Context,
    runs: &mut Runs,
    workers: &Workers,
    parent: RunId,
    late: &EndedRun,
) {
    create_of(cx, runs, workers, (parent, late), &["on_late"]);
}

fn create_of(
    cx: &mut Context,
    runs: &mut Runs,
    workers: &Workers,
    (parent, followed): (RunId, &EndedRun),
    fields: &[&str],
) {
    let EndedRun { definition, extras: own, record: ended } = followed;
    let applies = |(field, _): &(&str, &FollowUp)| fields.contains(field);
    if !definition.spec.follow_ups().any(|follow_up| applies(&follow_up)) {
        return;
    }
    let mut params = definition.spec.params.clone();
    params.extend(ended.params.clone());
    let extras = RunExtras {
        input: outcome(ended, &params),
        params,
        traceparent: ended.traceparent.clone(),
        parent: parent.0,
        depth: own.depth + 1,
        submitter: inherited_submitter(cx.state(), ended.trigger(), &own.submitter),
        ..RunExtras::default()
    };
    let has_failed = matches!(fields[0], "on_failure" | "on_late");
    // A follow-up that is late may fail as well, and two runs must not take the place of one.
    let may_double = fields[0] == "on_late" && ended.trigger() == Trigger::FollowUp;
    let mut source = if has_failed && !may_double { Source::Alert } else { Source::FollowUp };
    for (field, follow_up) in definition.spec.follow_ups().filter(applies) {
        let (name, run) = match &follow_up.kind {
            Some(follow_up::Kind::Job(name)) => {
                (name.clone(), job_follow_up(cx, definition, name, extras.clone()))
            }
            Some(follow_up::Kind::Http(http)) => {
                let mut spec = http_spec(definition, field, http, follow_up);
                if has_failed && follow_up.queue.is_empty() {
                    spec.queue = queue_for_alert(cx.state(), workers, definition, &spec);
                }
                (spec.name.clone(), Ok(http_follow_up(cx, definition, spec, extras.clone())))
            }
            None => continue,
        };
        match run.and_then(|run| admit(cx, runs, source, vec![run])) {
            Ok(_) => source = Source::FollowUp,
            Err(refusal) => record_refused(cx, definition, name, parent, refusal),
        }
    }
}

fn job_follow_up(
    cx: &Context,
    from: &Definition,
    name: &str,
    extras: RunExtras,
) -> Result<NewRun, Refusal> {
    let definition = cx.state().jobs[&find_job(cx.state(), &from.namespace, name)?].current();
    check_params(&definition, &extras.params)?;
    if extras.depth > MOST_DEPTH {
        let cause = format!("{MOST_DEPTH} follow-ups in a row have led to it");
        return Err(Refusal::precondition(cause));
    }
    Ok(NewRun { definition, due: cx.wall(), extras })
}

/// An HTTP follow-up belongs to no job, so its run carries its definition.
fn http_follow_up(cx: &Context, from: &Definition, spec: JobSpec, extras: RunExtras) -> NewRun {
    let (spec, time) = (Some(spec), Some(cx.wall().timestamp()));
    let version = JobVersion { version: from.version, spec, time, ..<_>::default() };
    let definition = Definition::new(JobId(0), from.namespace.clone(), version.clone());
    let (namespace, version) = (from.namespace.to_string(), Some(version));
    let own = Some(Box::new(StoredVersion { job: 0, namespace, version }));
    NewRun { definition, due: cx.wall(), extras: RunExtras { definition: own, ..extras } }
}

/// A run often fails because its queue is paused or has no worker, and the news of that must
/// not wait on the same queue. It goes to `default` or to any other that can send it.
fn queue_for_alert(state: &State, workers: &Workers, from: &Definition, spec: &JobSpec) -> String {
    let class =
        Class { capability: "http".into(), secrets: spec.secrets.clone(), ..Class::default() };
    let able = (workers.all(state))
        .filter(|(it, session)| session.is_live && class.admits(&it.info, &session.abilities))
        .map(|(worker, _)| &worker.info)
        .filter(|info| *info.namespace == *from.namespace)
        .filter(|info| state.queue_pause(&info.namespace, &info.queue).is_none());
    let own = or_default(&spec.queue);
    let queues = able.map(|info| info.queue.as_str());
    queues.min_by_key(|queue| (*queue != own, *queue != DEFAULT, *queue)).unwrap_or(own).into()
}

/// Puts on record a follow-up that a quota skipped, or that could not be created.
fn record_refused(
    cx: &mut Context,
    from: &Definition,
    job: String,
    parent: RunId,
    refusal: Refusal,
) {
    let is_skipped = refusal.kind == RefusalKind::Exhausted;
    let record = v1::Run {
        job,
        version: 0,
        state: if is_skipped { RunState::Skipped } else { RunState::Failed }.into(),
        reason: format!("it could not be created: {}", refusal.message),
        parent: parent.to_string(),
        ..unrun_record(from, Trigger::FollowUp, cx.wall(), cx.wall())
    };
    record_unrun(cx, None, record);
}

fn http_spec(from: &Definition, field: &str, http: &Http, follow_up: &FollowUp) -> JobSpec {
    let mut retry = follow_up.retry.unwrap_or_default();
    if retry.attempts == 0 {
        retry.attempts = HTTP_ATTEMPTS;
    }
    JobSpec {
        name: format!("{}:{field}", from.spec.name),
        run: Some(Action { kind: Some(action::Kind::Http(http.clone())), ..Action::default() }),
        queue: if follow_up.queue.is_empty() { &from.spec.queue } else { &follow_up.queue }.clone(),
        secrets: from.spec.secrets.clone(),
        priority: from.spec.priority,
        timeout: Some(HTTP_TIMEOUT.duration()).filter(|_| !http.r#async),
        retry: Some(retry),
        ..JobSpec::default()
    }
}

pub(crate) fn outcome(
    run: &v1::Run,
    params: &std::collections::BTreeMap<String, String>,
) -> String {
    let result: Option<&serde_json::value::RawValue> = serde_json::from_str(&run.result).ok();
    let mut text = json!({
        "run": run.id,
        "namespace": run.namespace,
        "job": run.job,
        "state": run.state().word(),
        "reason": run.reason,
        "key": run.key,
        "params": params,
        "due": Time::of(run.due).to_string(),
        "ended": Time::of(run.ended).if_set().map(|ended| ended.to_string()),
    })
    .to_string();
    // The result goes in as it was written, so that its numbers keep every digit.
    text.pop();
    text + ",\"result\":" + result.map_or("null", |raw| raw.get()) + "}"
}
