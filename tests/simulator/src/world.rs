//! Time, processes and the network between them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use duely_core::Now;
use duely_proto::time::SECOND;

use crate::audit::Audit;
use crate::clients::Clients;
use crate::dice::Dice;
use crate::dispatch::Group;
use crate::etcd::Etcd;
use crate::faults::Weather;
use crate::kafka::Kafka;
use crate::links::Link;
use crate::master::Master;
use crate::oracle::Oracle;
use crate::worker::Worker;
use crate::{Life, Tally};

/// A process. One that restarts gets a new number, which is also its id as a master or a worker.
pub type Pid = usize;

/// In a cut, this stands for every process.
pub const EVERYONE: Pid = 0;
pub const KAFKA: Pid = 1;
pub const ETCD: Pid = 2;
/// The broker that serves `results` to its reader, which can be slow on its own.
pub const RESULTS: Pid = 3;

/// The true time at which every life begins: 2030-01-01, a few seconds before midnight.
pub const DAWN: i64 = 1_893_542_393 * SECOND;
/// How long a call waits for its answer.
const CALL_TIMEOUT: i64 = SECOND;
/// A life that takes more steps than this has a loop that spins.
const MOST_STEPS: u64 = 1_000_000;

type Step = Box<dyn FnOnce(&mut World)>;

#[derive(Default)]
pub struct Host {
    dead: bool,
    /// What has come due while it is frozen.
    backlog: Option<Vec<Step>>,
    /// How far its wall clock is ahead of the true time.
    pub skew: i64,
    booted: i64,
    /// When its loop next runs.
    pub wake: Option<i64>,
}

/// Nothing gets from one to the other before `until`.
pub struct Cut {
    pub from: Pid,
    pub to: Pid,
    pub until: i64,
}

pub struct World {
    pub now: i64,
    pub tracing: bool,
    pub dice: Dice,
    pub tally: Tally,
    agenda: BinaryHeap<Reverse<(i64, usize)>>,
    steps: Vec<Option<(Pid, Step)>>,
    pub hosts: Vec<Host>,
    pub cuts: Vec<Cut>,
    pub weather: Weather,
    pub kafka: Kafka,
    pub groups: [Group; 2],
    pub etcd: Etcd,
    pub masters: BTreeMap<Pid, Master>,
    pub workers: BTreeMap<Pid, Worker>,
    pub links: Vec<Link>,
    pub clients: Clients,
    pub oracle: Oracle,
    pub audit: Audit,
}

impl World {
    pub fn new(seed: u64, tracing: bool) -> World {
        let mut dice = Dice::new(seed);
        let weather = Weather::new(&mut dice);
        World {
            now: 0,
            tracing,
            tally: Tally::new(),
            agenda: BinaryHeap::new(),
            steps: Vec::new(),
            hosts: (EVERYONE..=RESULTS).map(|_| Host::default()).collect(),
            cuts: Vec::new(),
            kafka: Kafka::default(),
            groups: <_>::default(),
            etcd: Etcd::default(),
            masters: BTreeMap::new(),
            workers: BTreeMap::new(),
            links: Vec::new(),
            clients: Clients::default(),
            oracle: Oracle::new(weather.config.clone(), tracing),
            audit: Audit::default(),
            weather,
            dice,
        }
    }

    pub fn live(&mut self) {
        (0..self.weather.masters).for_each(|_| self.start_master());
        (0..self.weather.workers).for_each(|seat| self.start_worker(seat));
        self.begin_workload();
        self.begin_storm();
        self.audit();
        self.take_snapshot();
        let mut taken = 0;
        while !self.audit.is_over {
            let Reverse((at, number)) = self.agenda.pop().expect("the audit always comes again");
            (self.now, self.oracle.now, taken) = (at, at, taken + 1);
            check!(taken < MOST_STEPS, "no-spinning", "the life took {taken} steps");
            let (pid, step) = self.steps[number].take().expect("a step is taken once");
            match &mut self.hosts[pid] {
                Host { dead: true, .. } => {}
                Host { backlog: Some(backlog), .. } => backlog.push(step),
                _ => step(self),
            }
        }
        self.tally.extend([("steps", taken), ("simulated seconds", (self.now / SECOND) as u64)]);
    }

    pub fn into_life(mut self) -> Life {
        self.tally.append(&mut self.oracle.tally);
        for (offset, sound) in self.kafka.damaged {
            self.kafka.journal[offset as usize].1 = sound;
        }
        Life {
            tally: self.tally,
            faults: self.weather.struck,
            journal: self.kafka.journal.into_iter().map(|(_, record)| record).collect(),
            results: self.kafka.results,
            submit: self.kafka.submit,
        }
    }

    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    /// Takes a step later, whatever becomes of any process.
    pub fn after(&mut self, delay: i64, step: impl FnOnce(&mut World) + 'static) {
        self.on(EVERYONE, delay, step);
    }

    /// Takes a step later in a process: never if it has died, and not while it is frozen.
    pub fn on(&mut self, pid: Pid, delay: i64, step: impl FnOnce(&mut World) + 'static) {
        self.agenda.push(Reverse((self.now + delay.max(0), self.steps.len())));
        self.steps.push(Some((pid, Box::new(step))));
    }

    /// Has a process's loop run after `delay` at the latest.
    pub fn wake(&mut self, pid: Pid, delay: i64, run: fn(&mut World, Pid)) {
        let at = self.now + delay.max(1);
        if self.hosts[pid].wake.is_none_or(|planned| at < planned) {
            self.hosts[pid].wake = Some(at);
            self.on(pid, at - self.now, move |world| {
                if world.hosts[pid].wake.take_if(|planned| *planned == at).is_some() {
                    run(world, pid);
                }
            });
        }
    }

    /// Runs a loop after an input: at once, or late enough for more inputs to join it.
    pub fn stir(&mut self, pid: Pid, run: fn(&mut World, Pid)) {
        if self.dice.percent(75) {
            return run(self, pid);
        }
        let delay = self.dice.millis(0, 2);
        self.wake(pid, delay, run);
    }

    pub fn spawn(&mut self) -> Pid {
        let booted = self.now - self.dice.millis(0, 100_000);
        self.hosts.push(Host { booted, ..Host::default() });
        self.hosts.len() - 1
    }

    pub fn bury(&mut self, pid: Pid) {
        (self.hosts[pid].dead, self.hosts[pid].backlog) = (true, None);
    }

    pub fn freeze(&mut self, pid: Pid, span: i64) {
        if self.hosts[pid].backlog.is_some() {
            return;
        }
        self.hosts[pid].backlog = Some(Vec::new());
        self.oracle.frozen(pid, self.now + span);
        self.after(span, move |world| {
            trace!(world, "{pid} thaws");
            // They all run now, before anything that comes due later.
            for step in world.hosts[pid].backlog.take().unwrap_or_default() {
                if !world.hosts[pid].dead {
                    step(world);
                }
            }
        });
    }

    pub fn clocks(&self, pid: Pid) -> Now {
        let host = &self.hosts[pid];
        Now { wall: DAWN + self.now + host.skew, mono: self.now - host.booted }
    }

    pub fn latency(&mut self) -> i64 {
        let is_slow = self.now < self.weather.slow_until && self.dice.percent(30);
        if is_slow { self.dice.millis(10, 400) } else { self.dice.millis(1, 12) / 4 }
    }

    /// For how long nothing gets from one to the other.
    pub fn blocked(&self, from: Pid, to: Pid) -> i64 {
        let bars = |end: Pid, pid: Pid| end == pid || end == EVERYONE;
        let cuts = self.cuts.iter().filter(|cut| bars(cut.from, from) && bars(cut.to, to));
        cuts.map(|cut| cut.until - self.now).fold(0, i64::max)
    }

    /// How long a message takes on a stream, which waits for a cut to end.
    pub fn transit(&mut self, from: Pid, to: Pid) -> i64 {
        self.blocked(from, to) + self.latency()
    }

    /// A request to a service. When the request or its reply is lost, the answer is `None`.
    pub fn call<T: 'static>(
        &mut self,
        (pid, service): (Pid, Pid),
        serve: impl FnOnce(&mut World) -> T + 'static,
        answer: impl FnOnce(&mut World, Option<T>) + 'static,
    ) {
        if self.blocked(pid, service) > 0 {
            let refused_after = self.dice.of(&[CALL_TIMEOUT / 10, CALL_TIMEOUT]);
            return self.on(pid, refused_after, |world| answer(world, None));
        }
        let there = self.latency();
        self.after(there, move |world| {
            let reply = Some(serve(world)).filter(|_| world.blocked(service, pid) == 0);
            let back = if reply.is_some() { world.latency() } else { CALL_TIMEOUT };
            world.on(pid, back, |world| answer(world, reply));
        });
    }
}
