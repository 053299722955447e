//! A queue's dispatch topic, and the consumer group that reads it.

use std::collections::BTreeSet;

use duely_ledger::Input;
use duely_proto::time::SECOND;
use duely_proto::wire::{Dispatch, Ticket};

use crate::jobs::QUEUES;
use crate::worker::{Kind, Worker};
use crate::world::{KAFKA, Member, World};
use crate::{consuming, master};

const KAFKA_PARTITIONS: usize = 3;

#[derive(Default)]
pub struct Group {
    /// The log of each Kafka partition. A corrupt message has no ticket.
    logs: [Vec<Option<Ticket>>; KAFKA_PARTITIONS],
    committed: [u64; KAFKA_PARTITIONS],
    members: BTreeSet<Member>,
    generation: u64,
}

impl Group {
    pub fn lag(&self) -> u64 {
        self.logs.iter().zip(self.committed).map(|(log, next)| log.len() as u64 - next).sum()
    }
}

/// A worker's side of its group.
#[derive(Default)]
pub struct Consumer {
    generation: u64,
    /// The next offset to read of each log that it believes it owns.
    positions: [Option<u64>; KAFKA_PARTITIONS],
    fetching: bool,
}

pub fn publish(
    world: &mut World,
    leader: Member,
    namespace: String,
    queue: String,
    events: Vec<Dispatch>,
) {
    let number = QUEUES.iter().position(|known| *known == queue).expect("a job's queue");
    let is_unreliable = world.now < world.faults.unreliable_offers_until;
    if world.blocked(leader.pid, KAFKA) > 0 || (is_unreliable && world.rng.percent(20)) {
        if !is_unreliable || world.rng.percent(50) {
            let delay = world.rng.millis(1, 2_000);
            let failure = duely_core::Input::DispatchFailed { namespace, queue };
            master::give_later(world, leader, delay, failure);
        }
        return;
    }
    for event in events {
        for _ in 0..if is_unreliable { world.rng.between(1, 3) } else { 1 } {
            let delay = if is_unreliable { world.rng.millis(0, 900) } else { world.latency() };
            world.after(delay, move |world| append(world, leader.partition, number, event.ticket));
        }
    }
}

pub fn append(world: &mut World, partition: usize, queue: usize, ticket: Option<Ticket>) {
    let group = &mut world.partitions[partition].groups[queue];
    group.logs[world.rng.below(KAFKA_PARTITIONS)].push(ticket);
    group.members.clone().into_iter().for_each(|member| fetch(world, member));
}

pub fn fetch(world: &mut World, member: Member) {
    let Some(Worker { queue, kind: Kind::Consuming(worker), .. }) = world.workers.get_mut(&member)
    else {
        return;
    };
    let logs = &world.partitions[member.partition].groups[*queue].logs;
    let mut positions = worker.consumer.positions.iter().zip(logs);
    let has_news = positions.any(|(next, log)| next.is_some_and(|at| at < log.len() as u64));
    if has_news && worker.ledger.room() > 0 && !worker.consumer.fetching {
        worker.consumer.fetching = true;
        let delay = world.transit(KAFKA, member.pid);
        world.on(member.pid, delay, move |world| read(world, member));
    }
}

fn read(world: &mut World, member: Member) {
    let now = world.clocks(member.pid).mono;
    let Some(Worker { queue, kind: Kind::Consuming(worker), .. }) = world.workers.get_mut(&member)
    else {
        return;
    };
    let logs = &world.partitions[member.partition].groups[*queue].logs;
    worker.consumer.fetching = false;
    for (number, log) in logs.iter().enumerate() {
        while worker.ledger.room() > 0
            && let Some(next) = &mut worker.consumer.positions[number]
            && let Some(&ticket) = log.get(*next as usize)
        {
            let (partition, offset) = (number as u32, *next);
            worker.ledger.step(now, Input::Dispatch { partition, offset, ticket, transit_us: 900 });
            *next += 1;
        }
    }
    world.run_soon(member, consuming::run);
}

/// The broker refuses a commit from an earlier generation.
pub fn commit(world: &mut World, member: Member, kafka_partition: u32, next: u64) {
    let (queue, generation) =
        (world.worker(member).queue, world.consuming(member).consumer.generation);
    let delay = world.transit(member.pid, KAFKA);
    world.after(delay, move |world| {
        let group = &mut world.partitions[member.partition].groups[queue];
        if group.generation == generation {
            let committed = &mut group.committed[kafka_partition as usize];
            *committed = next.max(*committed);
        }
    });
}

/// A second later, the leader commits past void tickets. Kafka lets it only while the group is empty.
pub fn skip_void(world: &mut World, leader: Member, queue: &str, oldest_valid: Ticket) {
    let number = QUEUES.iter().position(|known| *known == queue).expect("a job's queue");
    world.on(leader.pid, SECOND, move |world| {
        if world.blocked(leader.pid, KAFKA) > 0 {
            return skip_void(world, leader, QUEUES[number], oldest_valid);
        }
        let Group { logs, committed, members, .. } =
            &mut world.partitions[leader.partition].groups[number];
        let is_void = |ticket: &&Option<Ticket>| ticket.is_none_or(|it| it.is_below(&oldest_valid));
        for (log, next) in logs.iter().zip(committed).filter(|_| members.is_empty()) {
            *next += log[*next as usize..].iter().take_while(is_void).count() as u64;
        }
    });
}

pub fn join_group(world: &mut World, queue: usize, member: Member) {
    world.partitions[member.partition].groups[queue].members.insert(member);
    rebalance(world, member.partition, queue);
}

pub fn leave_group(world: &mut World, queue: usize, member: Member) {
    if world.partitions[member.partition].groups[queue].members.remove(&member) {
        rebalance(world, member.partition, queue);
    }
}

/// Until a member hears of it, it goes on reading logs that are now another's.
pub fn rebalance(world: &mut World, partition: usize, queue: usize) {
    let group = &mut world.partitions[partition].groups[queue];
    group.generation += 1;
    let (generation, members) = (group.generation, group.members.clone());
    let owners = [(); KAFKA_PARTITIONS].map(|()| world.rng.any(&members).copied());
    for member in members {
        let delay = world.transit(KAFKA, member.pid) + world.rng.millis(0, 300);
        world.on(member.pid, delay, move |world| {
            let committed = world.partitions[partition].groups[queue].committed;
            let consumer = &mut world.consuming(member).consumer;
            if consumer.generation < generation {
                consumer.generation = generation;
                consumer.positions =
                    std::array::from_fn(|at| (owners[at] == Some(member)).then_some(committed[at]));
                consuming::give(
                    world,
                    member,
                    Input::Revoked((0..KAFKA_PARTITIONS as u32).collect()),
                );
            }
        });
    }
}
