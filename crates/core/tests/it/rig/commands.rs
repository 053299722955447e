//! What users ask of the leader.

use duely_core::{Amendment, NextStep};
use duely_core::{CheckedApply, Command, Effect, Finished, Input, Refusal, Reply, RequestId};
use duely_proto::time::duration;
use duely_proto::v1::{self, cancel_request::Target};
use duely_proto::{RunId, formats, wire};
use prost::Message;

use super::Rig;

impl Rig {
    pub fn ask(&mut self, command: Command) -> Result<Reply, Refusal> {
        self.request(command);
        self.reply().expect("a reply")
    }

    pub fn request(&mut self, command: Command) {
        self.send(Input::Request { id: RequestId(0), actor: self.actor.into(), command });
    }

    pub fn reply(&mut self) -> Option<Result<Reply, Refusal>> {
        match self.effects.extract_if(.., |effect| matches!(effect, Effect::Reply { .. })).next()? {
            Effect::Reply { result, .. } => Some(result),
            _ => None,
        }
    }

    /// The warnings that a command gets.
    pub fn warnings(&mut self, command: Command) -> Vec<String> {
        match self.ask(command).unwrap() {
            Reply::Warned(warnings) => warnings,
            _ => Vec::new(),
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

    pub fn submit(&mut self, job: &str, params: &[(&str, &str)]) -> RunId {
        self.submit_run(with_params(job, params))
    }

    pub fn submit_many(&mut self, job: &str, count: usize) -> Vec<RunId> {
        let answers = self.try_submit(vec![with_params(job, &[]); count]).unwrap();
        answers.into_iter().map(|(id, _)| id).collect()
    }

    pub fn submit_run(&mut self, run: v1::Submission) -> RunId {
        self.try_submit(vec![run]).unwrap()[0].0
    }

    /// Each run's id, and whether its key had that run already.
    pub fn try_submit(&mut self, runs: Vec<v1::Submission>) -> Result<Vec<(RunId, bool)>, Refusal> {
        let answer = |run: &v1::Submitted| (RunId::parse(&run.id).unwrap(), run.duplicate);
        match self.ask(Command::Submit(v1::SubmitRequest { runs, ..<_>::default() }))? {
            Reply::Submitted(response) => Ok(response.runs.iter().map(answer).collect()),
            other => panic!("submit gave {other:?}"),
        }
    }

    /// Puts a submission of this job on the `submit` topic.
    pub fn produce(&mut self, namespace: &str, job: &str) {
        self.produce_message(namespace, v1::submit_message::Kind::Submit(with_params(job, &[])));
    }

    pub fn produce_message(&mut self, namespace: &str, kind: v1::submit_message::Kind) {
        let message = v1::SubmitMessage { namespace: namespace.into(), kind: Some(kind) };
        self.submitted += 1;
        self.send(Input::Submit { offset: self.submitted - 1, payload: message.encode_to_vec() });
    }

    pub fn backfill(
        &mut self,
        request: v1::BackfillRequest,
    ) -> Result<v1::BackfillResponse, Refusal> {
        match self.ask(Command::Backfill(request))? {
            Reply::Backfilled(response) => Ok(response),
            other => panic!("backfill gave {other:?}"),
        }
    }

    pub fn cancel(&mut self, run: RunId) {
        self.cancel_target(Target::Id(run.to_string()));
    }

    pub fn cancel_key(&mut self, job: &str, key: &str) -> v1::CancelResponse {
        self.cancel_target(Target::Key(v1::RunKey { job: job.into(), key: key.into() }))
    }

    fn cancel_target(&mut self, target: Target) -> v1::CancelResponse {
        let request = v1::CancelRequest { target: Some(target), ..<_>::default() };
        match self.ask(Command::Cancel(request)) {
            Ok(Reply::Cancelled(answer)) => answer,
            other => panic!("cancel gave {other:?}"),
        }
    }

    /// Those of the runs that have finished, as history has them.
    pub fn as_finished(&mut self, runs: &[RunId]) -> Finished {
        let mut ends = self.ends();
        ends.retain(|ended| runs.contains(&RunId(ended.id)));
        Finished { epoch: self.node.position().epoch, runs: ends }
    }

    pub fn retry(&mut self, run: RunId) -> Result<Reply, Refusal> {
        self.amend(Amendment::Retry(v1::RunRequest { id: run.to_string(), ..<_>::default() }))
    }

    pub fn mark(&mut self, run: RunId, task: &str, state: v1::RunState) -> Result<Reply, Refusal> {
        let (id, task, state) = (run.to_string(), task.into(), state.into());
        self.amend(Amendment::Mark(v1::MarkRequest { id, task, state, ..<_>::default() }))
    }

    /// Takes the steps that a master's API would.
    pub fn amend(&mut self, amendment: Amendment) -> Result<Reply, Refusal> {
        let mut step = amendment.begin();
        loop {
            step = match step {
                NextStep::Try(command) => amendment.after_reply(self.ask(command)),
                NextStep::ReadHistory(id) => {
                    let baseline = self.node.leader().unwrap().baseline();
                    amendment.after_history(id, &baseline, self.as_finished(&[id]).runs.pop())
                }
                NextStep::Send(command) => return self.ask(command),
                NextStep::Answer(answer) => return answer,
            };
        }
    }
}

pub fn apply_request(yaml: &str) -> v1::ApplyRequest {
    let file = duely_spec::parse("jobs.yaml", yaml.as_bytes()).unwrap();
    v1::ApplyRequest { jobs: file.jobs, calendars: file.calendars, ..<_>::default() }
}

pub fn delete(name: &str) -> Command {
    Command::DeleteJob(v1::JobRequest { name: name.into(), ..<_>::default() })
}

pub fn pause(name: &str, note: &str) -> v1::PauseRequest {
    v1::PauseRequest { name: name.into(), note: note.into(), ..<_>::default() }
}

pub fn set_limit(name: &str, value: u32) -> Command {
    let (name, value) = (name.into(), Some(value));
    Command::SetLimit(v1::SetLimitRequest { name, value, ..<_>::default() })
}

pub fn submission(job: &str, params: &[(&str, &str)]) -> Command {
    Command::Submit(v1::SubmitRequest { runs: vec![with_params(job, params)], ..<_>::default() })
}

fn with_params(job: &str, params: &[(&str, &str)]) -> v1::Submission {
    let params = params.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    v1::Submission { job: job.into(), params, ..<_>::default() }
}

pub fn keyed(job: &str, key: &str) -> v1::Submission {
    v1::Submission { job: job.into(), key: key.into(), ..<_>::default() }
}

/// A run that is due after this long.
pub fn after(job: &str, delay: i64) -> v1::Submission {
    let when = Some(v1::submission::When::Delay(duration(delay)));
    v1::Submission { job: job.into(), when, ..<_>::default() }
}

pub fn maintenance(on: bool, note: &str) -> Command {
    Command::SetMaintenance(v1::SetMaintenanceRequest { on, note: note.into(), ..<_>::default() })
}
