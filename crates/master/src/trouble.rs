//! Logs a call to Kafka or etcd that keeps failing, and shows it in `duely status`, unless the back
//! end has already said why.
//!
//! An unreachable service fails every duty at once, and should cost one line, not one for each.

use std::fmt::Display;
use std::time::{Duration, Instant};

use duely_backend::Backend;
use duely_proto::v1::Level;
use duely_service::Outage;

use crate::problems::{Problem, Problems, Slot};

/// Longer than the back end takes to notice an outage.
const PATIENCE: Duration = Duration::from_secs(10);
/// A failure that is not repeated within this time is over. A write takes 30 s to fail.
const REPEATS_WITHIN: Duration = Duration::from_secs(60);

pub(crate) struct Trouble {
    backend: Backend,
    operation: String,
    outage: Outage,
    slot: Slot,
    /// The first and the last failure since the last success.
    failures: Option<(Instant, Instant)>,
}

impl Trouble {
    /// `operation` completes "cannot ...".
    pub fn new(backend: &Backend, problems: &Problems, operation: impl Into<String>) -> Self {
        let operation = operation.into();
        let outage = Outage::new(&operation).with_patience(PATIENCE);
        Self { backend: backend.clone(), operation, outage, slot: problems.slot(), failures: None }
    }

    pub fn failed(&mut self, cause: impl Display) {
        if self.backend.health().is_ok() {
            self.outage.failed(&cause);
            self.count_failure(Instant::now(), cause);
        } else {
            self.outage.explained();
            self.clear();
        }
    }

    pub fn succeeded(&mut self) {
        self.outage.succeeded();
        self.clear();
    }

    pub fn is_failing(&self) -> bool {
        self.failures.is_some()
    }

    fn count_failure(&mut self, now: Instant, cause: impl Display) {
        let recent = self.failures.filter(|(_, last)| now - *last < REPEATS_WITHIN);
        let first = recent.map_or(now, |(first, _)| first);
        self.failures = Some((first, now));
        if now - first >= PATIENCE {
            let text = format!("it cannot {}, and keeps trying: {cause}", self.operation);
            let problem = Problem { level: Level::Error, cause: "retrying", text };
            self.slot.show(problem, Some(now + REPEATS_WITHIN));
        }
    }

    fn clear(&mut self) {
        if self.failures.take().is_some() {
            self.slot.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_failure_that_lasts_is_shown_and_only_until_a_success() {
        let (dir, problems) = (tempfile::tempdir().unwrap(), Problems::default());
        let mut trouble = Trouble::new(&Backend::embedded(&dir).unwrap(), &problems, "trim");
        let start = Instant::now();
        let mut shown_after_failure = |seconds| {
            trouble.count_failure(start + Duration::from_secs(seconds), "refused");
            problems.list().len()
        };
        assert_eq!([0, 100, 109, 110].map(&mut shown_after_failure), [0, 0, 0, 1]);
        assert_eq!(problems.list()[0].text, "it cannot trim, and keeps trying: refused");
        trouble.succeeded();
        assert_eq!(problems.list(), []);
    }
}
