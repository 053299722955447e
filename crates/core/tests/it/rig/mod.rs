//! One master on a journal that commits at once, with workers that do as a test says.
//!
//! Tests reach the core's clock and views only through here. This file has the master, the clock
//! and the workers; `commands` has what users ask, and `views` what they are shown.

mod commands;
mod direct;
mod facts;
pub mod steps;
mod views;

use std::collections::{BTreeMap, BTreeSet};

use duely_core::{Config, Effect, Input, LinkId, Node, Now, SnapshotReader};
use duely_proto::fence::Pen;
use duely_proto::store::{Batch, Event, event};
use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::{self, Ending, Grant, Ticket, from_worker, report, to_worker};
use duely_proto::{RunId, formats, frame, limits};
use prost::Message;

pub use commands::{
    after, apply_request, delete, keyed, maintenance, pause, set_limit, submission,
};

pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
/// By then a dead worker's attempts are lost, under the default `lost_after`.
pub const UNTIL_LOST: i64 = 10 * SECOND;

pub struct Rig {
    pub node: Node,
    now: Now,
    pub journal: Vec<Vec<u8>>,
    /// Records are kept here instead of being committed, while this is set.
    pub stalled: Option<Vec<Vec<u8>>>,
    /// The effects that the rig itself does not act on.
    pub effects: Vec<Effect>,
    /// The workers that heartbeat and are in etcd, each with the claims that it lists.
    pub alive: BTreeMap<u64, Vec<u64>>,
    pub etcd_is_up: bool,
    /// Who makes the requests.
    pub actor: &'static str,
    /// The format that workers say they know.
    pub worker_format: u32,
    /// Its caps and `resizable` go into every hello.
    pub hello_extras: wire::Hello,
    infos: BTreeMap<u64, wire::WorkerInfo>,
    declarations: BTreeMap<u64, duely_proto::direct::Declaration>,
    /// Each queue's dispatch events that have not been declared void.
    tickets: BTreeMap<String, Vec<Ticket>>,
    counter: u64,
    results: i64,
    submitted: i64,
}

impl Rig {
    /// A leader, at noon UTC on Monday 2025-01-06.
    pub fn new() -> Rig {
        let mut rig = Rig {
            node: node(0),
            now: Now { wall: time("2025-01-06T12:00:00Z"), mono: 0 },
            journal: Vec::new(),
            stalled: None,
            effects: Vec::new(),
            alive: BTreeMap::new(),
            etcd_is_up: true,
            actor: "test",
            worker_format: formats::NEWEST,
            hello_extras: <_>::default(),
            infos: BTreeMap::new(),
            declarations: BTreeMap::new(),
            tickets: BTreeMap::new(),
            counter: 0,
            results: 0,
            submitted: 0,
        };
        rig.send(Input::Elected);
        rig
    }

    pub fn with(yaml: &str) -> Rig {
        let mut rig = Rig::new();
        rig.apply(yaml);
        rig
    }

    /// Adds the workers numbered from 1 to `workers`.
    pub fn and_workers(mut self, workers: u64, slots: u32) -> Rig {
        (1..=workers).for_each(|worker| self.join(worker, slots));
        self
    }

    /// The wall clock, in Unix microseconds.
    pub fn wall(&self) -> i64 {
        self.now.wall
    }

    /// Moves the wall clock alone.
    pub fn step_clock(&mut self, span: i64) {
        self.now.wall += span;
    }

    fn elapse(&mut self, span: i64) {
        self.now = Now { wall: self.now.wall + span, mono: self.now.mono + span };
    }

    /// Gives the master an input, and does not yet let it act.
    pub fn step(&mut self, input: Input) {
        self.node.step(self.now, input);
    }

    pub fn send(&mut self, input: Input) {
        self.step(input);
        self.settle();
    }

    fn next_wake(&self) -> Option<i64> {
        self.node.next_wake(self.now)
    }

    fn settle(&mut self) {
        loop {
            let effects = self.node.flush(self.now);
            if effects.is_empty() && self.next_wake() != Some(0) {
                return;
            }
            effects.into_iter().for_each(|effect| self.carry_out(effect));
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        let input = match effect {
            Effect::Append(record) => match &mut self.stalled {
                Some(stalled) => return stalled.push(record),
                None => return self.append(record),
            },
            Effect::ProbeJournal(probe) => {
                Input::JournalEnd { probe, end: self.journal.len() as i64 }
            }
            Effect::ConfirmKey(probe) => Input::KeyConfirmed { probe, held: true },
            Effect::ProbeResults(probe) => Input::ResultsEnd { probe, end: self.results },
            other => {
                self.track_tickets(&other);
                return self.effects.push(other);
            }
        };
        self.step(input);
    }

    fn track_tickets(&mut self, effect: &Effect) {
        let (queue, oldest_valid) = match effect {
            Effect::Dispatch { queue, events, .. } => {
                let tickets = events.iter().filter_map(|event| event.ticket);
                return self.tickets.entry(queue.clone()).or_default().extend(tickets);
            }
            Effect::SkipVoidTickets { queue, oldest_valid, .. } => (queue, *oldest_valid),
            Effect::Send { link, message } => match message.kind {
                Some(to_worker::Kind::Ack(wire::HeartbeatAck { floor: Some(oldest), .. })) => {
                    if self.infos[&link.0].direct {
                        return;
                    }
                    (&self.infos[&link.0].queue, oldest)
                }
                _ => return,
            },
            _ => return,
        };
        let order = |ticket: &Ticket| (ticket.epoch, ticket.number);
        let tickets = self.tickets.entry(queue.clone()).or_default();
        tickets.retain(|ticket| order(ticket) >= order(&oldest_valid));
    }

    pub fn append(&mut self, payload: Vec<u8>) {
        let (offset, appended) = (self.journal.len() as i64, Some(self.wall()));
        self.journal.push(payload.clone());
        self.step(Input::Journal { offset, appended, payload });
    }

    /// Another writer begins an epoch, and commits these events.
    pub fn forge(&mut self, events: Vec<event::Kind>) {
        let events = events.into_iter().map(|kind| Event { kind: Some(kind) }).collect();
        let (mut pen, barrier) = Pen::open(0, self.node.position().epoch + 1, 77, <_>::default());
        self.append(barrier);
        for record in pen.write(&Batch { time_us: self.wall(), events }.encode_to_vec()) {
            self.append(record);
        }
    }

    /// Lets time pass, with heartbeats and reads of the roster as they would come.
    pub fn wait(&mut self, mut span: i64) {
        while span > 0 {
            let until_beat = 250 * MILLI - self.now.mono % (250 * MILLI);
            let step = span.min(until_beat).min(self.next_wake().unwrap_or(span));
            self.elapse(step);
            span -= step;
            if step == until_beat {
                let roster = self.etcd_is_up.then(|| self.alive.keys().copied().collect());
                self.step(Input::Roster(roster));
                for (worker, claims) in self.alive.clone() {
                    let beat =
                        wire::Heartbeat { claims, last_claim: self.counter, ..<_>::default() };
                    self.say(worker, from_worker::Kind::Heartbeat(beat));
                }
            }
            self.settle();
        }
    }

    /// Another master takes over after this long, from a snapshot that must equal a replay.
    pub fn fail_over(&mut self, downtime: i64) {
        self.wait(20 * MILLI);
        self.elapse(downtime);
        self.take_over();
    }

    pub fn take_over(&mut self) {
        self.counter += 1;
        self.replace_master(node(self.counter));
        let (mut reader, snapshot) = (SnapshotReader::new(), self.node.snapshot().unwrap());
        let mut chunks =
            snapshot.chunks(1).map(|chunk| frame::decode(frame::SNAPSHOT, &chunk).unwrap());
        let restored = chunks.find_map(|chunk| reader.push(chunk).unwrap()).unwrap();
        assert_eq!(restored, snapshot);
        self.node = node(self.counter);
        self.step(Input::Restore(Box::new(restored)));
        self.send(Input::Elected);
        self.alive.clone().into_keys().for_each(|worker| self.hello(worker));
    }

    /// Replaces the master with one that reads the whole journal.
    pub fn replace_master(&mut self, node: Node) {
        self.node = node;
        for (payload, offset) in self.journal.clone().into_iter().zip(0..) {
            self.step(Input::Journal { offset, appended: None, payload });
        }
    }

    pub fn join(&mut self, id: u64, slots: u32) {
        self.join_as(id, slots, |_| ());
    }

    pub fn join_queue(&mut self, id: u64, slots: u32, queue: &str) {
        self.join_as(id, slots, |worker| worker.queue = queue.into());
    }

    /// Adds a worker that differs from the usual one: `w1` and so on, with `noop` and `http`.
    pub fn join_as(&mut self, id: u64, slots: u32, change: impl FnOnce(&mut wire::WorkerInfo)) {
        let mut info = wire::WorkerInfo {
            id,
            name: format!("w{id}"),
            namespace: "default".into(),
            queue: "default".into(),
            slots,
            handlers: vec!["handler:noop".into(), "http".into()],
            lease_ttl_us: 3 * SECOND,
            ..<_>::default()
        };
        change(&mut info);
        self.infos.insert(id, info);
        self.alive.insert(id, Vec::new());
        self.hello(id);
    }

    pub fn kill(&mut self, worker: u64) {
        self.alive.remove(&worker);
        self.send(Input::LinkClosed(LinkId(worker)));
    }

    /// The worker says goodbye, and exits.
    pub fn leave(&mut self, worker: u64) {
        self.say(worker, from_worker::Kind::Goodbye(wire::Goodbye {}));
        self.kill(worker);
    }

    /// The worker closes its link, and opens another to say something else of itself.
    pub fn relink(&mut self, worker: u64, change: impl FnOnce(&mut wire::WorkerInfo)) {
        self.send(Input::LinkClosed(LinkId(worker)));
        change(self.infos.get_mut(&worker).unwrap());
        self.hello(worker);
    }

    fn hello(&mut self, worker: u64) {
        let declaration = self.declarations.get(&worker).cloned().map(Box::new);
        let hello = wire::Hello {
            worker: Some(self.infos[&worker].clone()),
            stream: 1,
            declaration,
            format: self.worker_format,
            ..self.hello_extras.clone()
        };
        self.say(worker, from_worker::Kind::Hello(hello));
    }

    pub fn say(&mut self, worker: u64, kind: from_worker::Kind) {
        let message = wire::FromWorker { kind: Some(kind) };
        self.send(Input::Link { link: LinkId(worker), message });
    }

    pub fn claim(&mut self, worker: u64) -> Option<Grant> {
        self.counter += 1;
        self.claim_as(worker, self.counter)
    }

    /// The id that [`Rig::claim`] has just used.
    pub fn last_claim(&self) -> u64 {
        self.counter
    }

    pub fn claim_as(&mut self, worker: u64, id: u64) -> Option<Grant> {
        self.send_claim(worker, wire::Claim { id, ..wire::Claim::default() })
    }

    /// Claims for a slot that is kept for the fast lane.
    pub fn claim_fast(&mut self, worker: u64) -> Option<Grant> {
        self.counter += 1;
        self.send_claim(worker, wire::Claim { id: self.counter, fast_only: true, ..<_>::default() })
    }

    fn send_claim(&mut self, worker: u64, claim: wire::Claim) -> Option<Grant> {
        self.effects.clear();
        self.say(worker, from_worker::Kind::Claims(wire::Claims { claims: vec![claim] }));
        let grant = self.sent().into_iter().find_map(|message| match message {
            to_worker::Kind::Answers(mut answers) => answers.grants.pop(),
            _ => None,
        });
        self.alive.entry(worker).or_default().extend(grant.as_ref().map(|grant| grant.claim));
        grant
    }

    /// Claims until the worker is refused.
    pub fn claim_all(&mut self, worker: u64) -> Vec<Grant> {
        self.claim_up_to(worker, usize::MAX)
    }

    pub fn claim_up_to(&mut self, worker: u64, count: usize) -> Vec<Grant> {
        std::iter::from_fn(|| self.claim(worker)).take(count).collect()
    }

    /// What has gone to workers since the last look or claim.
    pub fn sent(&mut self) -> Vec<to_worker::Kind> {
        let message = |effect| match effect {
            Effect::Send { message, .. } => message.kind,
            _ => None,
        };
        self.effects.drain(..).filter_map(message).collect()
    }

    /// How many grants and refusals are among that.
    pub fn answers(&mut self) -> (usize, usize) {
        self.sent().into_iter().fold((0, 0), |(grants, refusals), message| match message {
            to_worker::Kind::Answers(it) => (grants + it.grants.len(), refusals + it.refused.len()),
            _ => (grants, refusals),
        })
    }

    /// The claims among that which were ordered to stop, sorted.
    pub fn kill_orders(&mut self) -> Vec<u64> {
        let claims = |message| match message {
            to_worker::Kind::Kill(kill) => kill.claims,
            _ => Vec::new(),
        };
        // An order may be repeated.
        Vec::from_iter(BTreeSet::from_iter(self.sent().into_iter().flat_map(claims)))
    }

    /// The queue's consumer lag, a second from now: its dispatch events that are not void.
    pub fn lag(&mut self, queue: &str) -> usize {
        self.wait(SECOND);
        self.tickets.get(queue).map_or(0, Vec::len)
    }

    /// Puts a report on `results`, and gives the input that the leader will read it as.
    pub fn publish(&mut self, grant: &Grant, kind: report::Kind) -> Input {
        let reports = vec![wire::Report { attempt: grant.attempt.clone(), kind: Some(kind) }];
        self.results += 1;
        Input::Results {
            offset: self.results - 1,
            payload: wire::Reports { reports }.encode_to_vec(),
        }
    }

    pub fn report(&mut self, grant: &Grant, kind: report::Kind) {
        let input = self.publish(grant, kind);
        self.send(input);
    }

    pub fn end(&mut self, grant: &Grant, ending: Ending) {
        self.report(grant, outcome(ending));
    }

    pub fn end_with(&mut self, grant: &Grant, ending: Ending, outcome: wire::Outcome) {
        let outcome = wire::Outcome { ending: ending.into(), ..outcome };
        self.report(grant, report::Kind::Outcome(outcome));
    }

    pub fn succeed(&mut self, grant: &Grant, result: &str) {
        let outcome = wire::Outcome { result: result.into(), ..<_>::default() };
        self.end_with(grant, Ending::Succeeded, outcome);
    }

    /// A split writes these items, and has not ended yet. Gives how many there are.
    pub fn write_items(&mut self, grant: &Grant, items: impl Iterator<Item: ToString>) -> u32 {
        let items: Vec<String> = items.map(|item| item.to_string()).collect();
        for (chunk, first) in
            items.chunks(limits::CHUNK_ITEMS).zip((0..).step_by(limits::CHUNK_ITEMS))
        {
            self.report(grant, report::Kind::Items(wire::Items { first, items: chunk.to_vec() }));
        }
        items.len() as u32
    }

    /// The worker claims a split, which writes these items and succeeds.
    pub fn split(&mut self, worker: u64, items: impl Iterator<Item: ToString>) {
        let grant = self.claim(worker).expect("a split to be ready");
        assert_eq!(grant.phase(), wire::Phase::Split);
        let items = self.write_items(&grant, items);
        self.end_with(&grant, Ending::Succeeded, wire::Outcome { items, ..<_>::default() });
    }

    /// The worker runs tasks to success, one at a time, until none is ready. Gives them in order.
    pub fn run_all(&mut self, worker: u64) -> Vec<Grant> {
        let run_one = || {
            let grant = self.claim(worker)?;
            self.end(&grant, Ending::Succeeded);
            Some(grant)
        };
        std::iter::from_fn(run_one).collect()
    }

    /// Lets time pass while a worker runs everything to success.
    pub fn work(&mut self, worker: u64, span: i64) {
        for _ in 0..span / (250 * MILLI) {
            self.wait(250 * MILLI);
            self.run_all(worker);
        }
    }
}

pub fn node(number: u64) -> Node {
    let me = wire::MasterInfo { id: number + 1, name: format!("m{number}"), ..<_>::default() };
    Node::new(Config { me, ..Config::default() }, [number as u8; 32], None)
}

pub fn outcome(ending: Ending) -> report::Kind {
    report::Kind::Outcome(wire::Outcome { ending: ending.into(), ..wire::Outcome::default() })
}

pub fn time(text: &str) -> i64 {
    duely_spec::parse_time(text).unwrap()
}

pub fn run_of(grant: &Grant) -> RunId {
    RunId(grant.attempt.as_ref().unwrap().run)
}

pub fn runs_of(grants: &[Grant]) -> Vec<RunId> {
    grants.iter().map(run_of).collect()
}

pub fn jobs_of(grants: &[Grant]) -> Vec<&str> {
    grants.iter().map(|grant| grant.job.as_str()).collect()
}

pub fn tasks_of(grants: &[Grant]) -> Vec<&str> {
    grants.iter().map(|grant| grant.task_name.as_str()).collect()
}

pub fn sorted<T: Ord>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut values = Vec::from_iter(values);
    values.sort();
    values
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in: {text}");
    }
}
