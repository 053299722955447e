//! Reports a call to Kafka or etcd that keeps failing, unless the back end has already said why.
//!
//! An unreachable service fails every duty at once, and should cost one line, not one for each.

use std::fmt::Display;
use std::time::Duration;

use duely_backend::{Backend, Problem, ProblemKind, Problems};

/// A failure that is not repeated within this time is over. A write takes 30 s to fail.
const REPEATS_WITHIN: Duration = Duration::from_secs(60);

/// One operation's failures. Its problem ends at a success, or when this is dropped.
pub(crate) struct Trouble {
    backend: Backend,
    problems: Problems,
    operation: String,
    is_failing: bool,
}

impl Trouble {
    /// `operation` completes "cannot ...".
    pub fn new(backend: &Backend, problems: &Problems, operation: impl Into<String>) -> Self {
        let (backend, problems) = (backend.clone(), problems.clone());
        Self { backend, problems, operation: operation.into(), is_failing: false }
    }

    pub fn failed(&mut self, cause: impl Display) {
        if !self.backend.health().is_ok() {
            return self.succeeded();
        }
        self.is_failing = true;
        let (kind, operation) = (ProblemKind::Retrying, &self.operation);
        let message = format!("cannot {operation}, and will keep trying: {cause}");
        if self.backend.problems().iter().any(|known| explains(known, &message)) {
            self.problems.resolve(kind, operation);
        } else {
            let problem = Problem::error(kind, operation, message);
            self.problems.report_if_repeated(problem, REPEATS_WITHIN);
        }
    }

    pub fn succeeded(&mut self) {
        if std::mem::take(&mut self.is_failing) {
            self.problems.resolve(ProblemKind::Retrying, &self.operation);
        }
    }

    /// Whether the last call failed although the services answer.
    pub fn is_failing(&self) -> bool {
        self.is_failing
    }
}

impl Drop for Trouble {
    fn drop(&mut self) {
        self.succeeded();
    }
}

/// Whether `known` is a failure of the same topic, or of the same request to etcd.
fn explains(known: &Problem, failure: &str) -> bool {
    use ProblemKind::{Create, Etcd, Read, Replicas, Trim, Write};
    let is_failure = match known.kind {
        Read | Write | Create | Trim | Etcd => true,
        Replicas => known.is_error,
        _ => false,
    };
    is_failure && failure.contains(&known.subject)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_of_the_same_topic_explains_another() {
        let failure = "cannot trim, and will keep trying: a write to c.results.0 timed out";
        let known = [
            Problem::error(ProblemKind::Write, "c.results.0", ""),
            Problem::error(ProblemKind::Write, "c.submit.0", ""),
            Problem::error(ProblemKind::Replicas, "c.results.0", ""),
            Problem::warning(ProblemKind::Replicas, "c.results.0", ""),
        ];
        assert_eq!(known.map(|known| explains(&known, failure)), [true, false, true, false]);
    }
}
