//! Keeps a request away from masters that would ignore a part of it.

use duely_proto::formats::FIRST;
use tonic::Code;

use crate::{Client, Error, Result, v1};

impl Client {
    /// The newest format that every live master knows, from 1. It asks a master each time.
    ///
    /// A request with a field of a later format is not sent, and fails with
    /// [`Code::FailedPrecondition`]. Ask first to leave such fields out.
    pub async fn format(&self) -> Result<u32> {
        let send =
            |mut stub: crate::masters::Stub, request| async move { stub.who_am_i(request).await };
        let who = self.masters.call("WhoAmI", &self.namespace, true, v1::Everything {}, send);
        Ok(who.await?.format.max(FIRST))
    }

    /// Fails unless every live master knows `format`. The error begins with `what`.
    pub async fn require_format(&self, format: u32, what: &str) -> Result<()> {
        self.check_format("WhoAmI", format, what).await
    }

    pub(crate) async fn check_format(
        &self,
        method: &'static str,
        format: u32,
        what: &str,
    ) -> Result<()> {
        if self.format().await? >= format {
            return Ok(());
        }
        let message = format!(
            "{what}: this cluster has a master of an older release, which would ignore it; \
             upgrade the masters"
        );
        Err(Error::Refused { method, code: Code::FailedPrecondition, message })
    }
}
