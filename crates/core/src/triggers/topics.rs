//! The records of users' Kafka topics. A record's runs and the offset after it share one batch.

use std::collections::BTreeMap;

use duely_proto::limits;
use duely_proto::store::event::Kind;
use duely_proto::store::{StoredTopic, TopicRead};
use duely_proto::v1::{self, EventSource};

use super::firing::{Triggers, record};
use super::sources::take_bytes;
use crate::command::{Reply, TopicRecords};
use crate::context::Context;
use crate::refusal::Refusal;
use crate::runs::Runs;
use crate::state::{JobId, State};
use crate::tenants::quotas::check_room;

/// A job whose trigger is a Kafka topic.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicReader {
    pub job: u32,
    pub namespace: String,
    pub job_name: String,
    pub topic: String,
    /// A Kafka partition with no offset yet is read from its first record at or after this time.
    pub since_us: i64,
    /// The next to read, by Kafka partition.
    pub offsets: BTreeMap<i32, i64>,
    /// The highest timestamp of the records taken, by Kafka partition, in Unix milliseconds.
    pub newest_ms: BTreeMap<i32, i64>,
    /// The namespace may read the topic. If not, nothing must be read.
    pub is_allowed: bool,
}

pub fn topic_readers(state: &State) -> Vec<TopicReader> {
    let jobs = state.tenants.keys().flat_map(|namespace| state.topic_jobs(namespace));
    let reader = |id: JobId| {
        let job = state.jobs.get(&id)?;
        let (current, StoredTopic { name, since_us, offsets, newest_ms }) =
            (job.current(), *job.topic.clone()?);
        Some(TopicReader {
            job: id.0,
            namespace: current.namespace.to_string(),
            job_name: current.spec.name.clone(),
            is_allowed: state.directory.may_read(&current.namespace, &name),
            topic: name,
            since_us,
            offsets,
            newest_ms,
        })
    };
    jobs.filter_map(reader).collect()
}

/// Takes the records that are new, for as long as the quotas have room. Unlike a caller of the API,
/// a topic can wait, so nothing of it is refused.
pub(crate) fn take(
    cx: &mut Context,
    (triggers, runs): (&mut Triggers, &mut Runs),
    TopicRecords { job, topic, since_us, partition, restart, records, times_ms }: TopicRecords,
) -> Result<Reply, Refusal> {
    let known = cx
        .state()
        .jobs
        .get(&JobId(job))
        .and_then(|job| Some((job.current(), job.topic.as_deref()?)));
    let (definition, stored) = known
        .filter(|(_, it)| it.name == topic && it.since_us == since_us)
        .ok_or_else(|| Refusal::not_found("the job no longer reads this topic"))?;
    let (namespace, before) = (&definition.namespace, stored.offsets.get(&partition).copied());
    if !cx.state().directory.may_read(namespace, &topic) {
        return Err(Refusal::precondition(format!(
            "namespace {namespace} may not read topic {topic}"
        )));
    }
    let event = |offset: i64| v1::Event {
        namespace: namespace.to_string(),
        source: EventSource::Kafka.into(),
        name: topic.clone(),
        source_id: format!("{partition}@{offset}"),
        ..v1::Event::default()
    };
    let (mut next, mut obstacle, mut newest_ms) = (before, None, 0_i64);
    if let Some(restart) = restart.filter(|restart| restart.from == before) {
        next = Some(restart.to);
        if !restart.loss.is_empty() {
            record(
                cx,
                v1::Event { error: restart.loss, ..event(restart.from.unwrap_or(restart.to)) },
            );
        }
    }
    for (index, (offset, value)) in records.into_iter().enumerate() {
        if next.is_some_and(|next| offset < next) {
            continue;
        }
        let bytes = value.len().min(limits::INPUT) + limits::PARAMS_SIZE;
        obstacle = check_room(cx, namespace, 1, 0).err().map(|refusal| refusal.message);
        // A namespace that holds nothing has all the room that it will ever have.
        if cx.state().counts(namespace).pending_runs > 0 {
            obstacle =
                obstacle.or(check_room(cx, namespace, 1, bytes as u64).err().map(|it| it.message));
        }
        if obstacle.is_some() {
            break;
        }
        take_bytes(cx, (triggers, runs), JobId(job), event(offset), value);
        next = Some(offset + 1);
        newest_ms = newest_ms.max(times_ms.get(index).copied().unwrap_or(0));
    }
    if let Some(offset) = next.filter(|_| next != before) {
        cx.record(Kind::TopicRead(TopicRead { job, partition, offset, newest_ms }));
    }
    Ok(Reply::RecordsTaken { next, obstacle })
}
