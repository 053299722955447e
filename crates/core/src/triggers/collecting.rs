//! `debounce` and `batch`. The first event of a key creates a run that is not due yet, and later
//! ones go into that run. So an idle key has no state at all.

use std::collections::BTreeMap;

use duely_proto::bodies::full_size;
use duely_proto::store::event::Kind;
use duely_proto::store::{Collection, RunCollected, run_collected};
use duely_proto::v1::{Debounce, EventBatch, JobTrigger};
use duely_proto::{RunId, limits};

use super::data::Data;
use crate::bodies;
use crate::checks::fill_key;
use crate::context::Context;
use crate::refusal::Refusal;
use crate::runs::{Runs, deadlines};
use crate::state::Definition;
use crate::tenants::quotas::check_room;
use crate::time::{Span, Time};

/// The most bytes of one element of a batch that the state holds itself.
pub(super) const ELEMENT: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum Policy<'a> {
    Debounce(&'a Debounce),
    Batch(&'a EventBatch),
}

impl<'a> Policy<'a> {
    pub fn of(trigger: &'a JobTrigger) -> Option<Policy<'a>> {
        trigger
            .debounce
            .as_ref()
            .map(Policy::Debounce)
            .or(trigger.batch.as_ref().map(Policy::Batch))
    }

    pub fn key(self, params: &BTreeMap<String, String>) -> Result<String, String> {
        match self {
            Policy::Debounce(Debounce { key, .. }) | Policy::Batch(EventBatch { key, .. })
                if key.is_empty() =>
            {
                Ok(String::new())
            }
            Policy::Debounce(it) => fill_key("trigger.debounce.key", &it.key, params, None),
            Policy::Batch(it) => fill_key("trigger.batch.key", &it.key, params, None),
        }
    }

    /// The collection once it has taken one more event, and when its run is then due.
    pub fn add(self, now: Time, mut collection: Collection) -> (Collection, Time) {
        collection.events = collection.events.saturating_add(1);
        let first = Time(collection.first_us);
        let due = match self {
            Policy::Debounce(it) => (now + Span::of(it.quiet)).min(first + Span(it.max_us())),
            Policy::Batch(it) if collection.events >= it.size => now,
            Policy::Batch(it) => first + Span::of(it.wait),
        };
        (Collection { open: due > now, ..collection }, due.max(now))
    }
}

/// An element of a batch must be a value.
pub(super) fn element(text: &str) -> &str {
    if text.is_empty() { "null" } else { text }
}

/// Puts the event into the run that collects for its key. `None` if no run has room for it.
pub(super) fn join(
    cx: &mut Context,
    runs: &mut Runs,
    (definition, policy): (&Definition, Policy),
    (key, params): (&str, &BTreeMap<String, String>),
    data: &mut Data,
) -> Result<Option<RunId>, Refusal> {
    let Some(&id) = cx.state().collecting.get(&(definition.job, key.into())) else {
        return Ok(None);
    };
    let (now, run) = (cx.wall(), cx.state().runs[&id].clone());
    let extras = run.extras();
    let collection = extras.collection.unwrap_or_default();
    let is_full = matches!(policy, Policy::Batch(_))
        && (extras.input.len() + ELEMENT > limits::INPUT
            || full_size(&extras.input) + data.size() + "null,".len() > limits::BODY);
    let was_due = runs.has_fallen_due(cx, id, &run) || extras.late || !extras.met.is_empty();
    // A run keeps its version, so it must not collect by another's rules.
    if was_due || is_full || run.definition.version != definition.version {
        let due = if is_full { run.due.min(now) } else { run.due };
        record(cx, runs, id, (Collection { open: false, ..collection }, due), <_>::default());
        return Ok(None);
    }
    let inline = if matches!(policy, Policy::Batch(_)) { ELEMENT } else { limits::INPUT };
    let prepared = data.prepare(cx, inline);
    let (more, given, params) = match policy {
        Policy::Batch(_) => {
            let element = element(&prepared.text).to_owned();
            (element.len(), run_collected::Data::Element(element), BTreeMap::new())
        }
        Policy::Debounce(_) => {
            let more = prepared.text.len().saturating_sub(extras.input.len());
            (more, run_collected::Data::Last(prepared.text.clone()), params.clone())
        }
    };
    check_room(cx, &definition.namespace, 0, more as u64)?;
    bodies::hold(cx, id, &prepared.text);
    data.keep(cx, id, prepared);
    let event = RunCollected { data: Some(given), params, ..RunCollected::default() };
    record(cx, runs, id, policy.add(now, collection), event);
    Ok(Some(id))
}

/// `event` gives the data, if there is any.
fn record(
    cx: &mut Context,
    runs: &mut Runs,
    id: RunId,
    (collection, due): (Collection, Time),
    event: RunCollected,
) {
    let (definition, was_due) = (cx.state().runs[&id].definition.clone(), cx.state().runs[&id].due);
    let collection = Some(collection);
    cx.record(Kind::RunCollected(RunCollected { run: id.0, due_us: due.0, collection, ..event }));
    if due != was_due {
        // The run of a rerun has none.
        if cx.state().deadlines.get(id).is_some() {
            deadlines::set(cx, &definition, (id, due), None);
        }
        runs.due_changed(cx, id);
    }
}
