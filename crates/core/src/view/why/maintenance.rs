//! What is said of a namespace in maintenance.

use duely_proto::v1::Explanation;

use crate::state::State;
use crate::time::Time;
use crate::words::{because, moment, with_note};

/// `None` unless the namespace is in maintenance.
pub(crate) fn explain_maintenance(state: &State, namespace: &str) -> Option<Explanation> {
    let maintenance = state.maintenance(namespace)?;
    let (note, actor) = (with_note(&maintenance.note), &maintenance.actor);
    let since = moment(Time::of(maintenance.since));
    let sentence = format!(
        "Namespace {namespace} is in maintenance{note}, so nothing starts: {actor} turned it on at \
         {since}."
    );
    Some(because("maintenance", sentence, "Run `duely maintenance off`."))
}
