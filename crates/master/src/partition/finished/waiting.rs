//! Calls to Kafka and history from the publishing thread.

use anyhow::{Context, Result};

use crate::partition::Shared;

pub(super) trait Wait {
    /// Blocks until the call returns, or the master stops.
    fn wait<T, E: Into<anyhow::Error>>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T>;
}

impl Wait for Shared {
    fn wait<T, E: Into<anyhow::Error>>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        self.supervisor.block_on(call).context("the master is stopping")?.map_err(Into::into)
    }
}
