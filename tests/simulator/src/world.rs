//! Time, processes and the network between them.
//!
//! The other modules each have one part of the cluster: its state, and its events as functions
//! that take the [`World`].

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fmt;

use duely_core::Now;
use duely_proto::DEFAULT;
use duely_proto::time::SECOND;
use duely_proto::wire::Hello;

use crate::clients::Clients;
use crate::dispatch::Group;
use crate::etcd::Etcd;
use crate::faults::ActiveFaults;
use crate::gateway::Stream;
use crate::isolation::Isolation;
use crate::kafka::Kafka;
use crate::kubernetes::Kubernetes;
use crate::links::Link;
use crate::master::Master;
use crate::oracle::Oracle;
use crate::progress::Progress;
use crate::random::Random;
use crate::scenario::Scenario;
use crate::worker::Worker;
use crate::{Counts, Simulation, StepMessage};

/// A process. One that restarts gets a new number, which is also its id as a master or a worker.
pub type Pid = usize;

/// In a cut, this stands for every process.
pub const EVERYONE: Pid = 0;
pub const KAFKA: Pid = 1;
pub const ETCD: Pid = 2;
/// The broker that serves `results` to its reader, which can be slow on its own.
pub const RESULTS_BROKER: Pid = 3;
/// The broker of each partition's journal, which can fail on its own.
pub const JOURNAL_BROKERS: [Pid; MOST_PARTITIONS] = [4, 5];
/// Its API server.
pub const KUBERNETES: Pid = 6;

pub const MOST_PARTITIONS: usize = 2;
/// The namespace that has each partition's jobs. Their jobs, queues and locks have the same names.
pub const NAMESPACES: [&str; MOST_PARTITIONS] = [DEFAULT, "second"];

/// The true time at which every simulation begins: 2030-01-01, a few seconds before midnight.
pub const START_TIME: i64 = 1_893_542_393 * SECOND;
/// How long a call waits for its answer.
const CALL_TIMEOUT: i64 = SECOND;
/// A simulation that has more events than this has a loop that spins.
const MOST_EVENTS: u64 = 1_000_000;

type Event = Box<dyn FnOnce(&mut World)>;

/// A process's part in one partition. A master has a part in each, and a worker only in its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub pid: Pid,
    pub partition: usize,
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/p{}", self.pid, self.partition)
    }
}

#[derive(Default)]
pub struct Process {
    dead: bool,
    /// What has come due while it is frozen.
    backlog: Option<Vec<Event>>,
    /// When its last freeze ends.
    pub frozen_until: i64,
    /// How far its wall clock is ahead of the true time.
    pub skew: i64,
    booted: i64,
    /// When its loop for each partition next runs.
    wakes: [Option<i64>; MOST_PARTITIONS],
}

/// Nothing gets from one to the other before `until`.
pub struct Cut {
    pub from: Pid,
    pub to: Pid,
    pub until: i64,
}

/// What each partition has for itself. All else is shared.
pub struct Partition {
    pub kafka: Kafka,
    /// The consumer group of each queue.
    pub groups: [Group; 2],
    pub oracle: Oracle,
    pub progress: Progress,
    /// For the fuzzer.
    pub step_messages: Vec<StepMessage>,
}

pub struct World {
    pub now: i64,
    pub tracing: bool,
    pub rng: Random,
    pub counts: Counts,
    pub scenario: Scenario,
    pub faults: ActiveFaults,
    /// The time and the number of each event to come.
    queue: BinaryHeap<Reverse<(i64, usize)>>,
    events: Vec<Option<(Pid, Event)>>,
    pub processes: Vec<Process>,
    pub cuts: Vec<Cut>,
    pub partitions: Vec<Partition>,
    pub etcd: Etcd,
    pub kubernetes: Kubernetes,
    pub masters: BTreeMap<Pid, Master>,
    pub workers: BTreeMap<Member, Worker>,
    pub links: Vec<Link>,
    /// Of each link.
    pub hellos: Vec<Hello>,
    pub streams: Vec<Stream>,
    pub clients: Clients,
    pub isolation: Isolation,
}

impl World {
    pub fn new(scenario: Scenario, rng: Random, tracing: bool) -> World {
        let partition = |number| Partition {
            kafka: Kafka::default(),
            groups: <_>::default(),
            oracle: Oracle::new(scenario.config_of(number), tracing),
            progress: Progress::default(),
            step_messages: Vec::new(),
        };
        World {
            now: 0,
            tracing,
            rng,
            counts: Counts::new(),
            faults: ActiveFaults::default(),
            queue: BinaryHeap::new(),
            events: Vec::new(),
            processes: (EVERYONE..=KUBERNETES).map(|_| Process::default()).collect(),
            cuts: Vec::new(),
            partitions: (0..scenario.partitions).map(partition).collect(),
            etcd: Etcd::default(),
            kubernetes: Kubernetes::default(),
            masters: BTreeMap::new(),
            workers: BTreeMap::new(),
            links: Vec::new(),
            hellos: Vec::new(),
            streams: Vec::new(),
            clients: Clients::default(),
            isolation: Isolation::default(),
            scenario,
        }
    }

    /// Runs events in the order of their times, until `is_over` holds.
    pub fn run_until(&mut self, is_over: fn(&World) -> bool) {
        let mut taken = 0;
        while !is_over(self) {
            let Reverse((at, number)) = self.queue.pop().expect("some events always come again");
            (self.now, taken) = (at, taken + 1);
            self.oracles().for_each(|oracle| oracle.now = at);
            check!(taken < MOST_EVENTS, "no-spinning", "the simulation took {taken} events");
            let (pid, event) = self.events[number].take().expect("an event runs once");
            match &mut self.processes[pid] {
                Process { dead: true, .. } => {}
                Process { backlog: Some(backlog), .. } => backlog.push(event),
                _ => event(self),
            }
        }
        self.counts.extend([("events", taken), ("simulated seconds", (self.now / SECOND) as u64)]);
    }

    pub fn finish(self) -> Simulation {
        let (mut counts, mut partitions) = (self.counts, Vec::new());
        for Partition { kafka, oracle, step_messages, .. } in self.partitions {
            crate::add_counts(&mut counts, oracle.counts);
            partitions.push(kafka.into_topics(step_messages));
        }
        Simulation { counts, faults: self.faults.injected, partitions }
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn oracle(&mut self, partition: usize) -> &mut Oracle {
        &mut self.partitions[partition].oracle
    }

    pub fn oracles(&mut self) -> impl Iterator<Item = &mut Oracle> {
        self.partitions.iter_mut().map(|partition| &mut partition.oracle)
    }

    /// Whether faults and new work still come.
    pub fn is_faulty(&self) -> bool {
        self.now < self.scenario.heals_at
    }

    /// Runs an event later, whatever becomes of any process.
    pub fn after(&mut self, delay: i64, event: impl FnOnce(&mut World) + 'static) {
        self.on(EVERYONE, delay, event);
    }

    /// Runs an event later in a process: never if it has died, and not while it is frozen.
    pub fn on(&mut self, pid: Pid, delay: i64, event: impl FnOnce(&mut World) + 'static) {
        self.queue.push(Reverse((self.now + delay.max(0), self.events.len())));
        self.events.push(Some((pid, Box::new(event))));
    }

    /// Has a member's loop run after `delay` at the latest.
    pub fn wake(&mut self, member: Member, delay: i64, run: fn(&mut World, Member)) {
        let (at, Member { pid, partition }) = (self.now + delay.max(1), member);
        if self.processes[pid].wakes[partition].is_none_or(|planned| at < planned) {
            self.processes[pid].wakes[partition] = Some(at);
            self.on(pid, at - self.now, move |world| {
                if world.processes[pid].wakes[partition].take_if(|it| *it == at).is_some() {
                    run(world, member);
                }
            });
        }
    }

    /// Runs a loop after an input: at once, or late enough for more inputs to join it.
    pub fn run_soon(&mut self, member: Member, run: fn(&mut World, Member)) {
        if self.rng.percent(75) {
            return run(self, member);
        }
        let delay = self.rng.millis(0, 2);
        self.wake(member, delay, run);
    }

    pub fn spawn(&mut self) -> Pid {
        let booted = self.now - self.rng.millis(0, 100_000);
        self.processes.push(Process { booted, ..Process::default() });
        self.processes.len() - 1
    }

    pub fn kill(&mut self, pid: Pid) {
        (self.processes[pid].dead, self.processes[pid].backlog) = (true, None);
    }

    pub fn freeze(&mut self, pid: Pid, span: i64) {
        let (process, until) = (&mut self.processes[pid], self.now + span);
        if process.backlog.is_some() {
            return;
        }
        (process.backlog, process.frozen_until) = (Some(Vec::new()), until);
        self.oracles().for_each(|oracle| oracle.handlers.frozen(pid, until));
        self.after(span, move |world| {
            trace!(world, "{pid} thaws");
            // They all run now, before anything that comes due later.
            for event in world.processes[pid].backlog.take().unwrap_or_default() {
                if !world.processes[pid].dead {
                    event(world);
                }
            }
        });
    }

    pub fn clocks(&self, pid: Pid) -> Now {
        let process = &self.processes[pid];
        Now { wall: START_TIME + self.now + process.skew, mono: self.now - process.booted }
    }

    pub fn latency(&mut self) -> i64 {
        let is_slow = self.now < self.faults.slow_until && self.rng.percent(30);
        if is_slow { self.rng.millis(10, 400) } else { self.rng.millis(1, 12) / 4 }
    }

    pub fn cut_both_ways(&mut self, one: Pid, other: Pid, until: i64) {
        self.cuts
            .extend([Cut { from: one, to: other, until }, Cut { from: other, to: one, until }]);
    }

    /// For how long nothing gets from one to the other.
    pub fn blocked(&self, from: Pid, to: Pid) -> i64 {
        (self.cut_until(from, to) - self.now).max(0)
    }

    /// When the last cut ends, or ended a moment ago. A cut from Kafka is one from each broker.
    pub fn cut_until(&self, from: Pid, to: Pid) -> i64 {
        let is_broker = |pid: Pid| pid == RESULTS_BROKER || JOURNAL_BROKERS.contains(&pid);
        let covers = |end, pid| end == pid || end == EVERYONE || (end == KAFKA && is_broker(pid));
        let cuts = self.cuts.iter().filter(|cut| covers(cut.from, from) && covers(cut.to, to));
        cuts.map(|cut| cut.until).fold(0, i64::max)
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
            let refused_after = self.rng.of(&[CALL_TIMEOUT / 10, CALL_TIMEOUT]);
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
