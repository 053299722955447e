//! What users ask of a leader, and how it answers.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::formats::{self, Fields, NewerField};
use duely_proto::store::{BodyChunk, RunEnded};
use duely_proto::wire::{AttemptRef, LogChunk, MasterInfo};
use duely_proto::{RunId, backup, bodies, limits, v1};

use crate::applies::ApplyStep;
use crate::refusal::Refusal;

/// A request that changes state. Each takes effect whole or not at all.
#[derive(Debug)]
pub enum Command {
    /// Changes nothing: its reply says that all decided so far is committed.
    Sync,
    /// Changes nothing: it gives the live masters, as etcd has just listed them. Send it before a
    /// command that has a [`Command::newer_field`].
    MastersListed(Vec<MasterInfo>),
    Apply(CheckedApply),
    ApplyStep(Box<ApplyStep>),
    RenameJob(v1::RenameJobRequest),
    DeleteJob(v1::JobRequest),
    PauseJob(v1::PauseRequest),
    ResumeJob(v1::PauseRequest),
    RollbackJob(v1::RollbackJobRequest),
    Backfill(v1::BackfillRequest),
    Submit(v1::SubmitRequest),
    /// By id, `NotFound` also means that the run has finished.
    Cancel(v1::CancelRequest),
    /// Cancels those of the runs that are unfinished.
    CancelMany {
        namespace: String,
        runs: Vec<RunId>,
        /// How the runs were chosen, for the audit trail.
        filter: String,
    },
    /// Reopens one finished run.
    Retry {
        namespace: String,
        runs: Finished,
    },
    /// Reopens one finished run from this step.
    RetryFrom {
        namespace: String,
        runs: Finished,
        step: String,
    },
    /// Reopens those of the finished runs that can be.
    RetryMany {
        namespace: String,
        runs: Finished,
        /// How the runs were chosen, for the audit trail.
        filter: String,
    },
    /// `finished` holds the run if it is not under way. `NotFound` asks for it.
    Mark {
        request: v1::MarkRequest,
        finished: Finished,
    },
    /// Marks those of the unfinished and the finished runs that can be.
    MarkMany {
        namespace: String,
        state: v1::RunState,
        unfinished: Vec<RunId>,
        finished: Finished,
        /// How the runs were chosen, for the audit trail.
        filter: String,
    },
    /// Pauses or resumes those of the request's `names` that have its labels.
    PauseJobs {
        request: v1::BulkJobsRequest,
        pause: bool,
    },
    SetMaintenance(v1::SetMaintenanceRequest),
    Emit(v1::EmitRequest),
    /// A call of a job's webhook, whose signature has been checked. `delivery` is its sender's id.
    Webhook {
        namespace: String,
        job: String,
        delivery: String,
        body: Vec<u8>,
    },
    TakeRecords(TopicRecords),
    Rerun(v1::RerunRequest),
    SetKeyLimit(v1::SetKeyLimitRequest),
    Signal(v1::SendSignalRequest),
    /// Approves or rejects a step, for a caller with this role.
    Decide {
        request: v1::DecideRequest,
        approves: bool,
        role: v1::Role,
    },
    /// A piece of a body that a running attempt writes.
    AddChunk {
        attempt: AttemptRef,
        body: u64,
        position: u32,
        data: Vec<u8>,
    },
    /// Writes a chunk again, so that the journal can be trimmed past the first.
    RenewChunk(BodyChunk),
    HeartbeatAttempt(v1::HeartbeatAttemptRequest),
    CompleteAttempt(v1::CompleteAttemptRequest),
    DrainWorker(v1::NameRequest),
    SetWorkerSlots(v1::SetWorkerSlotsRequest),
    PauseQueue(v1::PauseRequest),
    ResumeQueue(v1::PauseRequest),
    SetLimit(v1::SetLimitRequest),
    /// One step of a [`NamespaceChange`](crate::NamespaceChange).
    PutNamespace(v1::Namespace),
    /// Likewise.
    DeleteNamespace(v1::NamespaceRequest),
    /// For partition 0.
    CreateToken {
        token: v1::Token,
        hash: [u8; 32],
    },
    RevokeToken(v1::RevokeTokenRequest),
    Access(AccessChange),
    SetAlertRoute(v1::AlertRoute),
    DeleteAlertRoute(v1::NameRequest),
    /// Gives the route, for the caller to send a test to.
    TestAlertRoute(v1::NameRequest),
    /// Gives the notice that a route is to get next, or `Done`. Ask before each try.
    NextAlertNotice {
        namespace: String,
        route: String,
    },
    /// Repeating it does no harm.
    AlertTried(AlertTry),
    /// Puts on record that the backup with this id is being taken.
    Backup(u64),
    Restore {
        request: v1::RestoreRequest,
        /// Whether history has a finished run. Only the step `begin` needs it.
        has_history: bool,
    },
}

/// A change to a token's secrets, or to people's sessions. Each `hash` is that of a secret.
#[derive(Debug)]
pub enum AccessChange {
    Rotate {
        request: v1::RotateTokenRequest,
        hash: [u8; 32],
    },
    /// A token has just been used. This is written only now and then.
    Used {
        hash: [u8; 32],
    },
    /// For the command's actor, whom the identity provider has vouched for.
    SignIn {
        groups: Vec<String>,
        lifetime_us: i64,
        hash: [u8; 32],
    },
    SignOut {
        hash: [u8; 32],
    },
    EndSessions {
        name: String,
    },
}

/// What came of sending a notice.
#[derive(Clone, Debug)]
pub struct AlertTry {
    pub namespace: String,
    pub route: String,
    /// Its id.
    pub notice: String,
    /// Why it was not delivered, if it was not. Any viewer sees this.
    pub fault: Option<String>,
    /// It was delivered, or refused for good.
    pub is_last: bool,
}

/// Records of one Kafka partition of the topic that triggers a job. Repeating them does no harm.
#[derive(Clone, Debug)]
pub struct TopicRecords {
    /// These three are as in its [`TopicReader`](crate::TopicReader).
    pub job: u32,
    pub topic: String,
    pub since_us: i64,
    pub partition: i32,
    pub restart: Option<TopicRestart>,
    /// Each value with its offset, in order, and with none left out since the partition's next.
    pub records: Vec<(i64, Vec<u8>)>,
    /// Each record's timestamp in turn, in Unix milliseconds, as far as they are known.
    pub times_ms: Vec<i64>,
}

/// Moves a Kafka partition's next offset, if that still is `from`.
#[derive(Clone, Debug)]
pub struct TopicRestart {
    pub from: Option<i64>,
    pub to: i64,
    /// What goes on record, if records were lost.
    pub loss: String,
}

impl Command {
    /// Whether it is refused while the journal is behind.
    pub(crate) fn can_flood(&self) -> bool {
        matches!(
            self,
            Command::Submit(_)
                | Command::Emit(_)
                | Command::Webhook { .. }
                | Command::TakeRecords(_)
        )
    }

    /// A field that it would store, and that masters of the first release do not know.
    pub fn newer_field(&self) -> Option<NewerField> {
        let came_with_steps = |path: &str| NewerField { path: path.into(), format: formats::STEPS };
        match self {
            Command::Emit(_) => Some(came_with_steps("event")),
            Command::SetMaintenance(request) if request.on => {
                Some(NewerField { path: "on".into(), format: formats::MAINTENANCE })
            }
            Command::SetAlertRoute(_) => {
                Some(NewerField { path: "route".into(), format: formats::ALERTS })
            }
            Command::Rerun(_) => Some(came_with_steps("day")),
            Command::CreateToken { token, .. } => newer_in("duely.v1.Token", [token]),
            Command::Access(AccessChange::Rotate { .. }) => Some(came_with_steps("overlap")),
            Command::Access(AccessChange::SignIn { .. }) => Some(came_with_steps("session")),
            Command::Submit(request) if request.runs.iter().any(has_newer_field) => {
                Some(came_with_steps("tags"))
            }
            Command::Signal(_) => Some(came_with_steps("signal")),
            Command::RetryFrom { .. } => Some(came_with_steps("step")),
            Command::AddChunk { .. } => Some(came_with_steps("result")),
            Command::Submit(request) => (request.runs.iter())
                .any(|run| bodies::needs_body(&run.input, limits::INPUT))
                .then(|| came_with_steps("input")),
            Command::CompleteAttempt(request) => bodies::needs_body(&request.result, limits::VALUE)
                .then(|| came_with_steps("result")),
            Command::Apply(checked) => checked.newer_field.clone(),
            Command::ApplyStep(step) => step.newer_field(),
            Command::RenameJob(_) => Some(came_with_steps("new_name")),
            Command::SetWorkerSlots(_) => Some(slots_field()),
            Command::SetLimit(request) => newer_in("duely.v1.SetLimitRequest", [request]),
            Command::PutNamespace(namespace) => newer_in("duely.v1.Namespace", [namespace]),
            Command::Restore { request, .. } => {
                matches!(request.step, Some(v1::restore_request::Step::Begin(_)))
                    .then(|| NewerField { path: "restore".into(), format: backup::FIRST_FORMAT })
            }
            _ => None,
        }
    }
}

pub(crate) fn slots_field() -> NewerField {
    NewerField { path: "slots".into(), format: formats::GUARDS }
}

pub(crate) fn has_newer_field(run: &v1::Submission) -> bool {
    !run.tags.is_empty() || run.priority.is_some()
}

pub(crate) fn newer_in<'a, M: prost::Message + 'a>(
    type_name: &str,
    messages: impl IntoIterator<Item = &'a M>,
) -> Option<NewerField> {
    let fields = Fields::of(type_name).expect("it is one of Duely's messages");
    let newer = messages.into_iter().filter_map(|it| fields.newer_than(formats::FIRST, it));
    newer.min_by_key(|field| std::cmp::Reverse(field.format))
}

/// Finished runs, which the state no longer holds, as history has them.
///
/// They must be current. So the caller makes one such request at a time, and reads them only once
/// history has reached the offset of a [`Command::Sync`] that was answered in `epoch`.
#[derive(Debug, Default)]
pub struct Finished {
    pub epoch: u64,
    pub runs: Vec<RunEnded>,
}

/// An apply whose jobs and calendars are each valid. Checking is slow for a large file, so it is
/// done before the request reaches the scheduling loop.
#[derive(Debug)]
pub struct CheckedApply {
    pub(crate) request: v1::ApplyRequest,
    /// The `paused` of each job, which is no part of the version that is stored.
    pub(crate) paused: Vec<Option<bool>>,
    pub(crate) newer_field: Option<NewerField>,
    /// It comes from the code of a worker, and not from a file.
    pub(crate) is_declared: bool,
}

impl CheckedApply {
    pub fn new(mut request: v1::ApplyRequest) -> Result<CheckedApply, Refusal> {
        let mut seen = BTreeSet::new();
        let jobs = request.jobs.iter().map(|job| ("job", &job.name, duely_spec::validate(job)));
        let calendars = (request.calendars.iter())
            .map(|calendar| ("calendar", &calendar.name, duely_spec::validate_calendar(calendar)));
        for (kind, name, validity) in jobs.chain(calendars) {
            validity.map_err(|cause| Refusal::invalid(format!("{kind} {name:?}: {cause}")))?;
            if !seen.insert((kind, name)) {
                return Err(Refusal::invalid(format!("{kind} {name:?}: name: it is given twice")));
            }
        }
        if request.prune && request.owner.is_empty() {
            return Err(Refusal::invalid("owner: pruning needs one, to know what it may delete"));
        }
        Refusal::check_size("owner", &request.owner, duely_proto::limits::KEY)?;
        let paused = request.jobs.iter_mut().map(|job| job.paused.take()).collect();
        let newer_field = newer_in("duely.v1.JobSpec", &request.jobs);
        Ok(CheckedApply { request, paused, newer_field, is_declared: false })
    }
}

#[derive(Debug, PartialEq)]
pub enum Reply {
    Done,
    /// It took effect, but perhaps not as was meant.
    Warned(Vec<String>),
    /// For `Apply` and `RollbackJob`.
    Applied(v1::ApplyResponse),
    /// For `ApplyStep`: what it was planned against has changed.
    Outdated,
    Renamed(v1::RenameJobResponse),
    Backfilled(v1::BackfillResponse),
    Submitted(v1::SubmitResponse),
    Cancelled(v1::CancelResponse),
    /// For `Emit` and `Webhook`.
    Emitted(v1::EmitResponse),
    /// The Kafka partition's next offset. With an obstacle, a quota has kept the rest back.
    RecordsTaken {
        next: Option<i64>,
        obstacle: Option<String>,
    },
    Rerun(v1::RerunResponse),
    Signalled(v1::SendSignalResponse),
    /// For `Signal`: history must say what became of the run, to
    /// [`signal_after_end`](crate::signal_after_end).
    NotUnfinished(RunId),
    Decided(Box<v1::RunStep>),
    /// For a bulk action: how many runs or jobs changed, and why the others did not.
    Changed(u64, LeftOut),
    AlertRoute(Box<v1::AlertRoute>),
    /// With its route, unless that is the flag's.
    AlertNotice(Box<(v1::AlertNotice, Option<v1::AlertRoute>)>),
    Namespace(v1::Namespace),
    Token(v1::Token),
    /// The step is done once the caller has written these to `logs`.
    Restored(v1::RestoreResponse, Vec<LogChunk>),
}

impl Reply {
    pub(crate) fn with_warnings(warnings: impl IntoIterator<Item = String>) -> Reply {
        let warnings: Vec<String> = warnings.into_iter().collect();
        if warnings.is_empty() { Reply::Done } else { Reply::Warned(warnings) }
    }
}

/// The runs that a bulk action passed over, counted by reason.
#[derive(Debug, Default, PartialEq)]
pub struct LeftOut(BTreeMap<String, u64>);

impl LeftOut {
    pub fn add(&mut self, reason: impl Into<String>) {
        *self.0.entry(reason.into()).or_default() += 1;
    }

    pub fn merge(&mut self, other: LeftOut) {
        other.0.into_iter().for_each(|(reason, runs)| *self.0.entry(reason).or_default() += runs);
    }

    pub fn into_messages(self) -> Vec<v1::LeftOut> {
        self.0.into_iter().map(|(reason, count)| v1::LeftOut { reason, count }).collect()
    }
}
