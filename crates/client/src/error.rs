//! What can go wrong, sorted by what the caller may conclude from it.

use tonic::Code;

use crate::v1::Run;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An address, token or certificate given to the builder cannot be used.
    #[error("{0}")]
    Settings(String),
    /// No master answered. A request that is not safe to repeat was not sent.
    #[error("no master answers at {servers}: {cause}")]
    Unreachable { servers: String, cause: String },
    /// A master answered, and refused.
    #[error("{message}")]
    Refused { method: &'static str, code: Code, message: String },
    /// The answer was lost.
    #[error("the {method} request may or may not have taken effect: {cause}")]
    Uncertain { method: &'static str, cause: String },
    /// An awaited run ended without success.
    #[error("run {} of {} ended as {}: {}", .0.id, .0.job, .0.state().word(), .0.reason)]
    Unsuccessful(Box<Run>),
    /// An input could not be written as JSON, or a result read as the type asked for.
    #[error("{subject}: {source}")]
    Json { subject: String, source: serde_json::Error },
}

impl Error {
    /// The gRPC code of a refusal.
    pub fn code(&self) -> Option<Code> {
        match self {
            Error::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }
}

/// The innermost cause, which is the one that says something: "connection refused".
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.last().unwrap_or(error).to_string()
}
