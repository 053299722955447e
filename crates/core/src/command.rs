//! What users ask of a leader, and how it answers.

use std::collections::BTreeSet;

use duely_proto::store::RunEnded;
use duely_proto::{RunId, v1};

/// A request that changes state. Each takes effect whole or not at all.
#[derive(Debug)]
pub enum Command {
    /// Changes nothing: its reply says that all decided so far is committed.
    Sync,
    Apply(CheckedApply),
    DeleteJob(v1::JobRequest),
    PauseJob(v1::PauseRequest),
    ResumeJob(v1::PauseRequest),
    RollbackJob(v1::RollbackJobRequest),
    Backfill(v1::BackfillRequest),
    Submit(v1::SubmitRequest),
    /// By id, [`RefusalKind::NotFound`] also means that the run has finished.
    Cancel(v1::CancelRequest),
    /// Cancels those of the runs that are unfinished.
    CancelMany {
        namespace: String,
        runs: Vec<RunId>,
    },
    /// Reopens finished runs. With a single run, a reason not to is a refusal; with more, the run
    /// is passed over.
    Retry {
        namespace: String,
        runs: Finished,
    },
    /// `finished` holds the run if it is not under way. [`RefusalKind::NotFound`] asks for it.
    Mark {
        request: v1::MarkRequest,
        finished: Finished,
    },
    HeartbeatAttempt(v1::HeartbeatAttemptRequest),
    CompleteAttempt(v1::CompleteAttemptRequest),
    DrainWorker(v1::NameRequest),
    PauseQueue(v1::PauseRequest),
    ResumeQueue(v1::PauseRequest),
    SetLimit(v1::SetLimitRequest),
    /// Partition 0 places the namespace. If it goes elsewhere, send the answer on to that partition.
    PutNamespace(v1::Namespace),
    /// Send it to the namespace's partition first, and then to partition 0.
    DeleteNamespace(v1::NamespaceRequest),
    /// For partition 0.
    CreateToken {
        token: v1::Token,
        hash: [u8; 32],
    },
    RevokeToken(v1::RevokeTokenRequest),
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
pub struct CheckedApply(pub(crate) v1::ApplyRequest);

impl CheckedApply {
    pub fn new(request: v1::ApplyRequest) -> Result<CheckedApply, Refusal> {
        let mut seen = BTreeSet::new();
        let jobs = request.jobs.iter().map(|job| ("job", &job.name, duely_spec::validate(job)));
        let calendars = (request.calendars.iter())
            .map(|calendar| ("calendar", &calendar.name, duely_spec::validate_calendar(calendar)));
        for (kind, name, verdict) in jobs.chain(calendars) {
            verdict.map_err(|cause| Refusal::invalid(format!("{kind} {name:?}: {cause}")))?;
            if !seen.insert((kind, name)) {
                return Err(Refusal::invalid(format!("{kind} {name:?}: name: it is given twice")));
            }
        }
        if request.prune && request.owner.is_empty() {
            return Err(Refusal::invalid("owner: pruning needs one, to know what it may delete"));
        }
        Refusal::check_size("owner", &request.owner, duely_proto::limits::KEY)?;
        Ok(CheckedApply(request))
    }
}

#[derive(Debug, PartialEq)]
pub enum Reply {
    Done,
    /// For `Apply` and `RollbackJob`.
    Applied(v1::ApplyResponse),
    Backfilled(v1::BackfillResponse),
    Submitted(v1::SubmitResponse),
    Cancelled(v1::CancelResponse),
    /// For `CancelMany` and `Retry`: how many runs changed.
    Changed(u64),
    Namespace(v1::Namespace),
    Token(v1::Token),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    Invalid,
    NotFound,
    /// Someone else changed it first, or it exists already.
    Conflict,
    /// The subject is in the wrong state for this.
    Precondition,
    /// A quota or a bound was reached.
    Exhausted,
    /// This master does not lead, and did nothing. The request can be sent again.
    NotLeader,
    /// Leadership ended before the commit was seen: the request may or may not have taken effect.
    Unknown,
}

impl Refusal {
    pub fn new(kind: RefusalKind, message: impl Into<String>) -> Refusal {
        Refusal { kind, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Refusal {
        Refusal::new(RefusalKind::Invalid, message)
    }

    pub fn not_found(message: impl Into<String>) -> Refusal {
        Refusal::new(RefusalKind::NotFound, message)
    }

    pub fn precondition(message: impl Into<String>) -> Refusal {
        Refusal::new(RefusalKind::Precondition, message)
    }

    pub fn not_leader() -> Refusal {
        Refusal::new(RefusalKind::NotLeader, "this master does not lead")
    }

    pub(crate) fn check_size(field: &str, text: &str, limit: usize) -> Result<(), Refusal> {
        if text.len() <= limit {
            return Ok(());
        }
        Err(Refusal::invalid(format!("{field}: {} bytes is over the limit of {limit}", text.len())))
    }
}
