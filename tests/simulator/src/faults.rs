//! The faults, and their injection.

use duely_core::Input;
use duely_proto::RunId;
use duely_proto::time::SECOND;

use crate::jobs::LOCKS;
use crate::world::{Cut, ETCD, EVERYONE, JOURNAL_BROKERS, KAFKA, NAMESPACES, RESULTS_BROKER};
use crate::world::{KUBERNETES, Member, Pid, World};
use crate::{damage, dispatch, kafka, kubernetes, master, oracle, snapshots, worker, workload};

macro_rules! faults {
    ($($(#[$doc:meta])* $name:ident,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fault {
            $($(#[$doc])* $name,)+
        }

        impl Fault {
            pub const ALL: &[Fault] = &[$(Fault::$name,)+];
        }
    };
}

faults! {
    MasterCrash,
    AllMastersCrash,
    MasterFreeze,
    /// SIGTERM, or a request to let another lead.
    Handover,
    WorkerCrash,
    WorkerFreeze,
    WorkerDrain,
    WorkerStarved,
    /// A master loses Kafka, etcd or a worker, one way or both. One way loses only replies.
    MasterCutOff,
    /// A master loses the other masters, though all of them reach Kafka and etcd.
    PeersCutOff,
    /// Something between the masters refuses their connections to each other.
    PeersRefused,
    /// A worker loses some or all of the others.
    WorkerCutOff,
    BreakingLinks,
    SlowNetwork,
    /// The leader's reader of `results` falls behind, as a worker dies.
    SlowResults,
    KafkaOutage,
    /// One partition's journal can be neither read nor written.
    JournalOutage,
    /// Writes that are lost, repeated or land late, whatever their writer is told.
    UnsureWrites,
    LateBarriers,
    /// Dispatch events that are lost, repeated and out of order.
    UnreliableOffers,
    Rebalance,
    CorruptMessage,
    /// A committed record of the journal is damaged, and masters restart.
    DamagedRecord,
    TornSnapshot,
    EtcdOutage,
    EtcdWipe,
    LeasesExtended,
    /// The leader key goes while its holder is well.
    LeaderKeyLost,
    /// Another program takes a job's lock in etcd.
    OutsideLock,
    KubernetesOutage,
    /// Someone deletes a Kubernetes Job.
    JobDeleted,
    ClockSkew,
    ClockStep,
}

/// The faults so far, and until when those that last are in force.
#[derive(Default)]
pub struct ActiveFaults {
    pub injected: Vec<Fault>,
    pub slow_until: i64,
    pub links_break_until: i64,
    pub peers_refused_until: i64,
    pub unsure_writes_until: i64,
    pub late_barriers_until: i64,
    pub unreliable_offers_until: i64,
    pub had_no_master: bool,
}

impl ActiveFaults {
    /// Whether all faults so far have been of kinds that must stop no direct worker's handler.
    pub fn spare_direct_workers(&self) -> bool {
        use Fault::*;
        let harmful = [
            MasterFreeze,
            WorkerFreeze,
            MasterCutOff,
            PeersCutOff,
            WorkerCutOff,
            BreakingLinks,
            SlowNetwork,
            EtcdOutage,
            EtcdWipe,
        ];
        !self.had_no_master && !self.injected.iter().any(|fault| harmful.contains(fault))
    }
}

/// Injects faults until the scenario heals. Clocks that are too far off to lead are then set right.
pub fn start(world: &mut World) {
    world.after(world.scenario.heals_at, |world| {
        trace!(world, "the faults end");
        let unfit = world.scenario.config.max_clock_skew - SECOND;
        for pid in world.master_pids() {
            if world.processes[pid].skew.abs() > unfit {
                step_clock(world, pid, -world.processes[pid].skew);
            }
        }
    });
    schedule_next(world);
}

fn schedule_next(world: &mut World) {
    let pause = world.rng.millis(0, world.scenario.fault_pause);
    if world.now + pause < world.scenario.heals_at
        && let Some(fault) = world.rng.any(world.scenario.faults.iter().copied())
    {
        world.after(pause, move |world| {
            if let Some(worker) = world.rng.any(world.workers.keys().copied()) {
                inject(world, fault, worker);
            }
            schedule_next(world);
        });
    }
}

/// A worker has begun to follow a pod. Faults at random times would seldom leave a pod to another
/// worker, so some are aimed at this one, and some cancels at its run.
pub fn aim_at_pod(world: &mut World, worker: Member, run: RunId) {
    use Fault::*;
    let faults = [WorkerCrash, WorkerDrain, WorkerDrain, WorkerFreeze, WorkerCutOff, JobDeleted];
    if !world.rng.percent(60) {
        return;
    }
    let (fault, pause) = (world.rng.of(&faults), world.rng.millis(0, 500));
    world.after(pause, move |world| {
        if world.is_faulty() && world.workers.contains_key(&worker) {
            inject(world, fault, worker);
        }
    });
    if world.rng.percent(40) {
        let pause = world.rng.millis(0, 2_000);
        world.after(pause, move |world| {
            if world.is_faulty() {
                workload::cancel_run(world, worker.partition, run);
            }
        });
    }
}

/// A fault is aimed at a worker and its partition's leader, and hits whatever shares their
/// processes, clocks and network.
fn inject(world: &mut World, fault: Fault, worker: Member) {
    let longest = world.rng.of(&[700, 3_000, 7_000]);
    let span = world.rng.millis(50, longest).min(world.scenario.heals_at - world.now);
    let (partition, until) = (worker.partition, world.now + span);
    let leader = world.any_leader(partition).filter(|_| world.rng.percent(80)).map(|it| it.pid);
    let Some(master) = leader.or_else(|| world.rng.any(world.masters.keys().copied())) else {
        return;
    };
    trace!(world, "FAULT {fault:?}: master {master}, worker {worker}, {span} us");
    world.faults.injected.push(fault);
    match fault {
        Fault::MasterCrash => master::restart(world, master),
        Fault::AllMastersCrash => {
            world.master_pids().into_iter().for_each(|pid| master::restart(world, pid));
        }
        Fault::MasterFreeze => world.freeze(master, span),
        Fault::Handover if world.rng.percent(50) => {
            world.members(master).for_each(|it| master::give_later(world, it, 0, Input::Stop));
        }
        Fault::Handover => {
            master::give_later(world, Member { pid: master, partition }, 0, Input::Yield);
        }
        Fault::WorkerCrash => worker::restart(world, worker),
        Fault::WorkerFreeze => world.freeze(worker.pid, span),
        Fault::WorkerDrain => world.on(worker.pid, 0, move |world| worker::drain(world, worker)),
        Fault::WorkerStarved => {
            for (delay, why) in [(0, "it is short of memory"), (span, "")] {
                world.on(worker.pid, delay, move |world| worker::starve(world, worker, why));
            }
        }
        Fault::MasterCutOff => {
            let other = world.rng.of(&[KAFKA, KAFKA, ETCD, ETCD, worker.pid, EVERYONE]);
            cut(world, master, other, until);
        }
        Fault::PeersCutOff => {
            for other in world.master_pids().into_iter().filter(|other| *other != master) {
                cut(world, master, other, until);
            }
        }
        Fault::PeersRefused => {
            world.faults.peers_refused_until = until.max(world.faults.peers_refused_until);
        }
        Fault::WorkerCutOff => {
            let choices: [&[Pid]; 4] = [&[EVERYONE], &[ETCD, master], &[ETCD], &[KAFKA]];
            let others = world.rng.of(&choices);
            others.iter().for_each(|other| cut(world, worker.pid, *other, until));
        }
        Fault::BreakingLinks => world.faults.links_break_until = until,
        Fault::SlowNetwork => world.faults.slow_until = until.max(world.faults.slow_until),
        Fault::SlowResults => {
            // Long enough for the worker's lease and `lost_after` to run out, if there is time.
            let until = (until + 4 * SECOND).min(world.scenario.heals_at);
            world.cuts.push(Cut { from: RESULTS_BROKER, to: master, until });
            world.on(worker.pid, span / 8, move |world| worker::restart(world, worker));
        }
        Fault::KafkaOutage => world.cut_both_ways(EVERYONE, KAFKA, until),
        Fault::JournalOutage => world.cut_both_ways(EVERYONE, JOURNAL_BROKERS[partition], until),
        Fault::UnsureWrites => world.faults.unsure_writes_until = until,
        Fault::LateBarriers => {
            (world.faults.late_barriers_until, world.etcd.leaders[partition]) = (until, None);
        }
        Fault::UnreliableOffers => world.faults.unreliable_offers_until = until,
        Fault::Rebalance => dispatch::rebalance(world, partition, world.workers[&worker].queue),
        Fault::CorruptMessage => write_junk(world, partition),
        Fault::DamagedRecord => damage::damage_record(world, partition),
        Fault::TornSnapshot => snapshots::write_torn(world, partition),
        Fault::EtcdOutage => {
            world.cut_both_ways(EVERYONE, ETCD, until);
            world.etcd.extend_all(until);
        }
        Fault::EtcdWipe => {
            world.etcd.wipe();
            world.oracles().for_each(|oracle| oracle.handlers.etcd_wiped(oracle.now));
        }
        Fault::LeasesExtended => world.etcd.extend_all(world.now + SECOND),
        Fault::LeaderKeyLost => world.etcd.leaders[partition] = None,
        Fault::OutsideLock => {
            world.etcd.expire(world.now);
            let (name, lease) = (world.rng.of(&LOCKS), world.etcd.grant(world.now, span));
            if world
                .etcd
                .try_lock((NAMESPACES[partition], name.into()), lease, String::new())
                .is_ok()
            {
                oracle::locks::taken_outside(world.oracle(partition), name, until);
            }
        }
        Fault::KubernetesOutage => world.cut_both_ways(EVERYONE, KUBERNETES, until),
        Fault::JobDeleted => kubernetes::delete_any(world),
        Fault::ClockSkew => {
            let pid = world.rng.any(world.masters.keys().copied()).unwrap_or(master);
            let by = world.rng.millis(-300, 300);
            step_clock(world, pid, by);
        }
        Fault::ClockStep => {
            let most = world.rng.of(&[2_000, 5_000, 14_000]);
            let by = world.rng.millis(-most, most);
            step_clock(world, master, by);
        }
    }
}

fn step_clock(world: &mut World, pid: Pid, by: i64) {
    trace!(world, "the clock of {pid} steps by {by} us");
    world.processes[pid].skew += by;
    world.oracles().for_each(|oracle| oracle.clock_stepped(pid));
}

/// Cuts the network between two, one way or both.
fn cut(world: &mut World, one: Pid, other: Pid, until: i64) {
    match world.rng.below(4) {
        0 => world.cuts.push(Cut { from: one, to: other, until }),
        1 => world.cuts.push(Cut { from: other, to: one, until }),
        _ => world.cut_both_ways(one, other, until),
    }
}

fn write_junk(world: &mut World, partition: usize) {
    let junk = [&[0xff][..], &world.rng.bytes()].concat();
    match world.rng.below(4) {
        0 => kafka::append_journal(world, partition, junk),
        1 => world.partitions[partition].kafka.results.push(junk),
        2 => world.partitions[partition].kafka.submit.push(junk),
        _ => dispatch::append(world, partition, 0, None),
    }
    kafka::fetch_inputs(world, partition);
}
