//! An event goes on record once, in the batch that makes its runs, with the outcome that each job's
//! trigger calls for.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::RunId;
use duely_proto::store::{EventTaken, JobPut, TopicRead};
use duely_proto::time::Micros;
use duely_proto::v1::job_trigger::Source;
use duely_proto::v1::{
    Emission, EmitResponse, Event, EventEffect, EventOutcome, EventSource, JobSpec, JobTrigger,
};

use super::collecting::{self, Arrival};
use super::{Oracle, Params};
use crate::events::ACCOUNTS;
use crate::events::data::{Data, number_in};
use crate::events::jobs::{IS_LARGE, UPSTREAM_HAS_DEFAULT_ACCOUNT};
use crate::events::topic::Records;

/// How many runs in a row may lead to one another.
const MOST_DEPTH: u32 = 32;

/// An event's source, its name, and its sender's id.
type Id = (EventSource, String, String);

#[derive(Default)]
pub struct Events {
    key_window: i64,
    /// By the number in its data: each that was emitted or sent to a webhook.
    sent: BTreeMap<u64, Data>,
    /// Likewise: those that are on record, and those whose senders were told that they are not.
    taken: BTreeMap<u64, Event>,
    refused: BTreeSet<u64>,
    /// Until when each id makes a duplicate of another event.
    ids: BTreeMap<Id, i64>,
    last_number: u64,
    /// The user's topic.
    pub records: Records,
    /// By job: since when it reads the topic, and how many records it has had of each partition.
    readers: BTreeMap<u32, (i64, [usize; 2])>,
    /// The records that this batch has made events of, and not yet moved an offset past: each with
    /// its job if its event names one, its partition and its offset.
    records_taken: Vec<(Option<u32>, usize, usize)>,
    /// The successes that this batch still owes an event.
    owed: BTreeSet<u64>,
    /// The runs that the next event has created or joined, each with the text that it was given.
    pub(super) touched: BTreeMap<u64, String>,
}

impl Events {
    pub fn new(key_window: i64) -> Events {
        Events { key_window, ..Events::default() }
    }

    pub fn sent(&mut self, data: Data) {
        self.sent.insert(data.number, data);
    }

    pub fn refused(&mut self, number: u64) {
        let taken = self.taken.get(&number);
        check!(taken.is_none(), "refused-is-undone", "{number} became {taken:?}");
        self.refused.insert(number);
    }

    /// Whether a message on `submit` has had one effect.
    pub(super) fn is_accounted(&self, sent: &Emission, is_rejected: bool) -> bool {
        let is_first = |it: &Event| (&it.name, &it.source_id) == (&sent.name, &sent.id);
        match number_in(&sent.data).is_some_and(|number| self.taken.contains_key(&number)) {
            true => !is_rejected,
            false => is_rejected || (!sent.id.is_empty() && self.taken.values().any(is_first)),
        }
    }

    pub(super) fn forget_ids(&mut self, until: i64) {
        self.ids.retain(|_, expires| *expires > until);
    }

    pub(super) fn job_put(&mut self, put: &JobPut) {
        let Some(version) = &put.version else { return };
        match version.spec.as_ref().and_then(JobSpec::trigger_source) {
            Some(Source::Kafka(_)) => {
                self.readers.entry(put.id).or_insert((version.time.micros(), [0; 2]));
            }
            _ => self.forget_reader(put.id),
        }
    }

    pub(super) fn forget_reader(&mut self, job: u32) {
        self.readers.remove(&job);
    }

    /// The offset of the record that is to be the job's next event, if there is one yet.
    fn next_record(&self, job: u32, partition: usize) -> Option<usize> {
        let ((since, taken), all) = (self.readers.get(&job)?, &self.records[partition]);
        let next = all.iter().position(|(time, _)| time >= since)? + taken[partition];
        (next < all.len()).then_some(next)
    }

    pub fn has_unread_records(&self) -> bool {
        self.readers.keys().any(|job| (0..2).any(|at| self.next_record(*job, at).is_some()))
    }

    pub(super) fn check_batch_is_whole(&self) {
        let Events { owed, touched, records_taken, .. } = self;
        check!(records_taken.is_empty(), "event-once", "no offset has passed {records_taken:?}");
        check!(owed.is_empty(), "event-once", "the successes of {owed:?} are no events");
        check!(touched.is_empty(), "event-once", "no event is on record for {touched:?}");
    }
}

pub fn acknowledged(oracle: &mut Oracle, number: u64, id: &str, told: &EmitResponse) {
    let (taken, event) = (&oracle.events.taken, told.event.clone().unwrap_or_default());
    let is_first = |it: &Event| it.id == event.id && it.source_id == id && !id.is_empty();
    let is_true = match told.duplicate {
        true => !taken.contains_key(&number) && taken.values().any(is_first),
        false => taken.get(&number) == Some(&event),
    };
    check!(is_true, "acknowledged-is-kept", "the sender of event {number} was told {told:?}");
    if told.duplicate {
        oracle.events.refused(number);
        oracle.count("events told to be duplicates");
    }
}

/// The live jobs that have this source.
fn triggered(oracle: &Oracle, source: &Source) -> Vec<u32> {
    let jobs = oracle.jobs.all_live().filter(|(_, it)| it.spec().trigger_source() == Some(source));
    jobs.map(|(id, _)| id).collect()
}

pub(super) fn run_succeeded(oracle: &mut Oracle, id: u64) {
    if !triggered(oracle, &Source::Job(oracle.runs[&id].spec.name.clone())).is_empty() {
        oracle.events.owed.insert(id);
    }
}

/// What a trigger can learn of an event.
enum Content {
    Sent(Data),
    /// A run's id, its parameters, and how many runs have led to it.
    Success(u64, Params, u32),
}

pub(super) fn taken(oracle: &mut Oracle, EventTaken { number, event }: EventTaken) {
    let event = event.expect("the record has its event");
    oracle.events.last_number += 1;
    let is_next = number == oracle.events.last_number && event.id == format!("e-{number}");
    check!(is_next, "event-once", "{event:?} has the number {number}");
    let (mut jobs, content) = match event.source() {
        EventSource::Kafka => take_record(oracle, &event),
        EventSource::Job => take_success(oracle, &event),
        _ => take_sent(oracle, &event),
    };
    let is_readable = !matches!(&content, Content::Sent(data) if !data.is_readable);
    check!(is_readable == event.error.is_empty(), "true-event", "{event:?}");
    if !is_readable {
        oracle.count("events that could not be read");
        jobs.clear();
    }
    let names = jobs.iter().flat_map(|id| oracle.jobs.get(*id)).map(|job| &job.spec().name);
    let has_all = names.eq(event.outcomes.iter().map(|outcome| &outcome.job));
    check!(has_all, "event-once", "{event:?} is for the jobs {jobs:?}");
    for (job, outcome) in jobs.into_iter().zip(&event.outcomes) {
        check_outcome(oracle, job, &event, &content, outcome);
    }
    let stray = &oracle.events.touched;
    check!(stray.is_empty(), "event-once", "{event:?} does not name the runs {stray:?}");
}

fn take_sent(oracle: &mut Oracle, event: &Event) -> (Vec<u32>, Content) {
    let events = &mut oracle.events;
    let data = number_in(&event.data).and_then(|number| events.sent.get(&number)).cloned();
    let data = data.unwrap_or_else(|| panic!("[event-once] nobody sent {event:?}"));
    check!(!events.refused.contains(&data.number), "refused-is-undone", "{event:?}");
    let earlier = events.taken.insert(data.number, event.clone());
    check!(earlier.is_none(), "event-once", "{event:?} repeats {earlier:?}");
    let id = (event.source(), event.name.clone(), event.source_id.clone());
    check!(!events.ids.contains_key(&id), "event-once", "{event:?} has a known id");
    let has = |effect| event.outcomes.iter().any(|outcome| outcome.effect() == effect);
    let may_come_again =
        has(EventEffect::Refused) && !has(EventEffect::Started) && !has(EventEffect::Joined);
    if !event.source_id.is_empty() && !may_come_again {
        events.ids.insert(id, event.time.micros() + events.key_window);
    }
    let jobs = if event.source() == EventSource::Webhook {
        oracle.count("events from webhooks");
        let has_webhook = |job: &JobSpec| matches!(job.trigger_source(), Some(Source::Webhook(_)));
        let job = oracle.jobs.named(&event.name).filter(|(_, job)| has_webhook(job.spec()));
        check!(job.is_some(), "true-event", "no webhook could have had {event:?}");
        Vec::from_iter(job.map(|(id, _)| id))
    } else {
        oracle.count("events emitted");
        triggered(oracle, &Source::Event(event.name.clone()))
    };
    (jobs, Content::Sent(data))
}

/// Each job has its own event for a record. One that cannot be read names no job, so it is left to
/// [`topic_read`] to account for them.
fn take_record(oracle: &mut Oracle, event: &Event) -> (Vec<u32>, Content) {
    oracle.count("events from a topic");
    let (partition, offset) = event.source_id.split_once('@').expect("it names a record");
    let [partition, offset]: [usize; 2] =
        [partition, offset].map(|it| it.parse().expect("it is a number"));
    let (_, data) = oracle.events.records[partition][offset].clone();
    let job = event.outcomes.first().and_then(|it| oracle.jobs.named(&it.job)).map(|(id, _)| id);
    check!(job.is_some() || !data.is_readable, "event-once", "{event:?} is for no job");
    oracle.events.records_taken.push((job, partition, offset));
    (Vec::from_iter(job), Content::Sent(data))
}

/// The records that have just become events are the job's next ones, up to its new offset.
pub(super) fn topic_read(oracle: &mut Oracle, read: &TopicRead) {
    let (events, own) = (&mut oracle.events, read.partition as usize);
    for (job, partition, offset) in std::mem::take(&mut events.records_taken) {
        let next = events.next_record(read.job, own);
        let is_next =
            job.is_none_or(|it| it == read.job) && (partition, Some(offset)) == (own, next);
        check!(is_next, "event-once", "{read:?} has had {partition}@{offset} in place of {next:?}");
        events.readers.entry(read.job).and_modify(|(_, taken)| taken[own] += 1);
    }
    let next = events.next_record(read.job, own).unwrap_or(events.records[own].len());
    check!(read.offset as usize == next, "event-once", "{read:?} should go on from {next}");
}

fn take_success(oracle: &mut Oracle, event: &Event) -> (Vec<u32>, Content) {
    oracle.count("events from jobs");
    let id = RunId::parse(&event.source_id).map_or(0, |id| id.0);
    check!(oracle.events.owed.remove(&id), "event-once", "no success is behind {event:?}");
    let run = &oracle.runs[&id];
    let params = run.spec.params.clone().into_iter().chain(run.params.clone()).collect();
    let content = Content::Success(id, params, run.extras.depth);
    (triggered(oracle, &Source::Job(run.spec.name.clone())), content)
}

/// The parameters of the run, or else why the event makes none.
fn evaluate(trigger: &JobTrigger, content: &Content) -> Result<Params, EventEffect> {
    let holds = match (trigger.condition.as_str(), content) {
        ("", _) => true,
        (IS_LARGE, Content::Sent(data)) => data.size.ok_or(EventEffect::Error)? > 3,
        (UPSTREAM_HAS_DEFAULT_ACCOUNT, Content::Success(_, params, _)) => {
            params.get("account").ok_or(EventEffect::Error)? == ACCOUNTS[0]
        }
        (other, _) => unreachable!("no job has the condition {other} for such an event"),
    };
    match content {
        _ if !holds => Err(EventEffect::Filtered),
        Content::Success(.., depth) if *depth >= MOST_DEPTH => Err(EventEffect::Error),
        Content::Success(_, params, _) => Ok(params.clone()),
        Content::Sent(_) if trigger.params.is_empty() => Ok(Params::new()),
        Content::Sent(data) => {
            Ok([("account".into(), data.account.ok_or(EventEffect::Error)?.into())].into())
        }
    }
}

fn check_outcome(
    oracle: &mut Oracle,
    job: u32,
    event: &Event,
    content: &Content,
    told: &EventOutcome,
) {
    let spec = oracle.jobs.get(job).expect("it is live").spec().clone();
    let trigger = spec.trigger.as_deref().expect("it was triggered");
    let params = match evaluate(trigger, content) {
        Ok(params) => params,
        Err(effect) => {
            let is_true = told.effect() == effect && told.run.is_empty() && !told.reason.is_empty();
            check!(is_true, "true-event", "{event:?} should be {effect:?} for {}", spec.name);
            let is_error = effect == EventEffect::Error;
            return oracle.count(if is_error { "events in error" } else { "events filtered" });
        }
    };
    let arrival = Arrival { job, spec: spec.clone(), time: event.time.micros(), params };
    let joinable = collecting::joinable(oracle, &arrival);
    if told.effect() == EventEffect::Refused {
        // A topic waits for room among the runs.
        let adds_a_run = joinable.is_none() && event.source() != EventSource::Kafka;
        let has_cause = oracle.quotas.may_refuse(adds_a_run);
        check!(has_cause, "true-event", "no quota stands in the way of {event:?}");
        return oracle.count("events refused by a quota");
    }
    let id = RunId::parse(&told.run).map_or(0, |id| id.0);
    let effect = if joinable.is_some() { EventEffect::Joined } else { EventEffect::Started };
    let is_true = told.effect() == effect && joinable.is_none_or(|run| run == id);
    check!(is_true, "true-event", "{event:?} should have {effect:?} {joinable:?} of {}", spec.name);
    let given = oracle.events.touched.remove(&id).filter(|_| oracle.runs[&id].job == job);
    let given = given.unwrap_or_else(|| panic!("[event-once] {event:?} did nothing to r-{id}"));
    let is_its_data = match content {
        Content::Sent(data) if data.bytes.is_empty() && trigger.batch.is_some() => given == "null",
        Content::Sent(data) => given == data.text(),
        Content::Success(run, ..) => given.contains(&format!(r#""run":"{}""#, RunId(*run))),
    };
    check!(is_its_data, "event-once", "r-{id} is given {given} for {event:?}");
    match joinable {
        Some(_) => collecting::join(oracle, id, arrival, given),
        None => collecting::start(oracle, id, arrival),
    }
}
