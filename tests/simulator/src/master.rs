//! A master: a real node for each partition, and what the program does with their effects.

use duely_core::{Config, Effect, Input, Node, Notice};
use duely_proto::formats;
use duely_proto::time::MILLI;
use duely_proto::wire::{MasterInfo, to_worker};

use crate::election::{self, Election};
use crate::oracle::handlers::grant_sent;
use crate::world::{JOURNAL_BROKERS, KAFKA, Member, Pid, World};
use crate::{
    clients, dispatch, etcd, gateway, history, isolation, kafka, links, snapshots, workload,
};

const ROSTER_EVERY: i64 = 250 * MILLI;
const LIST_EVERY: i64 = 3_000 * MILLI;

pub struct Master {
    /// By partition.
    pub replicas: Vec<Replica>,
}

/// A master's part in one partition.
pub struct Replica {
    pub node: Node,
    /// Of its producer, and when that will have delivered all it was given.
    pub barrier: u64,
    pub written_by: i64,
    pub fetching: bool,
    pub awaits_repair: bool,
    pub has_stopped: bool,
    pub leadership: Option<Leadership>,
    pub election: Election,
}

/// What runs only while it leads.
pub struct Leadership {
    pub epoch: u64,
    pub began: i64,
    /// The next offsets to read.
    pub results: i64,
    pub submit: i64,
    pub fetching: bool,
}

impl Replica {
    /// Whether anything waits for its reading of the journal.
    pub fn is_busy(&self) -> bool {
        self.leadership.is_some() || self.election.holds_key
    }
}

impl World {
    pub fn replica(&mut self, member: Member) -> &mut Replica {
        &mut self.masters.get_mut(&member.pid).expect("it is running").replicas[member.partition]
    }

    /// Each running master's part in a partition.
    pub fn replicas(&self, partition: usize) -> impl Iterator<Item = (Member, &Replica)> {
        let masters = self.masters.iter();
        masters.map(move |(&pid, master)| (Member { pid, partition }, &master.replicas[partition]))
    }

    pub fn node(&self, member: Member) -> &Node {
        &self.masters[&member.pid].replicas[member.partition].node
    }

    pub fn master_pids(&self) -> Vec<Pid> {
        self.masters.keys().copied().collect()
    }

    /// A master's parts in all partitions.
    pub fn members(&self, pid: Pid) -> impl Iterator<Item = Member> + use<> {
        (0..self.partitions.len()).map(move |partition| Member { pid, partition })
    }

    /// Any master that believes it leads, and now and then one that knows better.
    pub fn any_leader(&mut self, partition: usize) -> Option<Member> {
        let is_careless = self.is_faulty() && self.rng.percent(3);
        let leaders =
            self.replicas(partition).filter(|(_, it)| is_careless || it.leadership.is_some());
        let leaders: Vec<Member> = leaders.map(|(member, _)| member).collect();
        self.rng.any(leaders)
    }

    pub fn has_leader(&self, partition: usize) -> bool {
        self.replicas(partition).any(|(_, replica)| replica.leadership.is_some())
    }
}

/// A master starts with nothing: its disk is only a cache.
pub fn start(world: &mut World) {
    let pid = world.spawn();
    let replica = |member: Member| {
        let me = MasterInfo { id: pid as u64, name: format!("m{pid}"), ..MasterInfo::default() };
        let config = Config { me, ..world.scenario.config_of(member.partition) };
        let snapshot = snapshots::newest(&world.partitions[member.partition].kafka);
        let node = Node::new(config, world.rng.bytes(), snapshot);
        trace!(world, "master {member} starts at offset {}", node.position().offset);
        Replica {
            node,
            barrier: 0,
            written_by: 0,
            fetching: false,
            awaits_repair: false,
            has_stopped: false,
            leadership: None,
            election: Election::default(),
        }
    };
    let members = (0..world.scenario.partitions).map(|partition| Member { pid, partition });
    let replicas = members.map(replica).collect();
    world.masters.insert(pid, Master { replicas });
    for member in world.members(pid) {
        kafka::fetch_journal(world, member);
        election::campaign(world, member);
    }
    election::start_balancing(world, pid);
}

/// Ends a master, and starts another a little later.
pub fn restart(world: &mut World, pid: Pid) {
    world.members(pid).for_each(|member| links::close_all(world, member));
    gateway::close_all(world, pid);
    world.masters.remove(&pid);
    world.faults.had_no_master |= world.masters.is_empty();
    world.kill(pid);
    world.clients.abandon_requests_to(pid);
    let pause = world.rng.millis(50, 3_000);
    world.after(pause, start);
}

pub fn give(world: &mut World, member: Member, input: Input) {
    give_all(world, member, [input]);
}

/// Nothing comes between them, so they share a batch.
pub fn give_all(world: &mut World, member: Member, inputs: impl IntoIterator<Item = Input>) {
    let now = world.clocks(member.pid);
    world.oracle(member.partition).clock_read(now.wall);
    inputs.into_iter().for_each(|input| world.replica(member).node.step(now, input));
    world.run_soon(member, run);
}

pub fn give_later(world: &mut World, member: Member, delay: i64, input: Input) {
    world.on(member.pid, delay, move |world| give(world, member, input));
}

/// One pass of a partition's scheduling loop.
pub fn run(world: &mut World, member: Member) {
    let (now, Member { pid, partition }) = (world.clocks(member.pid), member);
    let oracle = &mut world.partitions[partition].oracle;
    oracle.clock_read(now.wall);
    let node = &mut world.masters.get_mut(&pid).expect("it is running").replicas[partition].node;
    let (effects, wake) = (node.flush(now), node.next_wake(now));
    let sealed = effects.iter().rev().find_map(|effect| match effect {
        Effect::Append(record) => Some(record),
        _ => None,
    });
    if let Some((record, leader)) = sealed.zip(node.leader()) {
        oracle.sealed(record, leader.state());
    }
    let mut is_barrier = false;
    for effect in effects {
        match effect {
            Effect::OpenWriter { barrier } => {
                let replica = world.replica(member);
                (replica.barrier, replica.written_by, is_barrier) = (barrier, 0, true);
            }
            Effect::Append(record) => kafka::write_journal(world, member, record, is_barrier),
            Effect::Stopped => {
                trace!(world, "master {member} has stopped");
                world.replica(member).has_stopped = true;
                world.etcd.leaders[partition].take_if(|(holder, _)| *holder == pid);
                if world.masters[&pid].replicas.iter().all(|replica| replica.has_stopped) {
                    return restart(world, pid);
                }
            }
            effect => carry_out(world, member, effect),
        }
    }
    wake.into_iter().for_each(|delay| world.wake(member, delay, run));
}

fn carry_out(world: &mut World, member: Member, effect: Effect) {
    let Member { pid, partition } = member;
    if !matches!(effect, Effect::Notice(Notice::Committed { .. }) | Effect::Send { .. }) {
        trace!(world, "master {member}: {effect:?}");
    }
    let take_answer = move |world: &mut World, answer: Option<Input>| {
        answer.into_iter().for_each(|input| give(world, member, input));
    };
    match effect {
        Effect::ProbeJournal(probe) => {
            let end = move |world: &mut World| Input::JournalEnd {
                probe,
                end: world.partitions[partition].kafka.journal_end(),
            };
            world.call((pid, JOURNAL_BROKERS[partition]), end, take_answer);
        }
        Effect::ProbeResults(probe) => {
            let end = move |world: &mut World| {
                let end = world.partitions[partition].kafka.results.len() as i64;
                Input::ResultsEnd { probe, end }
            };
            world.call((pid, KAFKA), end, take_answer);
        }
        Effect::FindUpstream { probe, want, .. } => {
            history::find_upstream(world, member, probe, want);
        }
        Effect::ConfirmKey(probe) => election::confirm(world, member, probe),
        Effect::Resign => election::resign(world, member),
        Effect::Leading { epoch, results_offset: results, submit_offset: submit } => {
            let leadership =
                Leadership { epoch, began: world.now, results, submit, fetching: false };
            world.replica(member).leadership = Some(leadership);
            kafka::fetch_inputs(world, partition);
            poll_roster(world, member, epoch);
            crate::alerts::start_delivering(world, member, epoch);
            list_masters_regularly(world, member, epoch);
        }
        Effect::Deposed => {
            world.replica(member).leadership = None;
            links::close_all(world, member);
        }
        Effect::Dispatch { namespace, queue, events } => {
            isolation::check_dispatch(partition, &namespace, &events);
            dispatch::publish(world, member, namespace, queue, events);
        }
        Effect::Reject(reject) => kafka::publish_reject(world, member, reject.offset),
        Effect::Send { link, message } => {
            if let Some(to_worker::Kind::Answers(answers)) = &message.kind {
                answers.locks_ahead.iter().for_each(|_| world.count("locks' keys offered ahead"));
                let (wall, oracle) = (world.clocks(pid).wall, world.oracle(partition));
                answers.grants.iter().for_each(|grant| grant_sent(oracle, pid, wall, grant));
            }
            links::send_to_worker(world, link, message);
        }
        Effect::Close { link, .. } => links::close_at_master(world, link),
        Effect::Reply { id, result, .. } => clients::take_reply(world, id, result),
        Effect::Fatal(message) => panic!("[no-fatal] master {member}: {message}"),
        Effect::SkipVoidTickets { queue, oldest_valid, .. } => {
            dispatch::skip_void(world, member, &queue, oldest_valid);
        }
        Effect::WatchEnded { run: Some(run), .. } => {
            world.count("callers answered from a commit");
            crate::oracle::replies::check_told_of_end(world.oracle(partition), &run);
        }
        Effect::WatchEnded { run: None, .. } => {}
        Effect::Notice(_) | Effect::OpenQueue { .. } => {}
        Effect::OpenWriter { .. } | Effect::Append(_) | Effect::Stopped => {
            unreachable!("the loop carries these out")
        }
    }
}

/// Workers and the `submit` topic can bring the first step, signal or event at any time.
fn list_masters_regularly(world: &mut World, member: Member, epoch: u64) {
    let is_leading = world.replica(member).leadership.as_ref().is_some_and(|it| it.epoch == epoch);
    let is_raised = world.oracle(member.partition).committed().format() >= formats::STEPS;
    let uses_newer = world.scenario.workflows + world.scenario.events + world.scenario.pods > 0;
    if is_leading && !is_raised && uses_newer {
        workload::list_masters(world, member);
        world.on(member.pid, LIST_EVERY, move |world| list_masters_regularly(world, member, epoch));
    }
}

fn poll_roster(world: &mut World, member: Member, epoch: u64) {
    let read = move |etcd: &mut etcd::Etcd, _| etcd.roster_of(member.partition);
    etcd::ask(world, member.pid, read, move |world, roster| {
        if world.replica(member).leadership.as_ref().is_some_and(|it| it.epoch == epoch) {
            world.on(member.pid, ROSTER_EVERY, move |world| poll_roster(world, member, epoch));
            give(world, member, Input::Roster(roster));
        }
    });
}
