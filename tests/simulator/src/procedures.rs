//! Requests that take several steps. The core decides each step, as it does for a master's API.

use duely_core::{Amendment, Baseline, Command, NamespaceChange, NextStep, Reply};
use duely_proto::RunId;

use crate::clients::{self, Expecting, request_expecting};
use crate::isolation;
use crate::oracle::{Asked, replies};
use crate::world::World;

pub fn amend(world: &mut World, partition: usize, amendment: Amendment) {
    let step = amendment.begin();
    take(world, partition, amendment, step);
}

pub fn take(world: &mut World, partition: usize, amendment: Amendment, step: NextStep) {
    match step {
        NextStep::Try(command) => {
            request_expecting(world, partition, command, Expecting::Tried(amendment));
        }
        NextStep::ReadHistory(run) => read_history(world, partition, amendment, run),
        NextStep::Send(command) => {
            let (finished, asked) = match &command {
                Command::Retry { runs, .. } => (runs, Asked::Retry),
                Command::Mark { finished, .. } => (finished, Asked::Mark),
                Command::RetryFrom { runs, step, .. } => (runs, Asked::RetryFrom(step.clone())),
                _ => return clients::request(world, partition, command),
            };
            let reopenings = &mut world.oracle(partition).reopenings;
            finished.runs.iter().for_each(|ended| reopenings.ask(ended.id, asked.clone()));
            request_expecting(world, partition, command, Expecting::Reopened);
        }
        NextStep::Answer(Ok(Reply::Cancelled(response))) => {
            replies::check_cancelled(world.oracle(partition), &response);
        }
        NextStep::Answer(_) => {}
    }
}

/// One amendment at a time reads history, and the others give up.
fn read_history(world: &mut World, partition: usize, amendment: Amendment, run: RunId) {
    if !world.clients.are_reopening(partition)
        && let Some(leader) = world.any_leader(partition)
        && let Some(baseline) = world.node(leader).leader().map(|it| it.baseline())
    {
        let expecting = Expecting::Synced(Box::new(HistoryRead { amendment, run, baseline }));
        clients::send(world, leader, Command::Sync, expecting);
    }
}

/// An amendment that waits for history to catch up with its baseline.
pub struct HistoryRead {
    amendment: Amendment,
    run: RunId,
    baseline: Baseline,
}

impl HistoryRead {
    /// History has all that the sync covered, because the oracle has.
    pub fn finish(self, world: &mut World, partition: usize) {
        let HistoryRead { amendment, run, baseline } = self;
        world.count("amendments that read history");
        let ended = world.oracle(partition).in_history(run.0).cloned();
        let step = amendment.after_history(run, &baseline, ended);
        take(world, partition, amendment, step);
    }
}

pub fn change_namespace(world: &mut World, change: NamespaceChange) {
    let first = change.first_partition(world.oracle(0).committed().directory());
    deliver(world, first, change.clone(), Expecting::FirstStep(change));
}

/// This partition has taken the first step of the change.
pub fn go_on_with(world: &mut World, partition: usize, change: NamespaceChange, reply: &Reply) {
    if let Reply::Namespace(placed) = reply {
        isolation::check_placement(placed);
    }
    if let Some(second) = change.second_partition(partition as u32, reply) {
        world.count("namespace changes in two partitions");
        deliver(world, second, change, Expecting::Nothing);
    }
}

fn deliver(world: &mut World, partition: u32, change: NamespaceChange, expecting: Expecting) {
    if let Ok(command) = change.command(partition, world.oracle(0).committed().directory()) {
        request_expecting(world, partition as usize, command, expecting);
    }
}
