//! The events that users send, those of webhooks, and those of runs that succeed.

use duely_proto::store::event::Kind;
use duely_proto::store::{RunExtras, StoredKey};
use duely_proto::v1::{
    self, Emission, EmitResponse, EventEffect, EventSource, RunState, job_trigger,
};
use duely_proto::{RunId, limits};

use super::data::Data;
use super::firing::{Occurrence, Triggers, record};
use crate::checks::{find_job, find_namespace};
use crate::context::{Context, EndedRun};
use crate::formats::Formats;
use crate::records::event_name;
use crate::refusal::Refusal;
use crate::runs::Runs;
use crate::runs::admission::Source;
use crate::runs::follow_ups::outcome;
use crate::state::{JobId, Use};
use crate::time::{Span, Time};

/// The ids of events are kept among the idempotency keys, as those of no job.
const NO_JOB: JobId = JobId(0);

/// Takes an event from the API or the `submit` topic.
pub(crate) fn emit(
    cx: &mut Context,
    (triggers, runs): (&mut Triggers, &mut Runs),
    formats: &Formats,
    (actor, namespace): (&str, &str),
    Emission { name, data, id }: Emission,
) -> Result<EmitResponse, Refusal> {
    let namespace = find_namespace(cx.state(), namespace)?.name;
    duely_spec::validate_event_name("name", &name)
        .map_err(|it| Refusal::invalid(it.to_string()))?;
    Refusal::check_size("data", &data, limits::BODY)?;
    Refusal::check_json("data", &data)?;
    formats.check_steps(cx, "event", "events")?;
    let jobs = cx.state().users(&namespace, &Use::Event(name.as_str().into()));
    let event = v1::Event {
        namespace,
        source: EventSource::Emit.into(),
        name,
        source_id: id,
        ..<_>::default()
    };
    once(cx, event, |cx, event| triggers.fire(cx, runs, jobs, from_outside(event, data, actor)))
}

/// Takes a call of a job's webhook, whose signature the caller has checked.
pub(crate) fn take_webhook(
    cx: &mut Context,
    (triggers, runs): (&mut Triggers, &mut Runs),
    (namespace, job): (&str, String),
    (delivery, body): (String, Vec<u8>),
) -> Result<EmitResponse, Refusal> {
    let namespace = find_namespace(cx.state(), namespace)?.name;
    let id = find_job(cx.state(), &namespace, &job)?;
    if !matches!(
        cx.state().jobs[&id].spec().trigger_source(),
        Some(job_trigger::Source::Webhook(_))
    ) {
        return Err(Refusal::not_found(format!("job {job:?} has no webhook")));
    }
    let source = EventSource::Webhook.into();
    let event = v1::Event { namespace, source, name: job, source_id: delivery, ..<_>::default() };
    once(cx, event, |cx, event| take_bytes(cx, (triggers, runs), id, event, body))
}

/// Takes an event whose sender cannot be told that its data is wrong.
pub(super) fn take_bytes(
    cx: &mut Context,
    (triggers, runs): (&mut Triggers, &mut Runs),
    job: JobId,
    event: v1::Event,
    bytes: Vec<u8>,
) -> v1::Event {
    let data_size = bytes.len() as u64;
    let data = String::from_utf8_lossy(&bytes[..bytes.len().min(limits::TEXT)]).into_owned();
    match read(bytes) {
        Ok(text) => triggers.fire(cx, runs, [job], from_outside(event, text, "")),
        Err(refusal) => record(cx, v1::Event { error: refusal.message, data, data_size, ..event }),
    }
}

fn read(bytes: Vec<u8>) -> Result<String, Refusal> {
    let not_text = |cause| Refusal::invalid(format!("data: it is not UTF-8: {cause}"));
    let text = String::from_utf8(bytes).map_err(not_text)?;
    let text = text.strip_prefix('\u{feff}').map(String::from).unwrap_or(text);
    Refusal::check_size("data", &text, limits::BODY)?;
    Refusal::check_json("data", &text).map(|()| text)
}

fn from_outside(record: v1::Event, data: String, actor: &str) -> Occurrence {
    let extras = RunExtras { submitter: actor.into(), ..RunExtras::default() };
    Occurrence { record, data: Data::new(data, false), source: Source::Event, extras, due: None }
}

/// Takes the event, unless one with the same id from its source was taken lately.
fn once(
    cx: &mut Context,
    event: v1::Event,
    take: impl FnOnce(&mut Context, v1::Event) -> v1::Event,
) -> Result<EmitResponse, Refusal> {
    Refusal::check_size("id", &event.source_id, limits::KEY)?;
    let v1::Event { namespace, source, name, source_id, .. } = &event;
    let key = (!source_id.is_empty()).then(|| format!("{namespace}/{source}/{name}/{source_id}"));
    if let Some(RunId(number)) = key.as_ref().and_then(|key| cx.state().keys.get(NO_JOB, key)?.run)
    {
        let event = Some(v1::Event { id: event_name(number), ..v1::Event::default() });
        return Ok(EmitResponse { event, duplicate: true });
    }
    let event = take(cx, event);
    if let Some(key) = key.filter(|_| !came_to_nothing_for_a_quota(&event)) {
        let (run, expires_us) =
            (cx.state().last_event, (cx.wall() + Span(cx.config().key_window)).0);
        cx.record(Kind::KeyPut(StoredKey { job: NO_JOB.0, key, run, started: true, expires_us }));
    }
    Ok(EmitResponse { event: Some(event), duplicate: false })
}

/// Such an event can be sent again with its id, since that would double nothing.
fn came_to_nothing_for_a_quota(event: &v1::Event) -> bool {
    let has = |effect| event.outcomes.iter().any(|outcome| outcome.effect() == effect);
    has(EventEffect::Refused) && !has(EventEffect::Started) && !has(EventEffect::Joined)
}

/// Starts the jobs that the success of this run triggers. They get its parameters, as follow-ups do.
pub(crate) fn run_ended(
    cx: &mut Context,
    (triggers, runs): (&mut Triggers, &mut Runs),
    EndedRun { definition, extras: own, record: run }: &EndedRun,
) {
    let jobs = cx.state().users(&run.namespace, &Use::Success(run.job.as_str().into()));
    if run.state() != RunState::Succeeded || jobs.is_empty() {
        return;
    }
    let mut params = definition.spec.params.clone();
    params.extend(run.params.clone());
    let record = v1::Event {
        namespace: run.namespace.clone(),
        source: EventSource::Job.into(),
        name: run.job.clone(),
        source_id: run.id.clone(),
        ..v1::Event::default()
    };
    let data = Data::new(outcome(run, &params), true);
    let extras = RunExtras {
        params,
        traceparent: run.traceparent.clone(),
        depth: own.depth + 1,
        submitter: own.submitter.clone(),
        rerun: own.rerun,
        ..RunExtras::default()
    };
    let due = own.rerun.then(|| Time::of(run.due));
    triggers.fire(
        cx,
        runs,
        jobs,
        Occurrence { record, data, source: Source::Success, extras, due },
    );
}
