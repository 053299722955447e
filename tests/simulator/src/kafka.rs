//! A partition's `journal`, `results`, `submit` and `rejects` topics.

use std::collections::{BTreeMap, BTreeSet};

use duely_core::{Input, TopicOffsets, Trimmer};
use duely_proto::frame;
use duely_proto::store::Record;
use duely_proto::time::SECOND;
use duely_proto::wire::{Report, Reports};
use prost::Message;

use crate::master::{self, Replica};
use crate::workflows::answers;
use crate::world::{JOURNAL_BROKERS, KAFKA, Member, RESULTS_BROKER, START_TIME, World};
use crate::{StepMessage, Topics, damage, isolation, oracle, snapshots, workload};

/// Kafka's default limit on a message.
const LARGEST: usize = 1_000_000;
/// When a producer gives up on a record.
const DELIVERY_TIMEOUT: i64 = 2 * SECOND;

#[derive(Default)]
pub struct Kafka {
    /// Each record, after the broker's append time.
    pub journal: Vec<(i64, Vec<u8>)>,
    /// The sound form of each record that is damaged, or was.
    pub damaged: BTreeMap<i64, Vec<u8>>,
    /// Each topic is trimmed below this.
    pub starts: TopicOffsets,
    pub trimmer: Trimmer,
    /// Each snapshot's chunks, whole or not.
    pub snapshots: Vec<Vec<Vec<u8>>>,
    /// Where a master that starts on each whole snapshot reads on, by how far that reaches.
    pub verified: BTreeMap<i64, TopicOffsets>,
    pub results: Vec<Vec<u8>>,
    pub submit: Vec<Vec<u8>>,
    /// The offsets that the messages on `rejects` name.
    pub rejects: BTreeSet<i64>,
}

impl Kafka {
    pub fn journal_end(&self) -> i64 {
        self.journal.len() as i64
    }

    pub fn was_unreadable(&self, offset: i64) -> bool {
        let (_, record) = &self.journal[offset as usize];
        self.damaged.contains_key(&offset)
            || frame::decode::<Record>(frame::JOURNAL, record).is_err()
    }

    /// What was written, before any damage.
    pub fn into_topics(mut self, steps: Vec<StepMessage>) -> Topics {
        let sound = |((_, record), offset)| self.damaged.remove(&offset).unwrap_or(record);
        let journal = self.journal.into_iter().zip(0..).map(sound).collect();
        Topics { journal, results: self.results, submit: self.submit, steps }
    }
}

/// A producer keeps its records in order until one fails. From then on anything may happen.
pub fn write_journal(world: &mut World, writer: Member, record: Vec<u8>, is_barrier: bool) {
    check!(record.len() <= LARGEST, "bounded", "a record of {} bytes", record.len());
    let (now, transit) = (world.now, world.transit(writer.pid, JOURNAL_BROKERS[writer.partition]));
    let replica = world.replica(writer);
    replica.written_by = replica.written_by.max(now + transit);
    let (barrier, mut delay) = (replica.barrier, replica.written_by - now);
    let World { rng, faults, .. } = world;
    let mut fails_after = (delay > DELIVERY_TIMEOUT).then_some(DELIVERY_TIMEOUT);
    let mut copies = usize::from(fails_after.is_none() || rng.percent(50));
    if is_barrier && now < faults.late_barriers_until && rng.percent(60) {
        delay += rng.millis(500, 6_000);
        fails_after = Some(rng.millis(100, 2_000));
    } else if now < faults.unsure_writes_until && rng.percent(15) {
        fails_after = Some(rng.millis(1, 800)).filter(|_| rng.percent(90));
        delay += rng.millis(0, 2_500) * i64::from(rng.percent(70));
        copies = rng.of(&[0, 1, 1, 1, 2]);
    }
    for record in std::iter::repeat_n(record, copies) {
        world.after(delay, move |world| append_journal(world, writer.partition, record));
    }
    if let Some(delay) = fails_after {
        master::give_later(world, writer, delay, Input::WriteFailed { barrier });
    }
}

pub fn append_journal(world: &mut World, partition: usize, record: Vec<u8>) {
    let (own, appended) = (&mut world.partitions[partition], START_TIME + world.now);
    own.oracle.read(own.kafka.journal_end(), appended, &record);
    own.kafka.journal.push((appended, record));
    let new_waits = std::mem::take(&mut own.oracle.new_waits);
    for job in std::mem::take(&mut own.oracle.decided_ahead) {
        workload::race_a_run_decided_ahead(world, partition, &job);
    }
    new_waits.into_iter().for_each(|(run, step)| answers::aim_at(world, partition, run, step));
    for pid in world.master_pids() {
        fetch_journal(world, Member { pid, partition });
    }
}

pub fn fetch_journal(world: &mut World, reader: Member) {
    if std::mem::replace(&mut world.replica(reader).fetching, true) {
        return;
    }
    let lag = if world.replica(reader).is_busy() { 0 } else { world.rng.millis(0, 400) };
    let delay = world.transit(JOURNAL_BROKERS[reader.partition], reader.pid) + lag;
    world.on(reader.pid, delay, move |world| read_journal(world, reader));
}

fn read_journal(world: &mut World, reader: Member) {
    let (now, kafka) = (world.clocks(reader.pid), &world.partitions[reader.partition].kafka);
    let master = world.masters.get_mut(&reader.pid).expect("it is running");
    let Replica { node, fetching, .. } = &mut master.replicas[reader.partition];
    let is_behind_a_trim = node.position().offset < kafka.starts.journal as i64;
    if is_behind_a_trim {
        let snapshot = snapshots::newest(kafka).expect("a trimmed journal has a snapshot");
        node.step(now, Input::Restore(Box::new(snapshot)));
    }
    let (from, end) = (node.position().offset, kafka.journal_end());
    let to = if world.rng.percent(10) { end.min(from + 1) } else { end };
    for offset in from..to {
        let (appended, payload) = kafka.journal[offset as usize].clone();
        node.step(now, Input::Journal { offset, appended: Some(appended), payload });
    }
    *fetching = false;
    if to > from {
        world.replica(reader).election.journal_moved = now.mono;
    }
    if is_behind_a_trim {
        world.count("restores behind a trim");
    }
    damage::check_reader(world, reader);
    if to < end {
        fetch_journal(world, reader);
    }
    world.run_soon(reader, master::run);
}

/// Publishes until it is delivered, or the worker dies with it in its producer.
pub fn publish_reports(
    world: &mut World,
    worker: Member,
    reports: Vec<Report>,
    delivered: impl FnOnce(&mut World) + 'static,
) {
    let Member { pid, partition } = worker;
    if let wait @ 1.. = world.blocked(pid, KAFKA) {
        return world
            .on(pid, wait, move |world| publish_reports(world, worker, reports, delivered));
    }
    let delay = world.latency();
    world.after(delay, move |world| {
        reports.iter().for_each(|it| oracle::handlers::reported(world.oracle(partition), it));
        let payload = Reports { reports }.encode_to_vec();
        if let Some(other) = isolation::misroute(world, partition, "reports on the wrong topic") {
            world.partitions[other].kafka.results.push(payload.clone());
            fetch_inputs(world, other);
        }
        let copies = if world.rng.percent(5) { 2 } else { 1 };
        world.partitions[partition].kafka.results.extend(std::iter::repeat_n(payload, copies));
        fetch_inputs(world, partition);
        delivered(world);
    });
}

/// Wakes the readers of a partition's `results` and `submit`.
pub fn fetch_inputs(world: &mut World, partition: usize) {
    for pid in world.master_pids() {
        let reader = Member { pid, partition };
        if let Some(leadership) = &mut world.replica(reader).leadership
            && !std::mem::replace(&mut leadership.fetching, true)
        {
            let (epoch, delay) = (leadership.epoch, world.transit(RESULTS_BROKER, pid));
            world.on(pid, delay, move |world| read_inputs(world, reader, epoch));
        }
    }
}

fn read_inputs(world: &mut World, reader: Member, epoch: u64) {
    let now = world.clocks(reader.pid);
    world.oracle(reader.partition).clock_read(now.wall);
    let kafka = &world.partitions[reader.partition].kafka;
    let master = world.masters.get_mut(&reader.pid).expect("it is running");
    let Replica { node, leadership, .. } = &mut master.replicas[reader.partition];
    let Some(next) = leadership.as_mut().filter(|it| it.epoch == epoch) else { return };
    next.fetching = false;
    while let Some(payload) = kafka.results.get(next.results as usize).cloned() {
        node.step(now, Input::Results { offset: next.results, payload });
        next.results += 1;
    }
    while node.takes_submissions()
        && let Some(payload) = kafka.submit.get(next.submit as usize).cloned()
    {
        node.step(now, Input::Submit { offset: next.submit, payload });
        next.submit += 1;
    }
    // A reader that reconnects gives some messages again.
    if world.rng.percent(5) {
        (next.results, next.submit) = ((next.results - 1).max(0), (next.submit - 1).max(0));
    }
    world.run_soon(reader, master::run);
}

pub fn publish_reject(world: &mut World, leader: Member, offset: i64) {
    let delay = world.transit(leader.pid, KAFKA);
    world.on(leader.pid, delay, move |world| {
        let own = &mut world.partitions[leader.partition];
        own.oracle.submissions.reject_published(offset);
        own.kafka.rejects.insert(offset);
        let delay = world.transit(KAFKA, leader.pid);
        master::give_later(world, leader, delay, Input::RejectSent { offset });
    });
}
