//! Handlers that use steps, and what users send them.

use duely_core::{Amendment, Command, Refusal, Reply};
use duely_proto::RunId;
use duely_proto::direct::{self, StepRecord, StepReport, StepSummary, step_report};
use duely_proto::v1::{self, Role};
use duely_proto::wire::{self, Ending, Grant, from_worker, report, to_worker};

use super::Rig;

impl Rig {
    /// A rig whose journal can have steps, with one worker of four slots.
    pub fn for_steps(yaml: &str) -> Rig {
        let mut rig = Rig::new();
        rig.join_direct(9, <_>::default());
        rig.leave(9);
        rig.apply(yaml);
        rig.join_as(1, 4, |worker| worker.handlers.push("handler:flow".into()));
        rig
    }

    /// Worker 1 reports a step, and gets this answer.
    pub fn report_step(&mut self, grant: &Grant, step: StepReport) -> Option<StepRecord> {
        self.effects.clear();
        let report = Some(wire::Report { attempt: None, kind: Some(report::Kind::Step(step)) });
        let reports = vec![wire::ClaimReport { id: 99, claim: grant.claim, report }];
        self.say(1, from_worker::Kind::Reports(wire::ClaimReports { reports }));
        self.step_news().pop()
    }

    /// Begins a step that is not on record.
    pub fn begin(&mut self, grant: &Grant, name: &str, kind: step_report::Kind) -> StepRecord {
        self.report_step(grant, step(name, kind)).expect("an answer")
    }

    /// What workers have been told of steps since the last look.
    pub fn step_news(&mut self) -> Vec<StepRecord> {
        let news = |message| match message {
            to_worker::Kind::Step(news) => news.step,
            _ => None,
        };
        self.sent().into_iter().filter_map(news).collect()
    }

    pub fn suspend(&mut self, grant: &Grant, awaited: &str) {
        let steps = Some(StepSummary { awaited: vec![awaited.into()], uncaught: Vec::new() });
        self.end_with(grant, Ending::Suspended, wire::Outcome { steps, ..<_>::default() });
    }

    /// The attempt fails with this step's error.
    pub fn fail_at(&mut self, grant: &Grant, uncaught: &str) {
        let steps = Some(StepSummary { awaited: Vec::new(), uncaught: vec![uncaught.into()] });
        self.end_with(grant, Ending::Failed, wire::Outcome { steps, ..<_>::default() });
    }

    /// What the attempt would read of its task's steps, in order of name.
    pub fn replayed(&self, grant: &Grant) -> Vec<StepRecord> {
        let state = self.node.leader().unwrap().state();
        duely_core::recorded_steps(state, grant.attempt.as_ref().unwrap()).unwrap().steps
    }

    pub fn steps(&mut self, run: RunId) -> v1::ListStepsResponse {
        let request = v1::ListStepsRequest { id: run.to_string(), ..<_>::default() };
        duely_core::list_steps(self.node.leader().unwrap().state(), &request).unwrap_or_else(|| {
            duely_core::finished_steps(&self.as_finished(&[run]).runs.pop().unwrap(), &request)
        })
    }

    /// Each step as its name, its state, and its result if it has one.
    pub fn step_states(&mut self, run: RunId) -> Vec<String> {
        let words = |it: &v1::RunStep| format!("{} {} {}", it.name, it.state().word(), it.result);
        self.steps(run).steps.iter().map(|step| words(step).trim_end().into()).collect()
    }

    pub fn signal(
        &mut self,
        run: RunId,
        name: &str,
        data: &str,
        id: &str,
    ) -> Result<Reply, Refusal> {
        let (run, name, data, id) = (run.to_string(), name.into(), data.into(), id.into());
        let signal = Some(v1::Signal { run, name, data, id, ..<_>::default() });
        self.ask(Command::Signal(v1::SendSignalRequest { signal, ..<_>::default() }))
    }

    pub fn decide(
        &mut self,
        run: RunId,
        (actor, role): (&'static str, Role),
        approves: bool,
    ) -> Result<Reply, Refusal> {
        self.actor = actor;
        let request = v1::DecideRequest { id: run.to_string(), ..<_>::default() };
        self.ask(Command::Decide { request, approves, role })
    }

    pub fn retry_from(&mut self, run: RunId, step: &str) -> Result<Reply, Refusal> {
        let (id, step) = (run.to_string(), step.into());
        self.amend(Amendment::RetryFrom(v1::RetryFromRequest { id, step, ..<_>::default() }))
    }
}

pub fn step(name: &str, kind: step_report::Kind) -> StepReport {
    StepReport { name: name.into(), kind: Some(kind), ..StepReport::default() }
}

pub fn returned(result: &str) -> step_report::Kind {
    step_report::Kind::Code(direct::StepCode { result: result.into(), ..<_>::default() })
}

pub fn raised(error: &str, attempts: u32) -> step_report::Kind {
    let retry = Some(v1::Retry { attempts, ..<_>::default() });
    step_report::Kind::Code(direct::StepCode { error: error.into(), retry, ..<_>::default() })
}

pub fn sleep(span: i64) -> step_report::Kind {
    step_report::Kind::Sleep(direct::Sleep { end: Some(direct::sleep::End::DurationUs(span)) })
}

pub fn wait_for(signal: &str) -> step_report::Kind {
    step_report::Kind::Signal(signal.into())
}

pub fn child(job: &str) -> step_report::Kind {
    step_report::Kind::Child(direct::Child { job: job.into(), ..<_>::default() })
}
