//! A worker: a real ledger, and what the program around it does with its effects.

use std::collections::BTreeMap;

use duely_core::LinkId;
use duely_ledger::{Config, Effect, Input, Ledger};
use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::WorkerInfo;

use crate::dispatch::{self, Consumer};
use crate::etcd::{self, Etcd, Lease, LockKey};
use crate::handlers::{self, Handler};
use crate::jobs::QUEUES;
use crate::world::{Member, NAMESPACES, World};
use crate::{kafka, links};

const LEASE_TTL: i64 = 3 * SECOND;
const RENEW: i64 = 500 * MILLI;
const RETRY: i64 = 200 * MILLI;

pub struct Worker {
    pub ledger: Ledger,
    config: Config,
    pub info: WorkerInfo,
    /// Among its partition's workers. It decides its name, queue and abilities across restarts.
    index: usize,
    pub queue: usize,
    pub link: Option<LinkId>,
    pub consumer: Consumer,
    pub handlers: BTreeMap<u64, Handler>,
    lease: Lease,
    /// The locks that it has tried for, by claim.
    locks: BTreeMap<u64, (LockKey, Lease)>,
}

impl World {
    pub fn worker(&mut self, member: Member) -> &mut Worker {
        self.workers.get_mut(&member).expect("it is running")
    }

    pub fn workers_of(&self, partition: usize) -> impl Iterator<Item = (&Member, &Worker)> {
        self.workers.iter().filter(move |(member, _)| member.partition == partition)
    }
}

/// Workers 0 and 1 serve one queue each and can run anything. The others lack something.
pub fn start(world: &mut World, partition: usize, index: usize) {
    let (member, queue) = (Member { pid: world.spawn(), partition }, usize::from(index == 1));
    let fast_slots = u32::from(world.rng.percent(30));
    let config = Config {
        slots: world.rng.between(2, 5) + fast_slots,
        fast_slots,
        buffer: world.rng.of(&[2, 8, 4096]),
        lease_ttl: LEASE_TTL,
        drain_timeout: world.rng.millis(100, 2_000),
    };
    let handlers = &["http", "handler:work", "handler:rare"][..if index == 2 { 2 } else { 3 }];
    let info = WorkerInfo {
        id: member.pid as u64,
        name: format!("w{index}"),
        namespace: NAMESPACES[partition].into(),
        queue: QUEUES[queue].into(),
        slots: config.slots,
        fast_slots,
        handlers: handlers.iter().map(|&name| name.into()).collect(),
        labels: (index != 3).then(|| ("disk".into(), "ssd".into())).into_iter().collect(),
        secrets: (index < 3).then(|| "TOKEN".into()).into_iter().collect(),
        version: String::new(),
        lease_ttl_us: LEASE_TTL,
    };
    trace!(world, "worker {member} starts as {} with {config:?}", info.name);
    let worker = Worker {
        ledger: Ledger::new(config.clone()),
        config,
        info,
        index,
        queue,
        link: None,
        consumer: Consumer::default(),
        handlers: BTreeMap::new(),
        lease: 0,
        locks: BTreeMap::new(),
    };
    world.workers.insert(member, worker);
    register(world, member);
    dispatch::join_group(world, queue, member);
    links::connect(world, member);
}

/// Ends a worker with its handlers, and starts another in its place a little later.
pub fn restart(world: &mut World, member: Member) {
    let Worker { index, queue, link, handlers, .. } =
        world.workers.remove(&member).expect("it is running");
    world.kill(member.pid);
    let seen = &mut world.oracle(member.partition).handlers;
    handlers.values().for_each(|handler| seen.died(handler.secret));
    link.into_iter().for_each(|link| links::hang_up(world, link));
    let (session, pause) = (world.rng.millis(1_000, 4_000), world.rng.millis(50, 4_000));
    world.after(session, move |world| dispatch::leave_group(world, queue, member));
    world.after(pause, move |world| start(world, member.partition, index));
}

pub fn give(world: &mut World, member: Member, input: Input) {
    let now = world.clocks(member.pid).mono;
    world.worker(member).ledger.step(now, input);
    world.run_soon(member, run);
}

pub fn give_later(world: &mut World, member: Member, delay: i64, input: Input) {
    world.on(member.pid, delay, move |world| give(world, member, input));
}

/// One pass of the worker's loop.
pub fn run(world: &mut World, member: Member) {
    let now = world.clocks(member.pid).mono;
    let worker = world.worker(member);
    let (effects, wake) = (worker.ledger.flush(now), worker.ledger.next_wake());
    let (load, config, queue) = (worker.ledger.load(), &worker.config, worker.queue);
    check!(
        load.asked + load.running <= config.slots as usize && load.buffered <= config.buffer,
        "bounded",
        "worker {member} has {load:?} under {config:?}"
    );
    for effect in effects {
        if !matches!(effect, Effect::Send(_) | Effect::Commit { .. } | Effect::Start(_)) {
            trace!(world, "worker {member}: {effect:?}");
        }
        match effect {
            Effect::Send(message) => {
                if let Some(link) = world.worker(member).link {
                    links::send_to_master(world, link, message);
                }
            }
            Effect::Commit { partition, next } => dispatch::commit(world, member, partition, next),
            Effect::Lock { claim, key, .. } => lock(world, member, claim, key),
            Effect::Unlock { claim } => {
                let (key, lease) = world.worker(member).locks.remove(&claim).expect("it was tried");
                unlock(world, member, (key, lease, claim), true);
            }
            Effect::Start(grant) => handlers::start(world, member, *grant),
            Effect::Stop { claim, ending } => handlers::stop(world, member, claim, ending),
            Effect::Report(_)
                if world.now < world.faults.unsure_writes_until && world.rng.percent(20) => {}
            Effect::Report(reports) => kafka::publish_reports(world, member, reports, |_| {}),
            Effect::Draining => dispatch::leave_group(world, queue, member),
            Effect::Drained => {
                let lease = world.worker(member).lease;
                etcd::ask(world, member.pid, move |etcd, _| etcd.revoke(lease), |_, _| {});
                return restart(world, member);
            }
        }
    }
    dispatch::fetch(world, member);
    world.wake(member, wake - now, run);
}

fn register(world: &mut World, member: Member) {
    let (pid, sent) = (member.pid, world.clocks(member.pid).mono);
    let put_key = move |etcd: &mut Etcd, now| {
        let lease = etcd.grant(now, LEASE_TTL);
        etcd.workers.insert(member, lease);
        lease
    };
    etcd::ask(world, pid, put_key, move |world, lease| {
        let Some(lease) = lease else {
            return world.on(pid, RETRY, move |world| register(world, member));
        };
        trace!(world, "worker {member} has lease {lease}");
        world.worker(member).lease = lease;
        world.on(pid, RENEW, move |world| renew(world, member));
        give(world, member, Input::LeaseAlive { sent });
    });
}

fn renew(world: &mut World, member: Member) {
    let (pid, lease) = (member.pid, world.worker(member).lease);
    let sent = world.clocks(pid).mono;
    let answer = move |world: &mut World, alive| match alive {
        None => world.on(pid, RETRY, move |world| renew(world, member)),
        Some(true) => {
            world.on(pid, RENEW, move |world| renew(world, member));
            give(world, member, Input::LeaseAlive { sent });
        }
        Some(false) => {
            register(world, member);
            give(world, member, Input::LeaseGone);
        }
    };
    etcd::ask(world, pid, move |etcd, now| etcd.renew(now, lease), answer);
}

fn lock(world: &mut World, member: Member, claim: u64, name: String) {
    let (key, worker) = ((NAMESPACES[member.partition], name), world.worker(member));
    let lease = worker.lease;
    worker.locks.insert(claim, (key.clone(), lease));
    let take = move |etcd: &mut Etcd, _| etcd.try_lock(key, lease, claim);
    etcd::ask(world, member.pid, take, move |world, result| {
        let result = result.unwrap_or_else(|| Err("etcd is unreachable".into()));
        give(world, member, Input::Locked { claim, result });
    });
}

/// Answers the ledger after the first try, and goes on trying.
fn unlock(world: &mut World, member: Member, held: (LockKey, Lease, u64), is_first: bool) {
    let (key, lease, claim) = held.clone();
    let delete = move |etcd: &mut Etcd, _| {
        etcd.locks.retain(|name, holder| (name, *holder) != (&key, (lease, claim)));
    };
    etcd::ask(world, member.pid, delete, move |world, done| {
        if done.is_none() {
            world.on(member.pid, RENEW, move |world| unlock(world, member, held, false));
        }
        if is_first {
            give(world, member, Input::Unlocked { claim });
        }
    });
}
