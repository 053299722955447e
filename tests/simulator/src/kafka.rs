//! The `journal`, `results`, `submit` and `rejects` topics.

use std::collections::{BTreeMap, BTreeSet};

use duely_core::Input;
use duely_proto::frame;
use duely_proto::store::Record;
use duely_proto::time::SECOND;
use duely_proto::wire::{Report, Reports};
use prost::Message;

use crate::world::{DAWN, KAFKA, Pid, RESULTS, World};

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
    /// The journal is trimmed below this.
    pub start: i64,
    /// Each snapshot's chunks, whole or not.
    pub snapshots: Vec<Vec<Vec<u8>>>,
    /// How far each whole snapshot reaches.
    pub verified: BTreeSet<i64>,
    pub results: Vec<Vec<u8>>,
    pub submit: Vec<Vec<u8>>,
    /// The offsets that the messages on `rejects` name.
    pub rejects: BTreeSet<i64>,
}

impl Kafka {
    pub fn was_unreadable(&self, offset: i64) -> bool {
        let (_, record) = &self.journal[offset as usize];
        self.damaged.contains_key(&offset)
            || frame::decode::<Record>(frame::JOURNAL, record).is_err()
    }
}

impl World {
    /// A producer keeps its records in order until one fails. From then on anything may happen.
    pub fn write_journal(&mut self, pid: Pid, record: Vec<u8>, is_barrier: bool) {
        check!(record.len() <= LARGEST, "bounded", "a record of {} bytes", record.len());
        let (transit, now) = (self.transit(pid, KAFKA), self.now);
        let master = self.masters.get_mut(&pid).expect("it is running");
        master.written_by = master.written_by.max(now + transit);
        let (barrier, mut delay) = (master.barrier, master.written_by - now);
        let mut fails_after = (delay > DELIVERY_TIMEOUT).then_some(DELIVERY_TIMEOUT);
        let mut copies = usize::from(fails_after.is_none() || self.dice.percent(50));
        if is_barrier && now < self.weather.late_barriers_until && self.dice.percent(60) {
            delay += self.dice.millis(500, 6_000);
            fails_after = Some(self.dice.millis(100, 2_000));
        } else if now < self.weather.unsure_writes_until && self.dice.percent(15) {
            fails_after = Some(self.dice.millis(1, 800)).filter(|_| self.dice.percent(90));
            delay += self.dice.millis(0, 2_500) * i64::from(self.dice.percent(70));
            copies = self.dice.of(&[0, 1, 1, 1, 2]);
        }
        for record in std::iter::repeat_n(record, copies) {
            self.after(delay, |world| world.append_journal(record));
        }
        if let Some(delay) = fails_after {
            self.on(pid, delay, move |world| world.tell(pid, Input::WriteFailed { barrier }));
        }
    }

    pub fn append_journal(&mut self, record: Vec<u8>) {
        self.oracle.read(self.kafka.journal.len() as i64, DAWN + self.now, &record);
        self.kafka.journal.push((DAWN + self.now, record));
        for pid in self.masters.keys().copied().collect::<Vec<_>>() {
            self.fetch_journal(pid);
        }
    }

    pub fn fetch_journal(&mut self, pid: Pid) {
        let master = self.masters.get_mut(&pid).expect("it is running");
        if std::mem::replace(&mut master.fetching, true) {
            return;
        }
        let lag = if master.is_busy() { 0 } else { self.dice.millis(0, 400) };
        let delay = self.transit(KAFKA, pid) + lag;
        self.on(pid, delay, move |world| world.read_journal(pid));
    }

    fn read_journal(&mut self, pid: Pid) {
        let (now, end) = (self.clocks(pid), self.kafka.journal.len() as i64);
        if self.masters[&pid].node.position().offset < self.kafka.start {
            let snapshot = self.load_snapshot().expect("a trimmed journal has a snapshot");
            self.count("restores behind a trim");
            self.master(pid).node.step(now, Input::Restore(Box::new(snapshot)));
        }
        let master = self.masters.get_mut(&pid).expect("it is running");
        let from = master.node.position().offset;
        let to = if self.dice.percent(10) { end.min(from + 1) } else { end };
        for offset in from..to {
            let (appended, payload) = self.kafka.journal[offset as usize].clone();
            master.node.step(now, Input::Journal { offset, appended: Some(appended), payload });
        }
        master.fetching = false;
        self.check_damage(pid);
        if to < end {
            self.fetch_journal(pid);
        }
        self.stir(pid, World::run_master);
    }

    /// Publishes until it is delivered, or the worker dies with it in its producer.
    pub fn publish_reports(
        &mut self,
        pid: Pid,
        reports: Vec<Report>,
        delivered: impl FnOnce(&mut World) + 'static,
    ) {
        if let wait @ 1.. = self.blocked(pid, KAFKA) {
            return self.on(pid, wait, move |world| world.publish_reports(pid, reports, delivered));
        }
        let delay = self.latency();
        self.after(delay, move |world| {
            reports.iter().for_each(|report| world.oracle.reported(report));
            let copies = if world.dice.percent(5) { 2 } else { 1 };
            let payload = Reports { reports }.encode_to_vec();
            world.kafka.results.extend(std::iter::repeat_n(payload, copies));
            world.feed_leaders();
            delivered(world);
        });
    }

    /// Wakes the readers of `results` and `submit`.
    pub fn feed_leaders(&mut self) {
        let idle = self.masters.iter_mut().filter_map(|(pid, master)| {
            let term = master.term.as_mut()?;
            (!std::mem::replace(&mut term.feeding, true)).then_some((*pid, term.epoch))
        });
        for (pid, epoch) in idle.collect::<Vec<_>>() {
            let delay = self.transit(KAFKA, pid).max(self.blocked(RESULTS, pid));
            self.on(pid, delay, move |world| world.feed(pid, epoch));
        }
    }

    fn feed(&mut self, pid: Pid, epoch: u64) {
        let now = self.clocks(pid);
        self.oracle.clock_read(now.wall);
        let master = self.masters.get_mut(&pid).expect("it is running");
        let Some(term) = master.term.as_mut().filter(|term| term.epoch == epoch) else { return };
        term.feeding = false;
        while let Some(payload) = self.kafka.results.get(term.results as usize).cloned() {
            master.node.step(now, Input::Results { offset: term.results, payload });
            term.results += 1;
        }
        while master.node.takes_submissions()
            && let Some(payload) = self.kafka.submit.get(term.submit as usize).cloned()
        {
            master.node.step(now, Input::Submit { offset: term.submit, payload });
            term.submit += 1;
        }
        // A reader that reconnects gives some messages again.
        if self.dice.percent(5) {
            (term.results, term.submit) = ((term.results - 1).max(0), (term.submit - 1).max(0));
        }
        self.stir(pid, World::run_master);
    }

    pub fn publish_reject(&mut self, pid: Pid, offset: i64) {
        let delay = self.transit(pid, KAFKA);
        self.on(pid, delay, move |world| {
            world.oracle.reject_published(offset);
            world.kafka.rejects.insert(offset);
            let delay = world.transit(KAFKA, pid);
            world.on(pid, delay, move |world| world.tell(pid, Input::RejectSent { offset }));
        });
    }
}
