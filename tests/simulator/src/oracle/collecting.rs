//! A debounce or a batch takes each event of its key until it is due, and is due when it says.

use std::rc::Rc;

use duely_proto::store::{RunCollected, run_collected};
use duely_proto::time::Micros;
use duely_proto::v1::{JobSpec, JobTrigger};

use super::{Oracle, Params, lateness};
use crate::events::ACCOUNTS;
use crate::events::jobs::BY_ACCOUNT;

/// An event that a job's trigger has let through.
pub struct Arrival {
    pub job: u32,
    pub spec: Rc<JobSpec>,
    pub time: i64,
    pub params: Params,
}

/// What a run has collected.
#[derive(Debug)]
pub struct Collection {
    key: String,
    first: i64,
    pub events: u32,
    due: i64,
    pub is_open: bool,
}

impl Arrival {
    fn trigger(&self) -> &JobTrigger {
        self.spec.trigger.as_deref().expect("it was triggered")
    }

    /// `None` unless the trigger collects.
    fn key(&self) -> Option<String> {
        let JobTrigger { debounce, batch, .. } = self.trigger();
        let template = debounce.as_ref().map(|it| &it.key).or(batch.as_ref().map(|it| &it.key))?;
        Some(template.replace(BY_ACCOUNT, self.params.get("account").map_or(ACCOUNTS[0], |it| it)))
    }

    /// Gives what has decided the due time.
    fn add_to(&self, collection: &mut Collection) -> &'static str {
        collection.events += 1;
        let (due, cause) = match (&self.trigger().debounce, &self.trigger().batch) {
            (Some(debounce), _) => {
                let quiet = debounce.quiet.micros();
                let latest = collection.first + debounce.max.map_or(10 * quiet, |max| max.micros());
                (self.time + quiet, "debounces put off")
                    .min((latest, "debounces held to their max"))
            }
            (_, Some(batch)) if collection.events < batch.size => {
                (collection.first + batch.wait.micros(), "batches that wait for more")
            }
            _ => (self.time, "batches filled"),
        };
        (collection.due, collection.is_open) = (due.max(self.time), due > self.time);
        cause
    }
}

/// The run that must take this event, if there is one. An earlier one that cannot takes no more.
pub(super) fn joinable(oracle: &mut Oracle, arrival: &Arrival) -> Option<u64> {
    let key = arrival.key()?;
    for id in &oracle.unfinished {
        let run = oracle.runs.get_mut(id).expect("it was created");
        let is_candidate = run.job == arrival.job && !run.active;
        if let Some(it) = run.collection.as_mut().filter(|it| is_candidate && it.key == key) {
            it.is_open &= arrival.time < it.due && Rc::ptr_eq(&run.spec, &arrival.spec);
            if it.is_open {
                return Some(*id);
            }
        }
    }
    None
}

/// The journal has changed a run for the event that follows.
pub(super) fn collected(oracle: &mut Oracle, event: RunCollected) {
    let latest_wall = oracle.latest_wall;
    let (id, run) = (event.run, oracle.unfinished_run(event.run));
    check!(!run.active, "collects", "r-{id} takes an event after it was activated");
    run.extras.collection = event.collection;
    let text = match event.data {
        Some(run_collected::Data::Last(text)) => {
            (run.extras.input, run.extras.params) = (text.clone(), event.params);
            Some(text)
        }
        Some(run_collected::Data::Element(text)) => {
            run.extras.input += &format!(",{text}");
            Some(text)
        }
        None => None,
    };
    check!(text.is_some() || run.due == event.due_us, "collects", "r-{id} is moved by no event");
    // A clock that is now behind may have shown its time already.
    if let Some(it) = run.collection.as_mut().filter(|it| text.is_none() && it.due <= latest_wall) {
        it.is_open = false;
    }
    run.due = event.due_us;
    oracle.quotas.run_resized(id, &oracle.runs[&id].extras);
    if let Some(text) = text {
        let earlier = oracle.events.touched.insert(id, oracle.bodies.expand(id, &text));
        check!(earlier.is_none(), "event-once", "r-{id} takes one event twice");
    }
    lateness::due_changed(oracle, id);
}

/// The journal has created a run for the event that follows.
pub(super) fn created(oracle: &mut Oracle, id: u64) {
    let run = &oracle.runs[&id];
    let is_batch = run.spec.trigger.as_ref().is_some_and(|trigger| trigger.batch.is_some());
    let element = run.input.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    check!(!is_batch || element.is_some(), "collects", "r-{id} begins with {}", run.input);
    let text = element.filter(|_| is_batch).unwrap_or(&run.input);
    oracle.events.touched.insert(id, text.into());
}

pub(super) fn start(oracle: &mut Oracle, id: u64, arrival: Arrival) {
    oracle.count("runs started by events");
    let run = oracle.runs.get_mut(&id).expect("it was created");
    check!(run.params == arrival.params, "true-event", "r-{id} has {:?}", run.params);
    let (first, is_open) = (arrival.time, true);
    run.collection = arrival.key().map(|key| Collection { key, first, events: 0, due: 0, is_open });
    if let Some(collection) = &mut run.collection {
        arrival.add_to(collection);
    }
    let due = run.collection.as_ref().map_or(arrival.time, |collection| collection.due);
    // In a rerun, it has the due time of the run that triggers it.
    let is_inherited = run.extras.rerun && run.collection.is_none();
    check!(run.due == due || is_inherited, "collects", "r-{id} is due at {}, not {due}", run.due);
}

/// The run's input is from here on what the oracle has put together, which its handler must get.
pub(super) fn join(oracle: &mut Oracle, id: u64, arrival: Arrival, text: String) {
    let run = oracle.unfinished_run(id);
    let collection = run.collection.as_mut().expect("it collects");
    let cause = arrival.add_to(collection);
    check!(run.due == collection.due, "collects", "r-{id} is due at {}: {collection:?}", run.due);
    if arrival.trigger().batch.is_some() {
        run.input.pop();
        run.input += &format!(",{text}]");
    } else {
        (run.input, run.params) = (text, arrival.params);
    }
    oracle.count(cause);
}
