//! What users and operators ask for, and whether the journal bears out what they are told.

use std::collections::BTreeMap;

use duely_core::{CheckedApply, Command, Finished, Input, Refusal, RefusalKind, Reply, RequestId};
use duely_proto::time::{SECOND, duration, timestamp};
use duely_proto::v1::{
    self, JobSpec, RunState, Submission, cancel_request, submission, submit_message,
};
use duely_proto::wire::MasterInfo;
use duely_proto::{RunId, formats, limits};
use prost::Message;

use crate::jobs::{self, LIMITS, QUEUES, job_name};
use crate::world::{DAWN, Pid, World};

const TASK_NAMES: [&str; 8] = ["", "", "main", "shard-1", "map-0", "split", "s0", "s1/copy-0"];

/// What a reply is held against.
enum Expecting {
    Nothing,
    Jobs(Vec<JobSpec>),
    Runs(Vec<Submission>),
    /// The sync that precedes a change to finished runs, in this epoch.
    Synced(u64),
    Reopened,
}

#[derive(Default)]
pub struct Clients {
    last_request: u64,
    pending: BTreeMap<RequestId, (Pid, Expecting)>,
    last_input: u64,
    /// Finished runs are changed by one request at a time.
    reopening: bool,
}

impl Clients {
    pub fn are_waiting(&self) -> bool {
        !self.pending.is_empty() || self.reopening
    }
}

pub fn pause(name: &str) -> v1::PauseRequest {
    v1::PauseRequest { name: name.into(), ..<_>::default() }
}

pub fn set_limit(name: &str, value: Option<u32>) -> Command {
    Command::SetLimit(v1::SetLimitRequest { name: name.into(), value, ..<_>::default() })
}

impl World {
    pub fn begin_workload(&mut self) {
        self.after(SECOND / 10, |world| {
            let jobs =
                (0..world.weather.jobs).map(|number| jobs::job(&mut world.dice, number, DAWN));
            let mut jobs: Vec<JobSpec> = jobs.collect();
            if world.dice.percent(15) {
                jobs::tie_in_a_cycle(&mut jobs);
            }
            world.apply(jobs, true);
            if world.dice.percent(25) {
                world.set_quotas();
            }
            world.act();
        });
    }

    fn act(&mut self) {
        if self.now >= self.weather.calm_from {
            return;
        }
        let pause = self.dice.millis(0, self.weather.client_pause);
        self.after(pause, World::act);
        match self.dice.below(100) {
            0..30 => self.submit(),
            30..42 => self.submit_through_kafka(),
            42..54 => self.edit_job(),
            54..68 => self.cancel(),
            68..76 if !self.clients.reopening => {
                let leader = self
                    .any_leader()
                    .and_then(|pid| Some((pid, self.masters[&pid].node.leader()?.epoch())));
                if let Some((pid, epoch)) = leader {
                    self.clients.reopening = true;
                    self.send(pid, Command::Sync, Expecting::Synced(epoch));
                }
            }
            68..94 => self.operate(),
            _ => self.administer(),
        }
    }

    /// Any master that believes it leads, and now and then one that knows better.
    pub fn any_leader(&mut self) -> Option<Pid> {
        let strays = self.now < self.weather.calm_from && self.dice.percent(3);
        let leaders = self.masters.iter().filter(|(_, master)| strays || master.term.is_some());
        self.dice.any(leaders.map(|(pid, _)| *pid))
    }

    pub fn request(&mut self, command: Command) {
        self.expect(command, Expecting::Nothing);
    }

    fn expect(&mut self, command: Command, expecting: Expecting) {
        if let Some(pid) = self.any_leader() {
            self.send(pid, command, expecting);
        }
    }

    fn send(&mut self, pid: Pid, command: Command, expecting: Expecting) {
        self.clients.last_request += 1;
        let (id, delay) = (RequestId(self.clients.last_request), self.latency());
        self.clients.pending.insert(id, (pid, expecting));
        self.on(pid, delay, move |world| {
            trace!(world, "request {} to {pid}: {command:?}", id.0);
            world.tell(pid, Input::Request { id, actor: "sim".into(), command });
        });
    }

    pub fn abandon_requests_to(&mut self, pid: Pid) {
        let Clients { pending, reopening, .. } = &mut self.clients;
        for (_, (_, expecting)) in pending.extract_if(.., |_, (to, _)| *to == pid) {
            *reopening &= !matches!(expecting, Expecting::Synced(_) | Expecting::Reopened);
        }
    }

    pub fn take_reply(&mut self, id: RequestId, result: Result<Reply, Refusal>) {
        let Some((pid, expecting)) = self.clients.pending.remove(&id) else {
            panic!("[one-reply] request {} was answered twice", id.0);
        };
        self.count(if result.is_ok() { "requests acknowledged" } else { "requests refused" });
        match (expecting, result) {
            (Expecting::Synced(epoch), Ok(_)) => self.reopen(pid, epoch),
            (Expecting::Synced(_) | Expecting::Reopened, _) => self.clients.reopening = false,
            (Expecting::Runs(runs), Ok(Reply::Submitted(response))) => {
                runs.iter()
                    .zip(&response.runs)
                    .for_each(|(run, told)| self.oracle.run_acknowledged(run, told));
            }
            (Expecting::Runs(runs), Err(refusal)) if refusal.kind != RefusalKind::Unknown => {
                runs.iter().for_each(|run| self.oracle.run_refused(run));
            }
            (Expecting::Jobs(jobs), Ok(Reply::Applied(response))) => {
                let changes = response.changes.iter().filter(|change| change.kind == "job");
                jobs.iter()
                    .zip(changes)
                    .for_each(|(job, told)| self.oracle.job_acknowledged(job, told.version));
            }
            (_, Ok(Reply::Backfilled(response))) => {
                response.runs.iter().for_each(|id| self.oracle.backfill_acknowledged(id));
            }
            (_, Ok(Reply::Cancelled(response))) => self.oracle.cancel_acknowledged(&response),
            _ => {}
        }
    }

    pub fn apply(&mut self, jobs: Vec<JobSpec>, with_calendar: bool) {
        let calendars = with_calendar.then(|| jobs::calendar(&mut self.dice)).into_iter().collect();
        let request = v1::ApplyRequest { jobs: jobs.clone(), calendars, ..<_>::default() };
        let checked = CheckedApply::new(request).expect("the jobs are valid");
        self.expect(Command::Apply(checked), Expecting::Jobs(jobs));
    }

    fn any_job(&mut self) -> String {
        job_name(self.dice.below(self.weather.jobs))
    }

    fn edit_job(&mut self) {
        let (number, now) = (self.dice.below(self.weather.jobs), DAWN + self.now);
        let job = match self.oracle.spec_of(&job_name(number)) {
            Some(old) => jobs::edit(&mut self.dice, number, now, old),
            None => jobs::job(&mut self.dice, number, now),
        };
        let with_calendar = self.dice.percent(30);
        self.apply(vec![job], with_calendar);
    }

    fn any_key(&mut self) -> String {
        format!("key-{}", self.dice.below(4))
    }

    /// Its input begins with a number that no other has.
    fn submission(&mut self, padding: usize) -> Submission {
        self.clients.last_input += 1;
        let when = match self.dice.below(6) {
            0 => Some(submission::When::Delay(duration(self.dice.millis(0, 2_500)))),
            1 => Some(submission::When::At(timestamp(
                DAWN + self.now + self.dice.millis(-2_000, 2_000),
            ))),
            _ => None,
        };
        Submission {
            job: self.any_job(),
            params: self
                .dice
                .percent(40)
                .then(|| ("account".into(), "b".into()))
                .into_iter()
                .collect(),
            input: self.clients.last_input.to_string() + &" ".repeat(padding),
            key: if self.dice.percent(30) { self.any_key() } else { String::new() },
            when,
            traceparent: String::new(),
        }
    }

    fn submit(&mut self) {
        // One life in a hundred has a batch and snapshots too large for one message.
        let is_bulky = self.dice.percent(30) && std::mem::take(&mut self.weather.bulky);
        let (count, padding) =
            if is_bulky { (5, limits::INPUT - 100) } else { (self.dice.of(&[1, 1, 1, 3]), 0) };
        let runs: Vec<Submission> = (0..count).map(|_| self.submission(padding)).collect();
        let request = v1::SubmitRequest { runs: runs.clone(), ..<_>::default() };
        self.expect(Command::Submit(request), Expecting::Runs(runs));
    }

    fn submit_through_kafka(&mut self) {
        let kind = match self.dice.below(10) {
            0 => None,
            1 => Some(submit_message::Kind::Cancel(v1::RunKey {
                job: self.any_job(),
                key: self.any_key(),
            })),
            2 => Some(submit_message::Kind::Submit(Submission {
                job: "nobody".into(),
                ..self.submission(0)
            })),
            _ => Some(submit_message::Kind::Submit(self.submission(0))),
        };
        self.kafka
            .submit
            .push(v1::SubmitMessage { namespace: String::new(), kind }.encode_to_vec());
        self.feed_leaders();
    }

    fn any_unfinished(&mut self) -> RunId {
        RunId(self.dice.any(self.oracle.unfinished()).unwrap_or(1))
    }

    fn cancel(&mut self) {
        let cancel = |target| {
            Command::Cancel(v1::CancelRequest { namespace: String::new(), target: Some(target) })
        };
        let command = match self.dice.below(8) {
            0..3 => cancel(cancel_request::Target::Id(self.any_unfinished().to_string())),
            3..5 => cancel(cancel_request::Target::Key(v1::RunKey {
                job: self.any_job(),
                key: self.any_key(),
            })),
            5 => {
                let runs = vec![self.any_unfinished(), self.any_unfinished()];
                Command::CancelMany { namespace: String::new(), runs, filter: String::new() }
            }
            _ => {
                let run = self.any_unfinished();
                self.mark(run, Finished::default())
            }
        };
        self.request(command);
    }

    fn mark(&mut self, run: RunId, finished: Finished) -> Command {
        self.oracle.marked(run.0);
        let request = v1::MarkRequest {
            namespace: String::new(),
            id: run.to_string(),
            state: self.dice.of(&[RunState::Succeeded, RunState::Failed]).into(),
            task: self.dice.of(&TASK_NAMES).into(),
        };
        Command::Mark { request, finished }
    }

    /// History has all that the sync covered, because the oracle has.
    fn reopen(&mut self, pid: Pid, epoch: u64) {
        let failed = self.oracle.finished().filter(|ended| {
            ended.run.as_ref().is_some_and(|run| run.state() != RunState::Succeeded)
        });
        let Some(ended) = self.dice.any(failed).cloned() else {
            return self.clients.reopening = false;
        };
        let (run, runs) = (RunId(ended.id), Finished { epoch, runs: vec![ended] });
        self.oracle.may_reopen(run.0);
        let command = match self.dice.percent(70) {
            true => Command::Retry { namespace: String::new(), runs },
            false => self.mark(run, runs),
        };
        self.send(pid, command, Expecting::Reopened);
    }

    pub fn operate(&mut self) {
        let (name, namespace) = (self.any_job(), String::new());
        let (queue, limit) = (self.dice.of(&QUEUES), self.dice.of(&LIMITS));
        let (command, undo) = match self.dice.below(14) {
            0..3 => (Command::PauseJob(pause(&name)), Some(Command::ResumeJob(pause(&name)))),
            3..5 => (Command::PauseQueue(pause(queue)), Some(Command::ResumeQueue(pause(queue)))),
            5..7 => (set_limit(limit, Some(0)), Some(set_limit(limit, Some(1)))),
            7..10 => (set_limit(limit, self.dice.of(&[None, Some(1), Some(2)])), None),
            10 => (Command::DeleteJob(v1::JobRequest { namespace, name }), None),
            11 => {
                (Command::RollbackJob(v1::RollbackJobRequest { namespace, name, version: 0 }), None)
            }
            _ => {
                let to = DAWN + self.now - self.dice.millis(0, 5_000);
                let (from, to) = (Some(timestamp(to - 2 * SECOND)), Some(timestamp(to)));
                let parallel = self.dice.between(0, 2);
                (
                    Command::Backfill(v1::BackfillRequest {
                        namespace,
                        name,
                        from,
                        to,
                        parallel,
                        ..<_>::default()
                    }),
                    None,
                )
            }
        };
        self.request(command);
        if let Some(undo) = undo {
            let delay = self.dice.millis(0, 2_500);
            self.after(delay, |world| world.request(undo));
        }
    }

    /// The quota on bytes is a field of format 2, so the masters are listed first.
    fn set_quotas(&mut self) {
        let Some(leader) = self.any_leader() else { return };
        let master = |pid: &Pid| MasterInfo {
            id: *pid as u64,
            format: formats::NEWEST,
            ..MasterInfo::default()
        };
        let listed = Command::MastersListed(self.masters.keys().map(master).collect());
        self.send(leader, listed, Expecting::Nothing);
        let quotas = v1::Namespace {
            name: "default".into(),
            max_pending_runs: self.dice.of(&[0, 4, 10]),
            max_pending_bytes: self.dice.of(&[None, None, Some(0), Some(600)]),
            max_submit_rate: self.dice.of(&[0, 1, 4]),
            ..<_>::default()
        };
        self.after(SECOND / 100, |world| world.request(Command::PutNamespace(quotas)));
    }

    pub fn administer(&mut self) {
        let (other, name) = (String::from("other"), format!("t{}", self.dice.below(2)));
        let command = match self.dice.below(8) {
            0 => {
                let name = format!("w{}", self.dice.below(self.weather.workers));
                Command::DrainWorker(v1::NameRequest { namespace: String::new(), name })
            }
            1 => Command::PutNamespace(v1::Namespace { name: other, ..<_>::default() }),
            2 => Command::DeleteNamespace(v1::NamespaceRequest { namespace: other }),
            3 => {
                let token = v1::Token { name, role: v1::Role::Viewer.into(), ..<_>::default() };
                Command::CreateToken { token, hash: self.dice.bytes() }
            }
            4 => Command::RevokeToken(v1::RevokeTokenRequest { name }),
            5 => return self.set_quotas(),
            _ => {
                // A file that holds one calendar, under a name that changes, and prunes the last.
                let calendars = vec![v1::Calendar { name, ..jobs::calendar(&mut self.dice) }];
                let request =
                    v1::ApplyRequest { calendars, prune: true, owner: other, ..<_>::default() };
                Command::Apply(CheckedApply::new(request).expect("the calendar is valid"))
            }
        };
        self.request(command);
    }
}
