//! How a handler fails.

use std::any::Any;
use std::fmt;
use std::time::Duration;

/// Why an attempt failed, and whether another is worth it.
///
/// `?` turns any error into a failure that may be retried, with its causes in the message.
#[derive(Clone, Debug)]
pub struct Failure {
    pub(crate) message: String,
    pub(crate) kind: FailureKind,
    pub(crate) retry: bool,
    pub(crate) retry_after: Duration,
    pub(crate) exit_code: Option<i32>,
}

/// Where a [`Failure`] comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// The handler's own code, or a wrong use of the SDK.
    Other,
    /// A step has failed its last try, or broken a limit.
    Step,
    /// A child run could not be started, or did not succeed.
    Child,
    /// A wait has reached its timeout.
    TimedOut,
    /// Someone has rejected an approval.
    Rejected,
    /// The run was cancelled. The handler may run steps that undo its work, and should then return
    /// this failure.
    Cancelled,
    /// The attempt must end, as when it is suspended. Every further step fails in the same way, and
    /// whatever the handler returns is ignored.
    Stopped,
}

impl Failure {
    /// A failure that is retried if the job has attempts left.
    pub fn new(message: impl fmt::Display) -> Failure {
        let message = message.to_string();
        Failure {
            message,
            kind: FailureKind::Other,
            retry: true,
            retry_after: Duration::ZERO,
            exit_code: None,
        }
    }

    /// A failure that no retry would mend. The task fails at once.
    pub fn permanent(message: impl fmt::Display) -> Failure {
        Failure { retry: false, ..Failure::new(message) }
    }

    /// Makes the next attempt wait at least this long, up to a day.
    #[must_use]
    pub fn retry_after(self, wait: Duration) -> Failure {
        Failure { retry_after: wait, ..self }
    }

    /// Where it comes from, for a handler that catches the errors of its steps.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    pub(crate) fn of_kind(self, kind: FailureKind) -> Failure {
        Failure { kind, ..self }
    }

    /// Whether it concerns the whole attempt, and not only the step that gave it.
    pub(crate) fn ends_all_steps(&self) -> bool {
        matches!(self.kind, FailureKind::Cancelled | FailureKind::Stopped)
    }

    pub(crate) fn retry_after_us(&self) -> i64 {
        self.retry_after.min(Duration::from_secs(24 * 3600)).as_micros() as i64
    }

    /// The attempt ends with the reason for which it was stopped, not with this.
    pub(crate) fn stopped() -> Failure {
        Failure::new("the attempt was stopped").of_kind(FailureKind::Stopped)
    }

    pub(crate) fn panicked(panic: &(dyn Any + Send)) -> Failure {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Failure::new(format!("the handler panicked: {text}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Failure {
        Failure::new(format_args!("{:#}", error.into()))
    }
}
