//! One master on a journal that commits at once, with workers that do as a test says.

use std::collections::BTreeMap;

use duely_core::{CheckedApply, Command, Config, Effect, Input, LinkId, Node, Now};
use duely_core::{Finished, Refusal, Reply, RequestId, SnapshotReader};
use duely_proto::fence::{Fence, Pen, Read};
use duely_proto::store::{Batch, Event, event};
use duely_proto::time::{MILLI, Micros, SECOND};
use duely_proto::wire::{self, Ending, Grant, from_worker, report, to_worker};
use duely_proto::{RunId, formats, frame, v1};
use prost::Message;

pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;

pub struct Rig {
    pub node: Node,
    pub now: Now,
    pub journal: Vec<Vec<u8>>,
    /// Records are kept here instead of being committed, while this is set.
    pub stalled: Option<Vec<Vec<u8>>>,
    /// The effects that the rig itself does not act on.
    pub effects: Vec<Effect>,
    /// The workers that heartbeat and are in etcd, each with the claims that it lists.
    pub alive: BTreeMap<u64, Vec<u64>>,
    pub etcd_is_up: bool,
    infos: BTreeMap<u64, wire::WorkerInfo>,
    counter: u64,
    results: i64,
    submitted: i64,
}

impl Rig {
    /// A leader, at noon UTC on 2025-01-06.
    pub fn new() -> Rig {
        let wall = duely_spec::parse_time("2025-01-06T12:00:00Z").unwrap();
        let mut rig = Rig {
            node: node(0),
            now: Now { wall, mono: 0 },
            journal: Vec::new(),
            stalled: None,
            effects: Vec::new(),
            alive: BTreeMap::new(),
            etcd_is_up: true,
            infos: BTreeMap::new(),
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

    pub fn send(&mut self, input: Input) {
        self.node.step(self.now, input);
        self.settle();
    }

    fn settle(&mut self) {
        loop {
            let effects = self.node.flush(self.now);
            if effects.is_empty() && self.node.next_wake(self.now) != Some(0) {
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
            other => return self.effects.push(other),
        };
        self.node.step(self.now, input);
    }

    pub fn append(&mut self, payload: Vec<u8>) {
        let (offset, appended) = (self.journal.len() as i64, Some(self.now.wall));
        self.journal.push(payload.clone());
        self.node.step(self.now, Input::Journal { offset, appended, payload });
    }

    /// Another writer begins an epoch, and commits these events.
    pub fn forge(&mut self, events: Vec<event::Kind>) {
        let events = events.into_iter().map(|kind| Event { kind: Some(kind) }).collect();
        let (mut pen, barrier) = Pen::open(0, self.node.position().epoch + 1, 77, <_>::default());
        self.append(barrier);
        for record in pen.write(&Batch { time_us: self.now.wall, events }.encode_to_vec()) {
            self.append(record);
        }
    }

    /// Lets time pass, with heartbeats and reads of the roster as they would come.
    pub fn wait(&mut self, span: i64) {
        let end = self.now.mono + span;
        while self.now.mono < end {
            let beat = (self.now.mono / (250 * MILLI) + 1) * 250 * MILLI;
            let wake = self.node.next_wake(self.now).map_or(end, |wait| self.now.mono + wait);
            let step = end.min(beat).min(wake) - self.now.mono;
            self.now = Now { wall: self.now.wall + step, mono: self.now.mono + step };
            if self.now.mono == beat {
                let roster = self.etcd_is_up.then(|| self.alive.keys().copied().collect());
                self.node.step(self.now, Input::Roster(roster));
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
        self.now = Now { wall: self.now.wall + downtime, mono: self.now.mono + downtime };
        self.take_over();
    }

    pub fn take_over(&mut self) {
        self.counter += 1;
        let mut replayed = node(self.counter);
        for (payload, offset) in self.journal.iter().cloned().zip(0..) {
            replayed.step(self.now, Input::Journal { offset, appended: None, payload });
        }
        let (mut reader, snapshot) = (SnapshotReader::new(), replayed.snapshot().unwrap());
        let mut chunks =
            snapshot.chunks(1).map(|chunk| frame::decode(frame::SNAPSHOT, &chunk).unwrap());
        let restored = chunks.find_map(|chunk| reader.push(chunk).unwrap()).unwrap();
        assert_eq!(restored, snapshot);
        self.node = node(self.counter);
        self.node.step(self.now, Input::Restore(Box::new(restored)));
        self.send(Input::Elected);
        self.alive.clone().into_keys().for_each(|worker| self.hello(worker));
    }

    pub fn ask(&mut self, command: Command) -> Result<Reply, Refusal> {
        self.request(command);
        self.reply().expect("a reply")
    }

    pub fn request(&mut self, command: Command) {
        self.send(Input::Request { id: RequestId(0), actor: "test".into(), command });
    }

    pub fn reply(&mut self) -> Option<Result<Reply, Refusal>> {
        match self.effects.extract_if(.., |effect| matches!(effect, Effect::Reply { .. })).next()? {
            Effect::Reply { result, .. } => Some(result),
            _ => None,
        }
    }

    pub fn apply(&mut self, yaml: &str) -> Vec<v1::Change> {
        self.try_apply(apply_request(yaml)).unwrap()
    }

    pub fn try_apply(&mut self, request: v1::ApplyRequest) -> Result<Vec<v1::Change>, Refusal> {
        match self.ask(Command::Apply(CheckedApply::new(request).unwrap()))? {
            Reply::Applied(response) => Ok(response.changes),
            other => panic!("apply gave {other:?}"),
        }
    }

    /// Says that these masters are alive beside this one, each with the newest format that it knows.
    pub fn list_masters(&mut self, others: &[(&str, u32)]) {
        let me = self.node.last_leader().unwrap().clone();
        let other = |(name, format): &(&str, u32)| wire::MasterInfo {
            name: name.to_string(),
            format: *format,
            ..<_>::default()
        };
        let me = wire::MasterInfo { format: formats::NEWEST, ..me };
        self.ask(Command::MastersListed(others.iter().map(other).chain([me]).collect())).unwrap();
    }

    pub fn set_quotas(&mut self, quotas: v1::Namespace) {
        self.list_masters(&[]);
        self.ask(Command::PutNamespace(v1::Namespace { name: "default".into(), ..quotas }))
            .unwrap();
    }

    /// The warnings that a command gets.
    pub fn warnings(&mut self, command: Command) -> Vec<String> {
        match self.ask(command).unwrap() {
            Reply::Warned(warnings) => warnings,
            _ => Vec::new(),
        }
    }

    pub fn cancel(&mut self, run: RunId) {
        let target = Some(v1::cancel_request::Target::Id(run.to_string()));
        self.ask(Command::Cancel(v1::CancelRequest { target, ..<_>::default() })).unwrap();
    }

    /// The run as history has it, if it has finished.
    fn as_finished(&mut self, run: RunId) -> Finished {
        let runs = self.ends().into_iter().filter(|ended| ended.id == run.0);
        let runs = runs.filter(|_| !self.node.state().has_run(run)).collect();
        Finished { epoch: self.node.position().epoch, runs }
    }

    pub fn retry(&mut self, run: RunId) -> Result<Reply, Refusal> {
        let runs = self.as_finished(run);
        self.ask(Command::Retry { namespace: String::new(), runs })
    }

    pub fn mark(&mut self, run: RunId, task: &str, state: v1::RunState) -> Result<Reply, Refusal> {
        let (id, task, state) = (run.to_string(), task.into(), state.into());
        let request = v1::MarkRequest { id, task, state, ..<_>::default() };
        let finished = self.as_finished(run);
        self.ask(Command::Mark { request, finished })
    }

    /// Puts a submission of this job on the `submit` topic.
    pub fn produce(&mut self, namespace: &str, job: &str) {
        let run = v1::Submission { job: job.into(), ..<_>::default() };
        let kind = Some(v1::submit_message::Kind::Submit(run));
        let payload = v1::SubmitMessage { namespace: namespace.into(), kind }.encode_to_vec();
        self.submitted += 1;
        self.send(Input::Submit { offset: self.submitted - 1, payload });
    }

    pub fn pending(&self) -> u64 {
        self.node.state().counts("default").pending_runs
    }

    pub fn submit(&mut self, job: &str, params: &[(&str, &str)]) -> RunId {
        match self.ask(submission(job, params)) {
            Ok(Reply::Submitted(response)) => RunId::parse(&response.runs[0].id).unwrap(),
            other => panic!("submit gave {other:?}"),
        }
    }

    pub fn join(&mut self, id: u64, slots: u32) {
        self.join_queue(id, slots, "default");
    }

    pub fn join_queue(&mut self, id: u64, slots: u32, queue: &str) {
        let (name, handlers) = (format!("w{id}"), vec!["handler:noop".into(), "http".into()]);
        let (namespace, queue, lease_ttl_us) = ("default".into(), queue.into(), 3 * SECOND);
        let info = wire::WorkerInfo {
            id,
            name,
            namespace,
            queue,
            slots,
            handlers,
            lease_ttl_us,
            ..<_>::default()
        };
        self.infos.insert(id, info);
        self.alive.insert(id, Vec::new());
        self.hello(id);
    }

    pub fn kill(&mut self, worker: u64) {
        self.alive.remove(&worker);
        self.send(Input::LinkClosed(LinkId(worker)));
    }

    fn hello(&mut self, worker: u64) {
        let hello = wire::Hello { worker: Some(self.infos[&worker].clone()), stream: 1 };
        self.say(worker, from_worker::Kind::Hello(hello));
    }

    fn say(&mut self, worker: u64, kind: from_worker::Kind) {
        self.send(Input::Link {
            link: LinkId(worker),
            message: wire::FromWorker { kind: Some(kind) },
        });
    }

    pub fn claim(&mut self, worker: u64) -> Option<Grant> {
        self.counter += 1;
        self.claim_as(worker, self.counter)
    }

    pub fn claim_as(&mut self, worker: u64, id: u64) -> Option<Grant> {
        self.effects.clear();
        let claims = vec![wire::Claim { id, ..wire::Claim::default() }];
        self.say(worker, from_worker::Kind::Claims(wire::Claims { claims }));
        let grant = self.effects.drain(..).find_map(|effect| match effect {
            Effect::Send {
                message: wire::ToWorker { kind: Some(to_worker::Kind::Answers(mut answers)) },
                ..
            } => answers.grants.pop(),
            _ => None,
        });
        self.alive.entry(worker).or_default().extend(grant.as_ref().map(|grant| grant.claim));
        grant
    }

    /// How many grants and refusals have gone to workers since the last look.
    pub fn answers(&mut self) -> (usize, usize) {
        self.effects.drain(..).fold((0, 0), |(grants, refusals), effect| match effect {
            Effect::Send {
                message: wire::ToWorker { kind: Some(to_worker::Kind::Answers(answers)) },
                ..
            } => (grants + answers.grants.len(), refusals + answers.refused.len()),
            _ => (grants, refusals),
        })
    }

    /// Claims until the worker is refused.
    pub fn claim_all(&mut self, worker: u64) -> Vec<Grant> {
        std::iter::from_fn(|| self.claim(worker)).collect()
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

    pub fn end(&mut self, grant: &Grant, ending: Ending) {
        let input = self.publish(grant, outcome(ending));
        self.send(input);
    }

    pub fn succeed(&mut self, grant: &Grant, result: &str) {
        let (ending, result) = (Ending::Succeeded.into(), result.into());
        let outcome = wire::Outcome { ending, result, ..<_>::default() };
        let input = self.publish(grant, report::Kind::Outcome(outcome));
        self.send(input);
    }

    /// Lets time pass while a worker runs everything to success.
    pub fn work(&mut self, worker: u64, span: i64) {
        for _ in 0..span / (250 * MILLI) {
            self.wait(250 * MILLI);
            while let Some(grant) = self.claim(worker) {
                self.end(&grant, Ending::Succeeded);
            }
        }
    }

    pub fn why(&self, subject: impl ToString) -> String {
        self.explain(subject).cause
    }

    pub fn explain(&self, subject: impl ToString) -> v1::Explanation {
        self.node.leader().unwrap().why("default", &subject.to_string(), self.now).unwrap()
    }

    /// Each finding as its level, its cause and its subject.
    pub fn findings(&self) -> Vec<String> {
        let line = |it: v1::Finding| {
            format!("{:?} {} {} {}", it.level(), it.cause, it.subject_kind, it.subject)
        };
        self.node.leader().unwrap().findings("default", self.now).into_iter().map(line).collect()
    }

    /// A finished run.
    pub fn ended(&mut self, run: RunId) -> v1::Run {
        self.as_finished(run).runs.pop().expect("it has finished").run.unwrap()
    }

    /// The finished runs, as history would hold them.
    pub fn finished(&mut self) -> Vec<v1::Run> {
        self.ends().into_iter().map(|ended| ended.run.unwrap()).collect()
    }

    pub fn ends(&mut self) -> Vec<duely_proto::store::RunEnded> {
        self.ask(Command::Sync).unwrap();
        let (mut fence, mut runs) = (Fence::default(), BTreeMap::new());
        for (record, offset) in self.journal.iter().zip(0..) {
            let Ok(Read::Batch { batch, .. }) = fence.read(offset, record) else { continue };
            for event in batch.decode().unwrap().events {
                if let Some(event::Kind::RunEnded(ended)) = event.kind {
                    runs.insert(ended.id, *ended);
                }
            }
        }
        runs.into_values().collect()
    }

    /// Each finished run as its due time of day and its state, and how many instants it stands for.
    pub fn transcript(&mut self) -> Vec<String> {
        let line = |run: v1::Run| {
            let many = if run.instants > 1 { format!(" x{}", run.instants) } else { String::new() };
            format!(
                "{} {}{many}",
                &duely_spec::format_time(run.due.micros())[11..19],
                run.state().word()
            )
        };
        self.finished().into_iter().map(line).collect()
    }
}

pub fn node(number: u64) -> Node {
    let me = wire::MasterInfo { id: number + 1, name: format!("m{number}"), ..<_>::default() };
    Node::new(Config { me, ..Config::default() }, [number as u8; 32], None)
}

pub fn apply_request(yaml: &str) -> v1::ApplyRequest {
    let file = duely_spec::parse("jobs.yaml", yaml.as_bytes()).unwrap();
    v1::ApplyRequest { jobs: file.jobs, calendars: file.calendars, ..<_>::default() }
}

pub fn pause(name: &str, note: &str) -> v1::PauseRequest {
    v1::PauseRequest { name: name.into(), note: note.into(), ..<_>::default() }
}

pub fn set_limit(name: &str, value: u32) -> Command {
    Command::SetLimit(v1::SetLimitRequest {
        name: name.into(),
        value: Some(value),
        ..<_>::default()
    })
}

pub fn outcome(ending: Ending) -> report::Kind {
    report::Kind::Outcome(wire::Outcome { ending: ending.into(), ..wire::Outcome::default() })
}

pub fn submission(job: &str, params: &[(&str, &str)]) -> Command {
    let params = params.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let runs = vec![v1::Submission { job: job.into(), params, ..v1::Submission::default() }];
    Command::Submit(v1::SubmitRequest { namespace: String::new(), runs })
}
