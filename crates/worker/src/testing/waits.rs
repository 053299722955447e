//! One step of the test's server: what it waits for, and how it ends.

use duely_proto::direct::{StepCode, StepRecord, sleep, step_report};
use duely_proto::v1::{StepKind, StepState};
use serde_json::json;

#[derive(Default)]
pub(super) struct Step {
    pub record: StepRecord,
    /// When it stops waiting.
    pub until: Option<i64>,
    pub signals: Vec<String>,
    /// The child steps that a first waits for.
    pub children: Vec<String>,
    /// The run that it started.
    pub child: Option<usize>,
    /// How many must approve, if it takes approvals.
    pub approvers: Option<u32>,
    /// Names and notes.
    approvals: Vec<(String, String)>,
    failures: u32,
}

pub(super) fn kind_of(report: &step_report::Kind) -> StepKind {
    match report {
        step_report::Kind::Code(_) => StepKind::Code,
        step_report::Kind::Sleep(_) => StepKind::Sleep,
        step_report::Kind::Signal(_) => StepKind::Signal,
        step_report::Kind::Approval(_) => StepKind::Approval,
        step_report::Kind::Child(_) => StepKind::Child,
        step_report::Kind::First(_) => StepKind::First,
        step_report::Kind::Cancelled(kind) => StepKind::try_from(*kind).unwrap_or_default(),
    }
}

impl Step {
    pub fn new(name: String, kind: StepKind) -> Step {
        let record = StepRecord { name, kind: kind.into(), ..StepRecord::default() };
        Step { record, ..Step::default() }
    }

    pub fn is_waiting(&self) -> bool {
        self.record.state() == StepState::Waiting
    }

    pub fn set_state(&mut self, state: StepState) {
        self.record.set_state(state);
        self.record.revision += 1;
        if state != StepState::Waiting {
            self.until = None;
        }
    }

    pub fn succeed(&mut self, value: String) {
        self.record.value = value;
        self.set_state(StepState::Succeeded);
    }

    pub fn fail(&mut self, state: StepState, cause: &str) {
        self.record.error = format!("step {:?} {cause}", self.record.name);
        self.set_state(state);
    }

    /// Says what has ended it, if it is a first.
    pub fn set_winner(&mut self, kind: StepKind, name: String) {
        if self.record.kind() == StepKind::First {
            self.record.set_winner_kind(kind);
            self.record.winner = name;
        }
    }

    /// Takes any report but that of a child.
    pub fn take(&mut self, now: i64, report: step_report::Kind) {
        match report {
            step_report::Kind::Code(code) => self.take_code(now, code),
            step_report::Kind::Sleep(sleep) => {
                self.until = sleep.end.map(|end| match end {
                    sleep::End::DurationUs(span) => now.saturating_add(span),
                    sleep::End::UntilUs(time) => time,
                });
            }
            step_report::Kind::Signal(name) => self.signals = vec![name],
            step_report::Kind::Approval(approval) => self.approvers = Some(approval.approvers()),
            step_report::Kind::First(first) => {
                self.approvers = first.approval.map(|approval| approval.approvers());
                (self.signals, self.children) = (first.signals, first.children);
            }
            step_report::Kind::Cancelled(_) => self.set_state(StepState::Cancelled),
            step_report::Kind::Child(_) => {}
        }
    }

    fn take_code(&mut self, now: i64, code: StepCode) {
        if code.error.is_empty() {
            return self.succeed(code.result);
        }
        self.failures += 1;
        let retry = code.retry.unwrap_or_default();
        if code.no_retry || self.failures >= retry.attempts_in_all() {
            return self.fail(StepState::Failed, &format!("failed: {}", code.error));
        }
        let doubled = retry.backoff_us().saturating_mul(2_i64.saturating_pow(self.failures - 1));
        let backoff = doubled.min(retry.max_backoff_us()).max(code.retry_after_us);
        self.until = Some(now.saturating_add(backoff));
    }

    /// Its `until` has come.
    pub fn expire(&mut self) {
        match self.record.kind() {
            StepKind::Code => self.set_state(StepState::Queued),
            StepKind::Sleep => self.succeed(String::new()),
            _ => self.fail(StepState::TimedOut, "timed out"),
        }
    }

    pub fn decide(&mut self, approves: bool, by: &str, note: &str) {
        let approvers = self.approvers.filter(|_| self.is_waiting());
        let Some(approvers) = approvers else {
            panic!("step {:?} does not wait for approval", self.record.name)
        };
        if !approves {
            return self.fail(StepState::Rejected, &format!("was rejected by {by}: {note}"));
        }
        if self.approvals.iter().all(|(other, _)| other != by) {
            self.approvals.push((by.into(), note.into()));
        }
        if self.approvals.len() >= approvers as usize {
            let approvals = self.approvals.iter().map(|(by, note)| json!({"by": by, "note": note}));
            let approvals: Vec<_> = approvals.collect();
            self.set_winner(StepKind::Approval, String::new());
            self.succeed(json!({"approvals": approvals}).to_string());
        }
    }

    /// It is to run again, as if for the first time.
    pub fn reset(&mut self) {
        let revision = self.record.revision;
        *self = Step::new(std::mem::take(&mut self.record.name), self.record.kind());
        self.record.revision = revision;
        self.set_state(StepState::Queued);
    }
}
