//! What the probes say of a worker that consumes from Kafka.

use std::sync::Arc;

use duely_backend::Problem;

use super::probes::Health;
use super::{Intake, Node};
use crate::host::Host;

pub(crate) struct NodeHealth {
    pub host: Arc<Host>,
    pub node: Arc<Node>,
    pub intake: Arc<Intake>,
}

impl Health for NodeHealth {
    fn trouble(&self) -> Option<String> {
        let health = self.node.backend.health();
        if !health.is_ok() {
            Some(health.to_string())
        } else if let Some(problem) = self.problems().into_iter().find(|it| it.is_error) {
            Some(problem.message)
        } else if self.host.peer.borrow().is_none() {
            Some("no link to a leader".into())
        } else {
            let unwritten = || self.node.outbox.trouble().filter(|_| self.host.metrics.has_work());
            self.intake.trouble().or_else(unwritten)
        }
    }

    fn lag(&self) -> u64 {
        self.intake.lag()
    }

    fn problems(&self) -> Vec<Problem> {
        self.node.backend.problems()
    }
}
