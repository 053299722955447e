//! The handle through which the API, the link and the metrics see a running master.

use std::sync::Arc;
use std::time::Duration;

use duely_backend::{Backend, Problem, ProblemKind, Problems};
use duely_core::Directory;
use duely_proto::wire::MasterInfo;
use tokio_util::sync::CancellationToken;

use crate::api::Sentries;
use crate::trouble::Trouble;
use crate::{Partition, Settings, presence};

/// How long status tells of a loss that the master has gone on from.
const LOSS_SHOWN: Duration = Duration::from_secs(600);

/// A running master. Clones share it.
#[derive(Clone)]
pub struct Master(Arc<Inner>);

struct Inner {
    host: Arc<Host>,
    partitions: Vec<Partition>,
}

/// What all of a master's partitions share.
pub(crate) struct Host {
    pub settings: Settings,
    pub backend: Backend,
    pub me: MasterInfo,
    pub partitions: u32,
    /// Those that the back end cannot see.
    pub problems: Problems,
    pub sentries: Sentries,
    pub stopping: CancellationToken,
}

impl Host {
    /// For a call that is made again until it works. `operation` completes "cannot ...".
    pub fn trouble(&self, operation: impl Into<String>) -> Trouble {
        Trouble::new(&self.backend, &self.problems, operation)
    }

    /// Warns for a while that a topic has lost messages.
    pub fn report_loss(&self, topic: &str, message: String) {
        let problem = Problem::warning(ProblemKind::LostMessages, topic, message);
        self.problems.report_for(problem, LOSS_SHOWN);
    }
}

impl Master {
    pub(crate) fn new(host: Arc<Host>, partitions: Vec<Partition>) -> Self {
        Self(Arc::new(Inner { host, partitions }))
    }

    /// The settings that it started with.
    pub fn settings(&self) -> &Settings {
        &self.0.host.settings
    }

    /// Its Kafka and etcd.
    pub fn backend(&self) -> &Backend {
        &self.0.host.backend
    }

    /// How others know this master.
    pub fn me(&self) -> &MasterInfo {
        &self.0.host.me
    }

    /// Every partition of the cluster, by number. There is at least one.
    pub fn partitions(&self) -> &[Partition] {
        &self.0.partitions
    }

    /// The namespaces and tokens. It lacks some until partition 0
    /// [has caught up](Partition::has_caught_up).
    pub fn directory(&self) -> Directory {
        self.0.partitions[0].directory().borrow().clone()
    }

    /// The live masters, by name, as etcd has them now.
    pub async fn masters(&self) -> duely_backend::Result<Vec<MasterInfo>> {
        presence::masters(self.backend()).await
    }

    /// Why this master should get no traffic, if it should not. Makes no request.
    pub fn readiness(&self) -> Result<(), String> {
        if self.0.host.stopping.is_cancelled() {
            return Err("this master is stopping".into());
        }
        let health = self.backend().health();
        if !health.is_ok() {
            return Err(health.to_string());
        }
        self.backend().blockage().map_or(Ok(()), Err)?;
        self.partitions().iter().try_for_each(Partition::readiness)
    }

    /// What is wrong besides an outage of Kafka or etcd, from the worst.
    pub(crate) fn problems(&self) -> Vec<Problem> {
        let mut problems = [self.backend().problems(), self.own_problems().current()].concat();
        problems.sort_by_key(|problem| (!problem.is_error, problem.kind));
        problems
    }

    pub(crate) fn own_problems(&self) -> &Problems {
        &self.0.host.problems
    }

    pub(crate) fn trouble(&self, operation: &str) -> Trouble {
        self.0.host.trouble(operation)
    }

    /// Cancelled when the master begins to stop.
    pub fn stopping(&self) -> CancellationToken {
        self.0.host.stopping.child_token()
    }
}
