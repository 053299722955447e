//! Why a request was not carried out.

use duely_proto::RunId;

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
    /// It is not for this caller to do.
    Forbidden,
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

    /// Neither the state nor history has the run.
    pub fn unknown_run(namespace: &str, id: RunId) -> Refusal {
        Refusal::not_found(format!(
            "namespace {namespace:?} has no run {id}, or it has expired from history"
        ))
    }

    pub fn conflict(message: impl Into<String>) -> Refusal {
        Refusal::new(RefusalKind::Conflict, message)
    }

    pub fn precondition(message: impl Into<String>) -> Refusal {
        Refusal::new(RefusalKind::Precondition, message)
    }

    pub fn exhausted(message: impl Into<String>) -> Refusal {
        Refusal::new(RefusalKind::Exhausted, message)
    }

    pub fn not_leader() -> Refusal {
        Refusal::new(RefusalKind::NotLeader, "this master does not lead")
    }

    /// An empty text stands for no value, and passes.
    pub(crate) fn check_json(field: &str, text: &str) -> Result<(), Refusal> {
        match serde_json::from_str::<&serde_json::value::RawValue>(text) {
            Err(cause) if !text.is_empty() => {
                Err(Refusal::invalid(format!("{field}: it is not JSON: {cause}")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_size(field: &str, text: &str, limit: usize) -> Result<(), Refusal> {
        if text.len() <= limit {
            return Ok(());
        }
        Err(Refusal::invalid(format!("{field}: {} bytes is over the limit of {limit}", text.len())))
    }
}
