//! An attempt's calls to the leader or the gateway, which a failover only delays.

use std::sync::Arc;
use std::time::Duration;

use duely_proto::v1::Progress;
use tokio::time::sleep;
use tonic::{Code, Status};

use super::{Attempt, PROGRESS_TEXT, values};
use crate::Failure;
use crate::peer::Peer;

pub(super) const RETRY: Duration = Duration::from_millis(200);
/// How often a call that the leader refuses outright is tried. One that a failover cuts short is
/// tried for as long as the attempt lasts.
const REFUSALS: u32 = 10;
/// After this many failed calls, the worker's log and the attempt's progress give the cause.
const TELL_EVERY: u32 = 25;

/// Waits for a leader, and gives up on `call` when the link moves: that master may be frozen.
pub(super) async fn on_peer<T, F>(
    attempt: &Attempt,
    call: impl FnOnce(Arc<Peer>) -> F,
) -> Result<T, Status>
where
    F: Future<Output = Result<T, Status>>,
{
    let mut peers = attempt.host.peer.subscribe();
    let peer = peers.wait_for(Option::is_some).await.ok().and_then(|peer| peer.clone());
    let moved = || Status::unavailable("the leader has changed");
    tokio::select! {
        result = call(peer.ok_or_else(moved)?) => result,
        _ = peers.changed() => Err(moved()),
    }
}

/// Makes the call until it works or has been refused too often. It does not end at a stop.
pub(super) async fn repeat<T, F>(
    attempt: &Attempt,
    purpose: &str,
    call: impl Fn(Arc<Peer>) -> F,
) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Status>>,
{
    let mut tries = Tries::default();
    loop {
        let status = match on_peer(attempt, &call).await {
            Ok(answer) => return Ok(answer),
            Err(status) => status,
        };
        tries.pause(attempt, purpose, &status).await?;
    }
}

/// The failed tries of one call.
#[derive(Default)]
pub(super) struct Tries {
    failed: u32,
    refused: u32,
}

impl Tries {
    /// Waits before the next try, or gives up. `purpose` is such as "read the items".
    pub async fn pause(
        &mut self,
        attempt: &Attempt,
        purpose: &str,
        status: &Status,
    ) -> Result<(), Failure> {
        use Code::{Aborted, Cancelled, DeadlineExceeded, ResourceExhausted, Unavailable, Unknown};
        let passing =
            [Aborted, Cancelled, DeadlineExceeded, ResourceExhausted, Unavailable, Unknown];
        // A proxy before a gateway turns a broken connection into INTERNAL.
        let broken_connection = std::error::Error::source(status).is_some()
            || (attempt.uplink.is_direct() && status.code() == Code::Internal);
        self.refused += u32::from(!broken_connection && !passing.contains(&status.code()));
        if self.refused == REFUSALS {
            return Err(Failure::new(format!("cannot {purpose}: {}", status.message())));
        }
        attempt.touch();
        self.failed += 1;
        if self.failed.is_multiple_of(TELL_EVERY) {
            let (run, cause) = (attempt.run_id(), status.message());
            tracing::warn!(%run, cause, "an attempt is still waiting to {purpose}");
            let message = values::shorten(format!("waiting to {purpose}: {cause}"), PROGRESS_TEXT);
            attempt.uplink.progress(&attempt.grant, Progress { fraction: 0.0, message }).await;
        }
        sleep(RETRY).await;
        Ok(())
    }
}
