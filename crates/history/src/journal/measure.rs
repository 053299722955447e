//! Counts a batch into the figures that are kept in memory, for latency and for metrics.

use duely_proto::store::TaskSettled;

use super::changes::Change;
use super::{text, view};
use crate::latency::Latency;
use crate::now;

pub(super) fn batch(latency: &mut Latency, time: i64, changes: &[Change]) {
    let now = now();
    for change in changes {
        match change {
            Change::Settled(TaskSettled { attempt: Some(attempt), .. }, _) => {
                latency.attempt_ended(attempt, time, now);
            }
            Change::Ended(view::RunEnded { run, .. }, _) => {
                latency.run_ended(text(&run.namespace), text(&run.queue), run.state, time);
            }
            Change::Step(step) => latency.step_put(step.kind, step.state, time),
            Change::Event(taken, _) => {
                taken.event.iter().for_each(|event| latency.event_taken(event, time));
            }
            Change::Audit(entry) if entry.action == "run.late" => {
                latency.run_late(&entry.namespace, time);
            }
            Change::Renamed(renamed) => {
                let jobs = renamed.jobs.iter();
                jobs.for_each(|job| latency.rename_job(&renamed.namespace, &job.from, &job.to));
            }
            Change::NamespaceDeleted(name) => latency.forget(text(name)),
            _ => {}
        }
    }
}
