//! The storm. Each life has only some kinds of fault, so that a rare mix gets many tries.

use duely_core::{Config, Input};
use duely_proto::time::SECOND;

use crate::dice::Dice;
use crate::jobs::LOCKS;
use crate::world::{Cut, ETCD, EVERYONE, KAFKA, Pid, RESULTS, World};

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
    MasterPartition,
    /// A worker loses some or all of the others.
    WorkerPartition,
    BrittleLinks,
    SlowNetwork,
    /// The leader's reader of `results` falls behind, as a worker dies.
    SlowResults,
    KafkaOutage,
    /// Writes that are lost, repeated or land late, whatever their writer is told.
    UnsureWrites,
    LateBarriers,
    /// Dispatch events that are lost, repeated and out of order.
    UnrulyOffers,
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
    ClockSkew,
    ClockStep,
}

/// What one seed has decided about its life, and the spells of trouble that are under way.
#[derive(Default)]
pub struct Weather {
    pub config: Config,
    pub masters: usize,
    pub workers: usize,
    pub jobs: usize,
    /// The longest pause between two requests, in milliseconds.
    pub client_pause: i64,
    pub bulky: bool,
    kinds: Vec<Fault>,
    fault_pause: i64,
    pub struck: Vec<Fault>,
    /// No fault and no new work comes from this time on.
    pub calm_from: i64,
    pub slow_until: i64,
    pub brittle_links_until: i64,
    pub unsure_writes_until: i64,
    pub late_barriers_until: i64,
    pub unruly_offers_until: i64,
}

impl Weather {
    pub fn new(dice: &mut Dice) -> Weather {
        let config = Config {
            key_window: dice.of(&[SECOND, 3600 * SECOND]),
            max_pending_runs: dice.of(&[12, 40]),
            max_clock_skew: 10 * SECOND,
            commit_timeout: dice.of(&[SECOND, 3 * SECOND, 10 * SECOND]),
            ..Config::default()
        };
        let share = dice.of(&[10, 25, 50, 100]);
        Weather {
            config,
            masters: dice.of(&[1, 2, 2, 3]),
            workers: dice.of(&[2, 3, 3, 4]),
            jobs: dice.of(&[1, 2, 3, 5]),
            client_pause: dice.of(&[250, 500, 900]),
            bulky: dice.percent(1),
            kinds: Fault::ALL.iter().copied().filter(|_| dice.percent(share)).collect(),
            fault_pause: dice.of(&[800, 2_000, 3_500]),
            calm_from: dice.millis(4_000, 12_000),
            ..Weather::default()
        }
    }

    /// For a life that does a little of everything, and writes nothing corrupt.
    pub fn make_busy(&mut self, span: i64) {
        (self.calm_from, self.client_pause, self.jobs, self.bulky) = (span, 120, 5, false);
        self.config.key_window = SECOND;
        self.kinds = vec![Fault::MasterCrash, Fault::WorkerCrash, Fault::UnsureWrites];
    }
}

impl World {
    pub fn begin_storm(&mut self) {
        self.after(self.weather.calm_from, |world| {
            trace!(world, "the calm begins");
            let unfit = world.weather.config.max_clock_skew - SECOND;
            for pid in world.masters.keys().copied().collect::<Vec<_>>() {
                if world.hosts[pid].skew.abs() > unfit {
                    world.step_clock(pid, -world.hosts[pid].skew);
                }
            }
        });
        self.await_fault();
    }

    fn await_fault(&mut self) {
        let pause = self.dice.millis(0, self.weather.fault_pause);
        if self.now + pause < self.weather.calm_from
            && let Some(fault) = self.dice.any(self.weather.kinds.iter().copied())
        {
            self.after(pause, move |world| {
                world.strike(fault);
                world.await_fault();
            });
        }
    }

    fn strike(&mut self, fault: Fault) {
        let longest = self.dice.of(&[700, 3_000, 7_000]);
        let span = self.dice.millis(50, longest).min(self.weather.calm_from - self.now);
        let leader = self.any_leader().filter(|_| self.dice.percent(80));
        let master = leader.or_else(|| self.dice.any(self.masters.keys().copied()));
        let worker = self.dice.any(self.workers.keys().copied());
        let (Some(master), Some(worker), until) = (master, worker, self.now + span) else { return };
        trace!(self, "FAULT {fault:?}: master {master}, worker {worker}, {span} us");
        self.weather.struck.push(fault);
        match fault {
            Fault::MasterCrash => self.end_master(master),
            Fault::AllMastersCrash => {
                self.masters
                    .keys()
                    .copied()
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|pid| self.end_master(pid));
            }
            Fault::MasterFreeze => self.freeze(master, span),
            Fault::Handover => {
                let input = if self.dice.percent(50) { Input::Stop } else { Input::Yield };
                self.on(master, 0, move |world| world.tell(master, input));
            }
            Fault::WorkerCrash => self.end_worker(worker),
            Fault::WorkerFreeze => self.freeze(worker, span),
            Fault::WorkerDrain => {
                self.on(worker, 0, move |world| world.inform(worker, duely_ledger::Input::Drain));
            }
            Fault::WorkerStarved => {
                for (delay, why) in [(0, "it is short of memory"), (span, "")] {
                    let input = duely_ledger::Input::Starved(why.into());
                    self.on(worker, delay, move |world| world.inform(worker, input));
                }
            }
            Fault::MasterPartition => {
                let other = self.dice.of(&[KAFKA, KAFKA, ETCD, ETCD, worker, EVERYONE]);
                self.sever(master, other, until);
            }
            Fault::WorkerPartition => {
                let choices: [&[Pid]; 4] = [&[EVERYONE], &[ETCD, master], &[ETCD], &[KAFKA]];
                let others = self.dice.of(&choices);
                others.iter().for_each(|other| self.sever(worker, *other, until));
            }
            Fault::BrittleLinks => self.weather.brittle_links_until = until,
            Fault::SlowNetwork => self.weather.slow_until = until,
            Fault::SlowResults => {
                // Long enough for the worker's lease and `lost_after` to run out, if the storm is.
                let until = (until + 4 * SECOND).min(self.weather.calm_from);
                self.cuts.push(Cut { from: RESULTS, to: master, until });
                self.on(worker, span / 8, move |world| world.end_worker(worker));
            }
            Fault::KafkaOutage => self.cut_both_ways(EVERYONE, KAFKA, until),
            Fault::UnsureWrites => self.weather.unsure_writes_until = until,
            Fault::LateBarriers => {
                (self.weather.late_barriers_until, self.etcd.leader) = (until, None);
            }
            Fault::UnrulyOffers => self.weather.unruly_offers_until = until,
            Fault::Rebalance => self.rebalance(self.workers[&worker].queue),
            Fault::CorruptMessage => self.corrupt(),
            Fault::DamagedRecord => self.damage_record(),
            Fault::TornSnapshot => self.write_torn_snapshot(),
            Fault::EtcdOutage => {
                self.cut_both_ways(EVERYONE, ETCD, until);
                self.etcd.extend_all(until);
            }
            Fault::EtcdWipe => {
                self.etcd.wipe();
                self.oracle.etcd_wiped();
            }
            Fault::LeasesExtended => self.etcd.extend_all(self.now + SECOND),
            Fault::LeaderKeyLost => self.etcd.leader = None,
            Fault::OutsideLock => {
                self.etcd.expire(self.now);
                let (key, lease) = (self.dice.of(&LOCKS), self.etcd.grant(self.now, span));
                if self.etcd.try_lock(key, lease, 0).is_ok() {
                    self.oracle.locked_outside(key, until);
                }
            }
            Fault::ClockSkew => {
                let (pid, by) =
                    (self.dice.any(self.masters.keys().copied()), self.dice.millis(-300, 300));
                self.step_clock(pid.unwrap_or(master), by);
            }
            Fault::ClockStep => {
                let most = self.dice.of(&[2_000, 5_000, 14_000]);
                let by = self.dice.millis(-most, most);
                self.step_clock(master, by);
            }
        }
    }

    fn step_clock(&mut self, pid: Pid, by: i64) {
        trace!(self, "the clock of {pid} steps by {by} us");
        self.hosts[pid].skew += by;
        self.oracle.clock_stepped(pid);
    }

    fn cut_both_ways(&mut self, one: Pid, other: Pid, until: i64) {
        self.cuts
            .extend([Cut { from: one, to: other, until }, Cut { from: other, to: one, until }]);
    }

    fn sever(&mut self, one: Pid, other: Pid, until: i64) {
        match self.dice.below(4) {
            0 => self.cuts.push(Cut { from: one, to: other, until }),
            1 => self.cuts.push(Cut { from: other, to: one, until }),
            _ => self.cut_both_ways(one, other, until),
        }
    }

    fn corrupt(&mut self) {
        let junk = [&[0xff][..], &self.dice.bytes()].concat();
        match self.dice.below(4) {
            0 => self.append_journal(junk),
            1 => self.kafka.results.push(junk),
            2 => self.kafka.submit.push(junk),
            _ => self.append_dispatch(0, None),
        }
        self.feed_leaders();
    }
}
