//! Pods, which go on without their workers.

mod adopting;
mod gates;
mod stopping;
mod workers;

use duely_proto::RunId;
use duely_proto::time::SECOND;
use duely_proto::wire::{Ending, Grant, Outcome};

use crate::rig::{Rig, UNTIL_LOST};

/// The pod job `p` with these fields, beside `q`, a pod under the lock and the limit `db`.
fn rig_with(fields: &str) -> Rig {
    let mut rig = Rig::new();
    rig.list_masters(&[]);
    rig.apply(&format!(
        "[{{name: p, run: {{pod: {{image: i}}}}, {fields}}},
          {{name: q, run: {{pod: {{image: i}}}}, lock: db, limit: db}}]"
    ));
    rig
}

fn join(rig: &mut Rig, id: u64, slots: u32) {
    rig.join_as(id, slots, |worker| worker.handlers.push("pod".into()));
}

/// A run of `p` whose first attempt is on worker 1.
fn started(fields: &str) -> (Rig, RunId, Grant) {
    let mut rig = rig_with(fields);
    join(&mut rig, 1, 4);
    let run = rig.submit("p", &[]);
    let grant = rig.claim(1).unwrap();
    (rig, run, grant)
}

/// The same once that worker is lost, and another master leads. No worker is left.
fn left(fields: &str) -> (Rig, RunId, Grant) {
    let (mut rig, run, grant) = started(fields);
    lose(&mut rig, 1);
    (rig, run, grant)
}

fn lose(rig: &mut Rig, worker: u64) {
    rig.kill(worker);
    rig.wait(UNTIL_LOST);
    rig.fail_over(SECOND);
}

/// The attempt ends, and its worker has seen its Job finish or go.
fn end_pod(rig: &mut Rig, grant: &Grant, ending: Ending) {
    rig.end_with(grant, ending, Outcome { pod_ended: true, ..<_>::default() });
}

/// What the worker is to do, and to the Job of which attempt.
fn order(grant: &Grant) -> (&'static str, u32) {
    let verb = match (grant.adopts, grant.cancelled) {
        (false, false) => "create",
        (true, false) => "adopt",
        (true, true) => "delete",
        (false, true) => panic!("{grant:?} has no Job to delete"),
    };
    (verb, grant.pod_attempt)
}
