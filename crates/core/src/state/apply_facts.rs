//! Applying the events of triggers, needs, deadlines and keys.

use duely_proto::RunId;
use duely_proto::store::run_collected::Data;
use duely_proto::store::{DeadlineEnded, KeyLimitSet, NeedMet, RunCollected, RunExtras, TopicRead};
use duely_proto::v1::Trigger;

use super::counting::edit_run;
use super::ids::{JobId, Name};
use super::root::State;
use super::run::Run;
use crate::time::Time;

pub(super) fn collect(state: &mut State, event: &RunCollected) {
    let id = RunId(event.run);
    let Some(run) = state.runs.get(&id).filter(|run| run.progress.is_none()) else { return };
    let before = collecting_key(run);
    edit_run(state, id, |run| run.due = Time(event.due_us));
    before.and_then(|key| state.collecting.remove(&key));
    edit_extras(state, id, |extras| {
        extras.collection = event.collection.clone();
        match &event.data {
            Some(Data::Last(input)) => {
                (extras.input, extras.params) = (input.clone(), event.params.clone())
            }
            Some(Data::Element(element)) => {
                extras.input.pop();
                extras.input.extend([",", element, "]"]);
            }
            None => {}
        }
    });
    let after = collecting_key(&state.runs[&id]);
    after.and_then(|key| state.collecting.insert(key, id));
}

/// The job and the key that the run takes more events for, if it does.
pub(super) fn collecting_key(run: &Run) -> Option<(JobId, Name)> {
    let may = run.trigger == Trigger::Event && run.progress.is_none();
    let collection = may.then(|| run.extras().collection)?.filter(|collection| collection.open)?;
    Some((run.definition.job, collection.key.into()))
}

pub(super) fn meet_need(state: &mut State, event: &NeedMet) {
    edit_extras(state, RunId(event.run), |extras| extras.met.extend(event.met));
}

pub(super) fn end_deadline(state: &mut State, event: &DeadlineEnded) {
    state.deadlines.remove(RunId(event.run));
    if event.late {
        edit_extras(state, RunId(event.run), |extras| extras.late = true);
    }
}

pub(super) fn read_topic(state: &mut State, event: &TopicRead) {
    state.edit_job(JobId(event.job), |job| {
        let Some(topic) = &mut job.topic else { return };
        topic.offsets.insert(event.partition, event.offset);
        if event.newest_ms > 0 {
            let newest = topic.newest_ms.entry(event.partition).or_default();
            *newest = event.newest_ms.max(*newest);
        }
    });
}

pub(super) fn set_key_limit(state: &mut State, event: &KeyLimitSet) {
    let Some(limit) = &event.limit else { return };
    state.edit_job(JobId(event.job), |job| job.set_key_limit(limit));
}

fn edit_extras(state: &mut State, id: RunId, edit: impl FnOnce(&mut RunExtras)) {
    let Some(run) = state.runs.get_mut(&id) else { return };
    let before = run.bytes();
    run.edit_extras(edit);
    let (after, namespace) = (run.bytes(), run.definition.namespace.clone());
    state.pending_bytes = state.pending_bytes + after - before;
    state.edit_tenant(&namespace, |tenant| {
        tenant.pending_bytes = (tenant.pending_bytes + after).saturating_sub(before);
    });
}
