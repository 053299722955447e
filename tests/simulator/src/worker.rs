//! A worker: a real ledger, and what the program around it does with its effects.

use std::collections::BTreeMap;

use duely_core::LinkId;
use duely_ledger::{Config, Effect, Input, Ledger};
use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::WorkerInfo;

use crate::dispatch::Consumer;
use crate::etcd::Lease;
use crate::handlers::Handler;
use crate::jobs::QUEUES;
use crate::world::{Pid, World};

const LEASE_TTL: i64 = 3 * SECOND;
const RENEW: i64 = 500 * MILLI;
const RETRY: i64 = 200 * MILLI;

pub struct Worker {
    pub ledger: Ledger,
    config: Config,
    pub info: WorkerInfo,
    /// Its place in the fleet, which decides its name, queue and abilities across restarts.
    seat: usize,
    pub queue: usize,
    pub link: Option<LinkId>,
    pub consumer: Consumer,
    pub handlers: BTreeMap<u64, Handler>,
    lease: Lease,
    /// The locks that it has tried for, by claim.
    locks: BTreeMap<u64, (String, Lease)>,
}

impl World {
    pub fn worker(&mut self, pid: Pid) -> &mut Worker {
        self.workers.get_mut(&pid).expect("it is running")
    }

    /// Seats 0 and 1 serve one queue each and can run anything. The others lack something.
    pub fn start_worker(&mut self, seat: usize) {
        let (pid, queue) = (self.spawn(), usize::from(seat == 1));
        let fast_slots = u32::from(self.dice.percent(30));
        let config = Config {
            slots: self.dice.between(2, 5) + fast_slots,
            fast_slots,
            buffer: self.dice.of(&[2, 8, 4096]),
            lease_ttl: LEASE_TTL,
            drain_timeout: self.dice.millis(100, 2_000),
        };
        let handlers = ["http", "handler:work", "handler:rare"];
        let info = WorkerInfo {
            id: pid as u64,
            name: format!("w{seat}"),
            namespace: "default".into(),
            queue: QUEUES[queue].into(),
            slots: config.slots,
            fast_slots,
            handlers: handlers[..if seat == 2 { 2 } else { 3 }]
                .iter()
                .map(|&name| name.into())
                .collect(),
            labels: (seat != 3).then(|| ("disk".into(), "ssd".into())).into_iter().collect(),
            secrets: (seat < 3).then(|| "TOKEN".into()).into_iter().collect(),
            version: String::new(),
            lease_ttl_us: LEASE_TTL,
        };
        trace!(self, "worker {pid} starts as {} with {config:?}", info.name);
        let worker = Worker {
            ledger: Ledger::new(config.clone()),
            config,
            info,
            seat,
            queue,
            link: None,
            consumer: Consumer::default(),
            handlers: BTreeMap::new(),
            lease: 0,
            locks: BTreeMap::new(),
        };
        self.workers.insert(pid, worker);
        self.register(pid);
        self.join_group(queue, pid);
        self.connect(pid);
    }

    /// Ends a worker with its handlers, and starts another in its seat a little later.
    pub fn end_worker(&mut self, pid: Pid) {
        let Worker { seat, queue, link, handlers, .. } =
            self.workers.remove(&pid).expect("it is running");
        self.bury(pid);
        handlers.values().for_each(|handler| self.oracle.handler_died(handler.secret));
        link.into_iter().for_each(|link| self.hang_up(link));
        let (session, pause) = (self.dice.millis(1_000, 4_000), self.dice.millis(50, 4_000));
        self.after(session, move |world| world.leave_group(queue, pid));
        self.after(pause, move |world| world.start_worker(seat));
    }

    pub fn inform(&mut self, pid: Pid, input: Input) {
        let now = self.clocks(pid).mono;
        self.worker(pid).ledger.step(now, input);
        self.stir(pid, World::run_worker);
    }

    pub fn run_worker(&mut self, pid: Pid) {
        let now = self.clocks(pid).mono;
        let worker = self.worker(pid);
        let (effects, wake) = (worker.ledger.flush(now), worker.ledger.next_wake());
        let (load, config) = (worker.ledger.load(), &worker.config);
        check!(
            load.asked + load.running <= config.slots as usize && load.buffered <= config.buffer,
            "bounded",
            "worker {pid} has {load:?} under {config:?}"
        );
        for effect in effects {
            if !matches!(effect, Effect::Send(_) | Effect::Commit { .. } | Effect::Start(_)) {
                trace!(self, "worker {pid}: {effect:?}");
            }
            match effect {
                Effect::Send(message) => {
                    if let Some(link) = self.workers[&pid].link {
                        self.send_up(link, message);
                    }
                }
                Effect::Commit { partition, next } => self.commit(pid, partition, next),
                Effect::Lock { claim, key, .. } => self.lock(pid, claim, key),
                Effect::Unlock { claim } => {
                    let (key, lease) = self.worker(pid).locks.remove(&claim).expect("it was tried");
                    self.unlock(pid, (key, lease, claim), true);
                }
                Effect::Start(grant) => self.start_handler(pid, *grant),
                Effect::Stop { claim, ending } => self.stop_handler(pid, claim, ending),
                Effect::Report(_)
                    if self.now < self.weather.unsure_writes_until && self.dice.percent(20) => {}
                Effect::Report(reports) => self.publish_reports(pid, reports, |_| {}),
                Effect::Draining => self.leave_group(self.workers[&pid].queue, pid),
                Effect::Drained => {
                    let lease = self.workers[&pid].lease;
                    self.ask_etcd(pid, move |etcd, _| etcd.revoke(lease), |_, _| {});
                    return self.end_worker(pid);
                }
            }
        }
        self.fetch_dispatch(pid);
        self.wake(pid, wake - now, World::run_worker);
    }

    fn register(&mut self, pid: Pid) {
        let sent = self.clocks(pid).mono;
        let register = move |etcd: &mut crate::etcd::Etcd, now| {
            let lease = etcd.grant(now, LEASE_TTL);
            etcd.roster.insert(pid, lease);
            lease
        };
        self.ask_etcd(pid, register, move |world, lease| {
            let Some(lease) = lease else {
                return world.on(pid, RETRY, move |world| world.register(pid));
            };
            trace!(world, "worker {pid} has lease {lease}");
            world.worker(pid).lease = lease;
            world.on(pid, RENEW, move |world| world.renew(pid));
            world.inform(pid, Input::LeaseAlive { sent });
        });
    }

    fn renew(&mut self, pid: Pid) {
        let (sent, lease) = (self.clocks(pid).mono, self.workers[&pid].lease);
        let answer = move |world: &mut World, alive| match alive {
            None => world.on(pid, RETRY, move |world| world.renew(pid)),
            Some(true) => {
                world.on(pid, RENEW, move |world| world.renew(pid));
                world.inform(pid, Input::LeaseAlive { sent });
            }
            Some(false) => {
                world.register(pid);
                world.inform(pid, Input::LeaseGone);
            }
        };
        self.ask_etcd(pid, move |etcd, now| etcd.renew(now, lease), answer);
    }

    fn lock(&mut self, pid: Pid, claim: u64, key: String) {
        let worker = self.worker(pid);
        let lease = worker.lease;
        worker.locks.insert(claim, (key.clone(), lease));
        self.ask_etcd(
            pid,
            move |etcd, _| etcd.try_lock(&key, lease, claim),
            move |world, result| {
                let result = result.unwrap_or_else(|| Err("etcd is unreachable".into()));
                world.inform(pid, Input::Locked { claim, result });
            },
        );
    }

    /// Answers the ledger after the first try, and goes on trying.
    fn unlock(&mut self, pid: Pid, held: (String, Lease, u64), is_first: bool) {
        let (key, lease, claim) = held.clone();
        self.ask_etcd(
            pid,
            move |etcd, _| {
                etcd.locks.retain(|name, holder| (name, *holder) != (&key, (lease, claim)))
            },
            move |world, done| {
                if done.is_none() {
                    world.on(pid, RENEW, move |world| world.unlock(pid, held, false));
                }
                if is_first {
                    world.inform(pid, Input::Unlocked { claim });
                }
            },
        );
    }
}
