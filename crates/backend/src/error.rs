//! What can go wrong.

use std::path::PathBuf;

/// The result of a back-end operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed back-end operation. No message holds a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or an argument is wrong. Trying again will not help.
    #[error("{0}")]
    Invalid(String),

    /// The service did not answer, or refused. A write may have taken effect all the same.
    ///
    /// An outage is logged once by this crate, so a caller that retries need not log it.
    #[error("cannot {operation}: {cause}")]
    Unavailable {
        /// What was asked, with its subject.
        operation: String,
        /// What the service or its client said.
        cause: String,
    },

    /// Kafka said no, and will until an operator changes its policy or its ACLs.
    #[error("cannot {operation}: Kafka refused: {cause}")]
    Refused {
        /// What was asked, with its subject.
        operation: String,
        /// The broker's own words.
        cause: String,
    },

    /// The topic, or that partition of it, has not been created yet.
    #[error("topic {topic} does not exist")]
    NoTopic {
        /// The topic's name.
        topic: String,
    },

    /// The records that a reader wants next were trimmed or have expired.
    #[error("offset {offset} of {topic} is behind the log's start, {start}")]
    BehindStart {
        /// The topic's name.
        topic: String,
        /// The offset wanted.
        offset: u64,
        /// The oldest offset that the log still holds.
        start: u64,
    },

    /// The offset is beyond the log's end: it came from another log, or this one lost records.
    #[error("offset {offset} of {topic} is past the log's end, {end}")]
    PastEnd {
        /// The topic's name.
        topic: String,
        /// The offset wanted.
        offset: u64,
        /// The offset that the next record will get.
        end: u64,
    },

    /// The message is over [`MAX_MESSAGE_BYTES`](crate::MAX_MESSAGE_BYTES). Nothing was sent.
    #[error("a message of {size} bytes for {topic} is over the limit of {limit}")]
    TooLarge {
        /// The topic's name.
        topic: String,
        /// The message's size.
        size: usize,
        /// The largest size allowed.
        limit: usize,
    },

    /// The writer's queue is full. Nothing was sent, and the writer is still good.
    #[error("cannot write to {topic}: the send queue is full")]
    QueueFull {
        /// The topic's name.
        topic: String,
    },

    /// A message was not acknowledged. It may be in the log, or land there later.
    #[error("a write to {topic} was not acknowledged: {cause}")]
    Undelivered {
        /// The topic's name.
        topic: String,
        /// What the service or its client said.
        cause: String,
    },

    /// The lease has expired or was revoked.
    #[error("the lease has expired")]
    LeaseGone,

    /// The embedded back end cannot use its directory or one of its files.
    #[error("{}: {cause}", path.display())]
    Storage {
        /// The file or directory.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
}

impl Error {
    pub(crate) fn unavailable(operation: impl Into<String>, cause: impl ToString) -> Self {
        Self::Unavailable { operation: operation.into(), cause: cause.to_string() }
    }

    pub(crate) fn storage(path: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self::Storage { path: path.into(), cause: cause.to_string() }
    }

    /// Whether the same call may succeed later, with no change to this process.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unavailable { .. }
                | Self::Refused { .. }
                | Self::NoTopic { .. }
                | Self::QueueFull { .. }
                | Self::Undelivered { .. }
        )
    }
}
