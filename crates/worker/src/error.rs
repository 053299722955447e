//! Why a worker cannot run.

/// Why a worker cannot start, or cannot go on. An outage is never one: the worker waits it out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, a handler's name or a declared job is wrong.
    #[error("{0}")]
    Invalid(String),

    /// The operating system refused something.
    #[error("cannot {operation}: {cause}")]
    System {
        /// What was asked, with its subject.
        operation: String,
        /// What the system said.
        cause: std::io::Error,
    },

    /// The address of `--listen` cannot be served.
    #[error(transparent)]
    Listen(#[from] duely_service::ListenError),

    /// The back end refused a setting.
    #[error(transparent)]
    Backend(#[from] duely_backend::Error),

    /// The namespace was deleted, and created again in another partition.
    #[error("namespace {namespace:?} was created again in another partition: restart this worker")]
    Moved {
        /// The namespace's name.
        namespace: String,
    },

    /// A master did not accept a direct worker's token, when the worker had only just started.
    #[error("the server refuses this worker: {0}")]
    Refused(String),

    /// One of the worker's own tasks ended. This is a bug.
    #[error("the worker cannot go on, because one of its tasks ended: {0}")]
    Broken(String),
}

impl Error {
    pub(crate) fn system(operation: impl Into<String>) -> impl FnOnce(std::io::Error) -> Error {
        |cause| Error::System { operation: operation.into(), cause }
    }
}

/// An error and its causes on one line, each said once.
pub(crate) fn chain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
