//! A queue's dispatch topic, and the consumer group that reads it.

use std::collections::BTreeSet;

use duely_ledger::Input;
use duely_proto::wire::{Dispatch, Ticket};

use crate::jobs::QUEUES;
use crate::world::{KAFKA, Pid, World};

pub const PARTITIONS: usize = 3;

#[derive(Default)]
pub struct Group {
    /// A corrupt message has no ticket.
    logs: [Vec<Option<Ticket>>; PARTITIONS],
    committed: [u64; PARTITIONS],
    members: BTreeSet<Pid>,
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
    /// The next offset to read of each partition that it believes it owns.
    positions: [Option<u64>; PARTITIONS],
    fetching: bool,
}

impl World {
    pub fn dispatch(&mut self, pid: Pid, namespace: String, queue: String, events: Vec<Dispatch>) {
        let number = QUEUES.iter().position(|known| *known == queue).expect("a job's queue");
        let is_unruly = self.now < self.weather.unruly_offers_until;
        if self.blocked(pid, KAFKA) > 0 || (is_unruly && self.dice.percent(20)) {
            if !is_unruly || self.dice.percent(50) {
                let (delay, input) = (
                    self.dice.millis(1, 2_000),
                    duely_core::Input::DispatchFailed { namespace, queue },
                );
                self.on(pid, delay, move |world| world.tell(pid, input));
            }
            return;
        }
        for event in events {
            for _ in 0..if is_unruly { self.dice.between(1, 3) } else { 1 } {
                let delay = if is_unruly { self.dice.millis(0, 900) } else { self.latency() };
                self.after(delay, move |world| world.append_dispatch(number, event.ticket));
            }
        }
    }

    pub fn append_dispatch(&mut self, queue: usize, ticket: Option<Ticket>) {
        let partition = self.dice.below(PARTITIONS);
        self.groups[queue].logs[partition].push(ticket);
        for pid in self.groups[queue].members.clone() {
            self.fetch_dispatch(pid);
        }
    }

    pub fn fetch_dispatch(&mut self, pid: Pid) {
        let Some(worker) = self.workers.get_mut(&pid) else { return };
        let mut partitions = worker.consumer.positions.iter().zip(&self.groups[worker.queue].logs);
        let has_news = partitions.any(|(next, log)| next.is_some_and(|at| at < log.len() as u64));
        if has_news && worker.ledger.room() > 0 && !worker.consumer.fetching {
            worker.consumer.fetching = true;
            let delay = self.transit(KAFKA, pid);
            self.on(pid, delay, move |world| world.read_dispatch(pid));
        }
    }

    fn read_dispatch(&mut self, pid: Pid) {
        let now = self.clocks(pid).mono;
        let worker = self.workers.get_mut(&pid).expect("it is running");
        worker.consumer.fetching = false;
        for (partition, log) in self.groups[worker.queue].logs.iter().enumerate() {
            while worker.ledger.room() > 0
                && let Some(next) = &mut worker.consumer.positions[partition]
                && let Some(&ticket) = log.get(*next as usize)
            {
                let (partition, offset) = (partition as u32, *next);
                worker
                    .ledger
                    .step(now, Input::Dispatch { partition, offset, ticket, transit_us: 900 });
                *next += 1;
            }
        }
        self.stir(pid, World::run_worker);
    }

    /// The broker refuses a commit from an earlier generation.
    pub fn commit(&mut self, pid: Pid, partition: u32, next: u64) {
        let worker = self.worker(pid);
        let (queue, generation) = (worker.queue, worker.consumer.generation);
        let delay = self.transit(pid, KAFKA);
        self.after(delay, move |world| {
            let group = &mut world.groups[queue];
            if group.generation == generation {
                let committed = &mut group.committed[partition as usize];
                *committed = next.max(*committed);
            }
        });
    }

    pub fn join_group(&mut self, queue: usize, pid: Pid) {
        self.groups[queue].members.insert(pid);
        self.rebalance(queue);
    }

    pub fn leave_group(&mut self, queue: usize, pid: Pid) {
        if self.groups[queue].members.remove(&pid) {
            self.rebalance(queue);
        }
    }

    /// Until a member hears of it, it goes on reading partitions that are now another's.
    pub fn rebalance(&mut self, queue: usize) {
        let group = &mut self.groups[queue];
        group.generation += 1;
        let (generation, members) = (group.generation, group.members.clone());
        let owners = [(); PARTITIONS].map(|()| self.dice.any(&members).copied());
        for pid in members {
            let delay = self.transit(KAFKA, pid) + self.dice.millis(0, 300);
            self.on(pid, delay, move |world| {
                let committed = world.groups[queue].committed;
                let consumer = &mut world.worker(pid).consumer;
                if consumer.generation < generation {
                    consumer.generation = generation;
                    consumer.positions = std::array::from_fn(|at| {
                        (owners[at] == Some(pid)).then_some(committed[at])
                    });
                    world.inform(pid, Input::Revoked((0..PARTITIONS as u32).collect()));
                }
            });
        }
    }
}
