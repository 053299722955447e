//! A worker that consumes from Kafka: a real ledger, and what the program does with its effects.

use std::collections::BTreeMap;

use duely_core::LinkId;
use duely_ledger::{AttemptTimers, Config, Effect, Input, Ledger};
use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::WorkerInfo;

use crate::dispatch::{self, Consumer};
use crate::etcd::{self, Etcd, Lease, LockKey};
use crate::handlers::{self, KILL_GRACE};
use crate::worker;
use crate::workflows::handler::take_news;
use crate::world::{Member, NAMESPACES, World};
use crate::{kafka, links};

const LEASE_TTL: i64 = 3 * SECOND;
const RENEW: i64 = 500 * MILLI;
const RETRY: i64 = 200 * MILLI;

pub struct Consuming {
    pub ledger: Ledger,
    config: Config,
    pub link: Option<LinkId>,
    pub consumer: Consumer,
    lease: Lease,
    /// The locks that it has tried for, by claim.
    locks: BTreeMap<u64, (LockKey, Lease)>,
}

impl Consuming {
    pub fn new(world: &mut World, info: &mut WorkerInfo) -> Consuming {
        info.lease_ttl_us = LEASE_TTL;
        let config = Config {
            slots: info.slots,
            fast_slots: info.fast_slots,
            buffer: world.rng.of(&[2, 8, 4096]),
            lease_ttl: LEASE_TTL,
            drain_timeout: world.rng.millis(100, 2_000),
        };
        let (link, consumer, lease, locks) = <_>::default();
        Consuming { ledger: Ledger::new(config.clone()), config, link, consumer, lease, locks }
    }

    pub fn die(self, world: &mut World, member: Member, queue: usize) {
        self.link.into_iter().for_each(|link| links::hang_up(world, link));
        let session = world.rng.millis(1_000, 4_000);
        world.after(session, move |world| dispatch::leave_group(world, queue, member));
    }
}

pub fn begin(world: &mut World, member: Member) {
    register(world, member);
    let queue = world.worker(member).queue;
    dispatch::join_group(world, queue, member);
    links::connect(world, member);
}

pub fn give(world: &mut World, member: Member, input: Input) {
    let now = world.clocks(member.pid).mono;
    world.consuming(member).ledger.step(now, input);
    world.run_soon(member, run);
}

/// One pass of the worker's loop.
pub fn run(world: &mut World, member: Member) {
    let now = world.clocks(member.pid).mono;
    let queue = world.worker(member).queue;
    let worker = world.consuming(member);
    let (slots, fast_slots) = (worker.ledger.slots(), worker.config.fast_slots);
    let most = crate::guards::most_held(worker.ledger.load(), slots, fast_slots);
    let (effects, wake) = (worker.ledger.flush(now), worker.ledger.next_wake());
    let (load, config) = (worker.ledger.load(), &worker.config);
    check!(
        load.asked + load.running <= most && load.buffered <= config.buffer,
        "bounded",
        "worker {member} has {load:?} under {config:?}"
    );
    for effect in effects {
        if !matches!(effect, Effect::Send(_) | Effect::Commit { .. } | Effect::Start(_)) {
            trace!(world, "worker {member}: {effect:?}");
        }
        match effect {
            Effect::Send(message) => {
                if let Some(link) = world.consuming(member).link {
                    links::send_to_master(world, link, message);
                }
            }
            Effect::Commit { partition, next } => dispatch::commit(world, member, partition, next),
            Effect::Lock { claim, key, .. } => lock(world, member, claim, key),
            Effect::Unlock { claim } => {
                let (key, lease) =
                    world.consuming(member).locks.remove(&claim).expect("it was tried");
                // The ledger is answered after the first try.
                let tried = move |world: &mut World| give(world, member, Input::Unlocked { claim });
                etcd::unlock(world, member.pid, (key, lease, claim.to_string()), tried);
            }
            Effect::Start(grant) => {
                let mut timers = AttemptTimers::new(&grant, KILL_GRACE);
                timers.start(now, world.consuming(member).ledger.liveness());
                handlers::start(world, member, *grant, timers);
            }
            Effect::Stop { claim, ending } => handlers::stop(world, member, claim, ending),
            Effect::Step { claim, record } => {
                world.on(member.pid, 0, move |world| take_news(world, (member, claim), record));
            }
            Effect::Report(_)
                if world.now < world.faults.unsure_writes_until && world.rng.percent(20) => {}
            Effect::Report(reports) => kafka::publish_reports(world, member, reports, |_| {}),
            Effect::Draining => {
                world.worker(member).is_draining = true;
                dispatch::leave_group(world, queue, member);
            }
            Effect::Drained => {
                let lease = world.consuming(member).lease;
                etcd::ask(world, member.pid, move |etcd, _| etcd.revoke(lease), |_, _| {});
                return worker::restart(world, member);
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
        world.consuming(member).lease = lease;
        world.on(pid, RENEW, move |world| renew(world, member));
        give(world, member, Input::LeaseAlive { sent });
    });
}

fn renew(world: &mut World, member: Member) {
    let (pid, lease) = (member.pid, world.consuming(member).lease);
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
    let (key, worker) = ((NAMESPACES[member.partition], name), world.consuming(member));
    let lease = worker.lease;
    worker.locks.insert(claim, (key.clone(), lease));
    let take = move |etcd: &mut Etcd, _| etcd.try_lock(key, lease, claim.to_string());
    etcd::ask(world, member.pid, take, move |world, result| {
        let result = result.unwrap_or_else(|| Err("etcd is unreachable".into()));
        give(world, member, Input::Locked { claim, result });
    });
}
