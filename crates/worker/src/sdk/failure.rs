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
    pub(crate) retry: bool,
    pub(crate) retry_after: Duration,
    pub(crate) exit_code: Option<i32>,
}

impl Failure {
    /// A failure that is retried if the job has attempts left.
    pub fn new(message: impl fmt::Display) -> Failure {
        let message = message.to_string();
        Failure { message, retry: true, retry_after: Duration::ZERO, exit_code: None }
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

    /// The attempt ends with the reason for which it was stopped, not with this.
    pub(crate) fn stopped() -> Failure {
        Failure::new("the attempt was stopped")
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
