//! Maintenance, and marks in bulk.

use duely_core::{Command, Finished};
use duely_proto::RunId;
use duely_proto::v1::{RunState, SetMaintenanceRequest};

use crate::clients::{request, request_later};
use crate::world::{NAMESPACES, World};

pub fn maintenance(partition: usize, on: bool) -> Command {
    let namespace = NAMESPACES[partition].into();
    Command::SetMaintenance(SetMaintenanceRequest { namespace, on, ..<_>::default() })
}

/// While the journal has the first release's format, the leader may well refuse it.
pub fn maintain_for_a_while(world: &mut World, partition: usize) {
    request(world, partition, maintenance(partition, true));
    let delay = world.rng.millis(0, 1_500);
    request_later(world, partition, delay, maintenance(partition, false));
}

pub fn mark_many(world: &mut World, partition: usize, unfinished: Vec<RunId>) {
    let state = world.rng.of(&[RunState::Succeeded, RunState::Failed]);
    let oracle = world.oracle(partition);
    unfinished.iter().for_each(|run| oracle.may_be_marked(run.0));
    let finished = Finished { epoch: oracle.epoch(), runs: Vec::new() };
    let (namespace, filter) = (NAMESPACES[partition].into(), String::new());
    request(world, partition, Command::MarkMany { namespace, state, unfinished, finished, filter });
}
