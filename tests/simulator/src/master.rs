//! A master: a real node, and what the program around it does with its effects.

use duely_core::{Config, Effect, Input, Node, Notice, Probe};
use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::{MasterInfo, to_worker};

use crate::etcd::Lease;
use crate::world::{KAFKA, Pid, World};

const LEASE_TTL: i64 = 2 * SECOND;
const POLL: i64 = 500 * MILLI;
/// How long a master that has resigned leaves the key to others.
const COURTESY: i64 = 500 * MILLI;
const ROSTER_EVERY: i64 = 250 * MILLI;

pub struct Master {
    pub node: Node,
    /// Of its producer, and when that will have delivered all it was given.
    pub barrier: u64,
    pub written_by: i64,
    pub fetching: bool,
    pub awaits_repair: bool,
    pub term: Option<Term>,
    election: Election,
}

/// What runs only while it leads.
pub struct Term {
    pub epoch: u64,
    pub began: i64,
    pub results: i64,
    pub submit: i64,
    pub feeding: bool,
}

#[derive(Default)]
struct Election {
    lease: Lease,
    elected: bool,
    resign: bool,
    confirm: Option<Probe>,
    not_before: i64,
    /// A call to etcd is under way.
    calling: bool,
    /// Tells the timer of the latest pass from earlier ones.
    passes: u64,
}

impl Master {
    /// Whether anything waits for its reading of the journal.
    pub fn is_busy(&self) -> bool {
        self.term.is_some() || self.election.elected
    }
}

impl World {
    pub fn master(&mut self, pid: Pid) -> &mut Master {
        self.masters.get_mut(&pid).expect("it is running")
    }

    /// A master starts with nothing: its disk is only a cache.
    pub fn start_master(&mut self) {
        let pid = self.spawn();
        let me = MasterInfo { id: pid as u64, name: format!("m{pid}"), ..MasterInfo::default() };
        let config = Config { me, ..self.weather.config.clone() };
        let node = Node::new(config, self.dice.bytes(), self.load_snapshot());
        trace!(self, "master {pid} starts at offset {}", node.position().offset);
        let election = Election::default();
        let master = Master {
            node,
            barrier: 0,
            written_by: 0,
            fetching: false,
            awaits_repair: false,
            term: None,
            election,
        };
        self.masters.insert(pid, master);
        self.fetch_journal(pid);
        self.campaign(pid);
    }

    /// Ends a master, and starts another a little later.
    pub fn end_master(&mut self, pid: Pid) {
        self.close_links_of(pid);
        self.masters.remove(&pid);
        self.bury(pid);
        self.abandon_requests_to(pid);
        let pause = self.dice.millis(50, 3_000);
        self.after(pause, World::start_master);
    }

    pub fn tell(&mut self, pid: Pid, input: Input) {
        let now = self.clocks(pid);
        self.oracle.clock_read(now.wall);
        self.master(pid).node.step(now, input);
        self.stir(pid, World::run_master);
    }

    pub fn run_master(&mut self, pid: Pid) {
        let now = self.clocks(pid);
        self.oracle.clock_read(now.wall);
        let node = &mut self.masters.get_mut(&pid).expect("it is running").node;
        let (effects, wake) = (node.flush(now), node.next_wake(now));
        let sealed = effects.iter().rev().find_map(|effect| match effect {
            Effect::Append(record) => Some(record),
            _ => None,
        });
        if let Some((record, leader)) = sealed.zip(node.leader()) {
            self.oracle.sealed(record, leader.state());
        }
        let mut is_barrier = false;
        for effect in effects {
            match effect {
                Effect::OpenWriter { barrier } => {
                    let master = self.master(pid);
                    (master.barrier, master.written_by, is_barrier) = (barrier, 0, true);
                }
                Effect::Append(record) => self.write_journal(pid, record, is_barrier),
                Effect::Stopped => {
                    trace!(self, "master {pid} has stopped");
                    self.etcd.leader.take_if(|(holder, _)| *holder == pid);
                    return self.end_master(pid);
                }
                effect => self.carry_out(pid, effect),
            }
        }
        wake.into_iter().for_each(|delay| self.wake(pid, delay, World::run_master));
    }

    fn carry_out(&mut self, pid: Pid, effect: Effect) {
        if !matches!(effect, Effect::Notice(Notice::Committed { .. }) | Effect::Send { .. }) {
            trace!(self, "master {pid}: {effect:?}");
        }
        match effect {
            Effect::ProbeJournal(probe) => self.call(
                (pid, KAFKA),
                |world| world.kafka.journal.len() as i64,
                move |world, end| {
                    end.into_iter()
                        .for_each(|end| world.tell(pid, Input::JournalEnd { probe, end }));
                },
            ),
            Effect::ProbeResults(probe) => self.call(
                (pid, KAFKA),
                |world| world.kafka.results.len() as i64,
                move |world, end| {
                    end.into_iter()
                        .for_each(|end| world.tell(pid, Input::ResultsEnd { probe, end }));
                },
            ),
            Effect::ConfirmKey(probe) => {
                self.master(pid).election.confirm = Some(probe);
                self.campaign(pid);
            }
            Effect::Resign => {
                self.master(pid).election.resign = true;
                self.campaign(pid);
            }
            Effect::Leading { epoch, results_offset: results, submit_offset: submit } => {
                let began = self.now;
                self.master(pid).term =
                    Some(Term { epoch, began, results, submit, feeding: false });
                self.feed_leaders();
                self.poll_roster(pid, epoch);
            }
            Effect::Deposed => {
                self.master(pid).term = None;
                self.close_links_of(pid);
            }
            Effect::Dispatch { namespace, queue, events } => {
                self.dispatch(pid, namespace, queue, events);
            }
            Effect::Reject(reject) => self.publish_reject(pid, reject.offset),
            Effect::Send { link, message } => {
                if let Some(to_worker::Kind::Answers(answers)) = &message.kind {
                    let wall = self.clocks(pid).wall;
                    answers.grants.iter().for_each(|it| self.oracle.grant_sent(pid, wall, it));
                }
                self.send_down(link, message);
            }
            Effect::Close { link, .. } => self.close_at_master(link),
            Effect::Reply { id, result, .. } => self.take_reply(id, result),
            Effect::Fatal(message) => panic!("[no-fatal] master {pid}: {message}"),
            Effect::Notice(_) | Effect::OpenQueue { .. } | Effect::SkipVoidTickets { .. } => {}
            Effect::OpenWriter { .. } | Effect::Append(_) | Effect::Stopped => {
                unreachable!("the loop carries these out")
            }
        }
    }

    fn poll_roster(&mut self, pid: Pid, epoch: u64) {
        let is_current = move |world: &World| {
            world.masters[&pid].term.as_ref().is_some_and(|term| term.epoch == epoch)
        };
        self.ask_etcd(
            pid,
            |etcd, _| etcd.roster.keys().map(|id| *id as u64).collect(),
            move |world, roster| {
                if is_current(world) {
                    world.on(pid, ROSTER_EVERY, move |world| world.poll_roster(pid, epoch));
                    world.tell(pid, Input::Roster(roster));
                }
            },
        );
    }

    /// One pass of the election: keep the lease, resign if told to, and take the key if it is free.
    fn campaign(&mut self, pid: Pid) {
        let (now, reaches_journal) = (self.now, self.blocked(KAFKA, pid) == 0);
        let Master { election, term, node, .. } = self.master(pid);
        let reaches_journal = reaches_journal && node.hole().is_none();
        if std::mem::replace(&mut election.calling, true) {
            return;
        }
        let (lease, confirm) = (election.lease, election.confirm.take());
        let resign = std::mem::take(&mut election.resign);
        let stands = !resign && now >= election.not_before && (reaches_journal || term.is_some());
        let pass = move |etcd: &mut crate::etcd::Etcd, now| {
            let lease = if etcd.renew(now, lease) { lease } else { etcd.grant(now, LEASE_TTL) };
            etcd.leader.take_if(|(holder, _)| resign && *holder == pid);
            let creates = stands && etcd.leader.is_none();
            if creates {
                etcd.leader = Some((pid, lease));
            }
            (lease, etcd.leader.is_some_and(|(holder, _)| holder == pid), creates)
        };
        self.ask_etcd(pid, pass, move |world, answer| {
            let now = world.now;
            let election = &mut world.master(pid).election;
            let mut inputs = Vec::new();
            if let Some((lease, held, created)) = answer {
                election.lease = lease;
                election.not_before = if resign { now + COURTESY } else { election.not_before };
                inputs.extend(confirm.map(|probe| Input::KeyConfirmed { probe, held }));
                if (!std::mem::replace(&mut election.elected, held) && held) || created {
                    inputs.push(Input::Elected);
                }
            } else {
                election.resign |= resign;
            }
            (election.calling, election.passes) = (false, election.passes + 1);
            let has_orders = election.resign || election.confirm.is_some();
            let (passes, pause) = (election.passes, if has_orders { MILLI } else { POLL });
            world.on(pid, pause, move |world| {
                if world.masters[&pid].election.passes == passes {
                    world.campaign(pid);
                }
            });
            for input in inputs {
                world.on(pid, 0, move |world| world.tell(pid, input));
            }
        });
    }
}
