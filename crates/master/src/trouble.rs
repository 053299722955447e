//! Logs a call to Kafka or etcd that keeps failing, unless the back end has already said why.
//!
//! An unreachable service fails every duty at once, and should cost one line, not one for each.

use std::fmt::Display;
use std::time::Duration;

use duely_backend::Backend;
use duely_service::Outage;

/// Longer than the back end takes to notice an outage.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Trouble {
    backend: Backend,
    outage: Outage,
}

impl Trouble {
    /// `operation` completes "cannot ...".
    pub fn new(backend: &Backend, operation: impl Into<String>) -> Self {
        Self { backend: backend.clone(), outage: Outage::new(operation).with_patience(PATIENCE) }
    }

    pub fn failed(&mut self, cause: impl Display) {
        if self.backend.health().is_ok() {
            self.outage.failed(cause);
        } else {
            self.outage.explained();
        }
    }

    pub fn succeeded(&mut self) {
        self.outage.succeeded();
    }
}
