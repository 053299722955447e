//! What only two partitions can show: that they keep apart, and that neither needs the other.

use std::collections::BTreeMap;

use duely_core::{Command, Input};
use duely_proto::DEFAULT;
use duely_proto::time::{MILLI, SECOND};
use duely_proto::v1::{Action, JobSpec, Namespace, Run, Submission, action};
use duely_proto::wire::{Dispatch, Grant};

use crate::oracle::Blockers;
use crate::world::{EVERYONE, JOURNAL_BROKERS, NAMESPACES, World};
use crate::{clients, master, upkeep, workload};

/// How long a partition is kept without a leader. The old one may take 2 s of that to step down.
const OUTAGE: i64 = 5 * SECOND;
const PROBE_JOB: &str = "probe";

#[derive(Default)]
pub struct Isolation {
    /// The partition of each task key that a handler has seen. Users deduplicate by these.
    task_keys: BTreeMap<String, usize>,
}

/// Now and then gives the other partition, for a message that is meant for this one.
pub fn misroute(world: &mut World, partition: usize, what: &'static str) -> Option<usize> {
    let is_misrouted = world.partitions.len() > 1 && world.is_faulty() && world.rng.percent(6);
    is_misrouted.then(|| {
        world.count(what);
        1 - partition
    })
}

pub fn check_placement(placed: &Namespace) {
    let own = NAMESPACES.iter().position(|name| *name == placed.name);
    let stays = own.is_none_or(|partition| partition == placed.partition as usize);
    check!(stays, "namespace-stays", "partition 0 answers with {placed:?}");
}

pub fn check_dispatch(partition: usize, namespace: &str, events: &[Dispatch]) {
    let is_own = namespace == NAMESPACES[partition]
        && events.iter().all(|event| event.partition as usize == partition);
    check!(is_own, "no-crossover", "partition {partition} offers {events:?} in {namespace}");
}

pub fn handler_started(world: &mut World, partition: usize, grant: &Grant) {
    if world.partitions.len() == 1 {
        return;
    }
    let first = *world.isolation.task_keys.entry(grant.task_key.clone()).or_insert(partition);
    check!(first == partition, "unique-ids", "both partitions have the task {}", grant.task_key);
    if !world.has_leader(1 - partition) {
        world.count("starts while the other partition had no leader");
    }
}

/// Runs and their records have numbers that the other partition never uses.
pub fn check_run_ids(world: &World) {
    let [first, second] = &world.partitions[..] else { return };
    let shared = first.oracle.run_ids().find(|id| second.oracle.run_ids().any(|it| it == *id));
    check!(shared.is_none(), "unique-ids", "both partitions have the run {shared:?}");
}

/// Takes a partition's journal and leader away, while nothing else is wrong. Meanwhile the other
/// must take a job and run it. Gives the time at which the outage ends.
pub fn begin_outage(world: &mut World, down: usize) -> i64 {
    let (until, up) = (world.now + OUTAGE, 1 - down);
    trace!(world, "partition {down} loses its journal");
    world.cut_both_ways(EVERYONE, JOURNAL_BROKERS[down], until);
    if let Some(leader) = world.any_leader(down) {
        master::give_later(world, leader, 0, Input::Yield);
    }
    probe(world, up, until);
    until
}

/// Submits runs once the other partition has no leader, until one has run.
fn probe(world: &mut World, up: usize, until: i64) {
    let has_run = |run: &Run| run.job == PROBE_JOB && run.attempt_count > 0;
    if world.oracle(up).finished().any(|ended| ended.run.as_ref().is_some_and(has_run)) {
        return world.count("runs completed during the other partition's outage");
    }
    let down = 1 - up;
    check!(world.now < until, "independent", "partition {up} ran nothing while {down} was down");
    if !world.has_leader(down) {
        // A pause or maintenance that held no work back may never have been lifted.
        clients::request(world, up, Command::ResumeQueue(workload::pause(up, DEFAULT)));
        if Blockers::of(world.oracle(up)).is_in_maintenance {
            clients::request(world, up, upkeep::maintenance(up, false));
        }
        let kind = Some(action::Kind::Handler("work".into()));
        let run = Some(Action { kind, ..Action::default() });
        let job = JobSpec { name: PROBE_JOB.into(), run, ..JobSpec::default() };
        workload::apply(world, up, vec![job], false);
        let input = world.clients.next_number().to_string();
        workload::submit(
            world,
            up,
            vec![Submission { job: PROBE_JOB.into(), input, ..<_>::default() }],
        );
    }
    world.after(200 * MILLI, move |world| probe(world, up, until));
}
