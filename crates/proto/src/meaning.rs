//! What unset fields mean, and the words for states.

use crate::store::{LeftPod, StoredTask};
use crate::time::{Micros, SECOND};
use crate::v1::{
    Action, Approval, AttemptState, Debounce, FollowUp, JobSpec, Need, Retry, Role, RunState,
    Schedule, Step, StepKind, StepState, SubmitRequest, action, job_trigger,
};
use crate::wire::Ticket;

/// The namespace and the queue that an empty name stands for.
pub const DEFAULT: &str = "default";
/// The handler that every worker has, and that does nothing.
pub const NOOP_HANDLER: &str = "noop";
/// What a worker that runs pods lists among its handlers.
pub const POD_ACTION: &str = "pod";
/// How the value of each lock key that Duely takes in etcd begins.
pub const LOCK_OWNER: &str = "Duely worker ";

/// A namespace's or queue's name, or [`DEFAULT`] for an empty one.
pub fn or_default(name: &str) -> &str {
    if name.is_empty() { DEFAULT } else { name }
}

impl JobSpec {
    pub fn lost_after_us(&self) -> i64 {
        self.lost_after.map_or(8 * SECOND, |span| span.micros())
    }

    /// Its one `schedule`, or its `schedules`.
    pub fn all_schedules(&self) -> &[Schedule] {
        if self.schedule.is_some() { self.schedule.as_slice() } else { &self.schedules }
    }

    /// Its follow-ups, each with its field's name in a job file.
    pub fn follow_ups(&self) -> impl Iterator<Item = (&'static str, &FollowUp)> {
        [
            ("on_success", self.on_success.as_deref(), &self.more_on_success),
            ("on_failure", self.on_failure.as_deref(), &self.more_on_failure),
            ("on_finish", self.on_finish.as_deref(), &self.more_on_finish),
            ("on_late", None, &self.on_late),
        ]
        .into_iter()
        .flat_map(|(field, first, more)| first.into_iter().chain(more).map(move |it| (field, it)))
    }

    pub fn trigger_source(&self) -> Option<&job_trigger::Source> {
        self.trigger.as_ref()?.source.as_ref()
    }

    pub fn misfire_after_us(&self) -> i64 {
        self.misfire_after.map_or(60 * SECOND, |span| span.micros())
    }
}

impl Retry {
    pub fn attempts_in_all(&self) -> u32 {
        self.attempts.max(1)
    }

    pub fn reruns_after_loss(&self) -> u32 {
        self.lost.unwrap_or(3)
    }

    pub fn backoff_us(&self) -> i64 {
        self.backoff.map_or(SECOND, |span| span.micros())
    }

    pub fn max_backoff_us(&self) -> i64 {
        self.max_backoff.map_or((300 * SECOND).max(self.backoff_us()), |span| span.micros())
    }
}

impl Action {
    /// What a worker must list among its handlers to run this.
    pub fn capability(&self) -> String {
        match &self.kind {
            Some(action::Kind::Shell(_)) => "shell".into(),
            Some(action::Kind::Exec(_)) => "exec".into(),
            Some(action::Kind::Http(_)) => "http".into(),
            Some(action::Kind::Handler(name)) => format!("handler:{name}"),
            Some(action::Kind::Pod(_)) => POD_ACTION.into(),
            None => String::new(),
        }
    }

    pub fn is_pod(&self) -> bool {
        matches!(self.kind, Some(action::Kind::Pod(_)))
    }
}

impl StoredTask {
    /// The pod that an earlier attempt has left, if it may still run.
    pub fn left_pod(&self) -> Option<&LeftPod> {
        self.waiting.as_ref()?.pod.as_ref().filter(|pod| !pod.is_gone)
    }

    /// The number of the attempt that its running attempt's Kubernetes Job is named after.
    pub fn pod_attempt(&self) -> u32 {
        let earlier = self.waiting.as_ref().and_then(|waiting| waiting.pod);
        earlier.map_or(self.attempts, |pod| pod.attempt)
    }
}

impl RunState {
    pub fn is_final(self) -> bool {
        !matches!(
            self,
            Self::Unspecified | Self::Scheduled | Self::Queued | Self::Running | Self::Waiting
        )
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::Scheduled => "scheduled",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Skipped => "skipped",
            Self::Missed => "missed",
            Self::Waiting => "waiting",
        }
    }
}

impl AttemptState {
    pub fn word(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::TimedOut => "timed_out",
            Self::Lost => "lost",
            Self::Interrupted => "interrupted",
            Self::Stalled => "stalled",
            Self::Suspended => "suspended",
        }
    }
}

impl StepKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::Task => "task",
            Self::Code => "code",
            Self::Sleep => "sleep",
            Self::Signal => "signal",
            Self::Approval => "approval",
            Self::Child => "child",
            Self::First => "first",
        }
    }
}

impl StepState {
    pub fn is_final(self) -> bool {
        !matches!(
            self,
            Self::Unspecified | Self::Scheduled | Self::Queued | Self::Running | Self::Waiting
        )
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::Scheduled => "scheduled",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Rejected => "rejected",
            Self::Cancelled => "cancelled",
            Self::Skipped => "skipped",
        }
    }
}

impl Step {
    /// What it does, which for all but [`StepKind::Task`] is to wait.
    pub fn kind(&self) -> StepKind {
        match self {
            Step { sleep: Some(_), .. } => StepKind::Sleep,
            Step { approval: Some(_), .. } => StepKind::Approval,
            _ if !self.wait_for.is_empty() => StepKind::Signal,
            _ => StepKind::Task,
        }
    }
}

/// What a run and the run that it needs must share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Same<'a> {
    Instant,
    Hour,
    Day,
    Param(&'a str),
}

impl Need {
    /// `None` if `same` is none of those.
    pub fn sameness(&self) -> Option<Same<'_>> {
        match self.same.to_ascii_lowercase().as_str() {
            "instant" => Some(Same::Instant),
            "hour" => Some(Same::Hour),
            "" | "day" => Some(Same::Day),
            _ => self.same.strip_prefix('{')?.strip_suffix('}').map(Same::Param),
        }
    }
}

impl Debounce {
    pub fn max_us(&self) -> i64 {
        self.max.map_or(self.quiet.micros().saturating_mul(10), |span| span.micros())
    }
}

impl Approval {
    pub fn approvers(&self) -> u32 {
        self.count.max(1)
    }

    /// `None` if `role` names none that can approve.
    pub fn least_role(&self) -> Option<Role> {
        match self.role.to_ascii_lowercase().as_str() {
            "" | "operator" => Some(Role::Operator),
            "admin" => Some(Role::Admin),
            _ => None,
        }
    }
}

impl Ticket {
    pub fn is_below(&self, other: &Ticket) -> bool {
        (self.epoch, self.number) < (other.epoch, other.number)
    }
}

impl SubmitRequest {
    /// Whether every run has a key, so that a second submission finds the first.
    pub fn is_keyed(&self) -> bool {
        self.runs.iter().all(|run| !run.key.is_empty())
    }
}

impl std::fmt::Display for crate::direct::DeclarationError {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.job.as_str() {
            "" => out.write_str(&self.message),
            job => write!(out, "job {job:?}: {}", self.message),
        }
    }
}
