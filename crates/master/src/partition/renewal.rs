//! Writes the old bodies of unfinished runs to the journal again, so that it can be trimmed behind
//! a run that waits for longer than history is kept.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use duely_core::{Command, Refusal, RefusalKind};
use duely_proto::formats;
use duely_proto::store::BodyChunk;
use futures::future::try_join_all;
use tokio::time::sleep;

use super::Shared;

/// The bounds of the pause between two searches, which is short compared with the retention.
const PAUSE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(600));
const AFTER_FAILURE: Duration = Duration::from_secs(5);
/// The pause after each batch. It keeps renewal to about 5 MiB or 5,000 chunks a second.
const BETWEEN_BATCHES: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    History(#[from] duely_history::Error),
    #[error("{}", .0.message)]
    Leader(Refusal),
}

pub(super) async fn run(shared: Arc<Shared>) {
    let settings = &shared.host.settings;
    // A burst can shorten history at any moment, if bytes bound it.
    let longest = settings.history_max_bytes.map_or(PAUSE.1, |_| AFTER_FAILURE);
    let pause = (settings.history_retention / 100).clamp(PAUSE.0, longest);
    let number = shared.number;
    let mut trouble = (shared.host)
        .trouble(format!("renew the large values of partition {number} to trim its journal"));
    let mut next = PAUSE.0;
    loop {
        sleep(next).await;
        next = pause.min(AFTER_FAILURE);
        match pass(&shared).await {
            Ok(()) => {
                trouble.succeeded();
                next = pause;
            }
            // A rebuild, a restore or the end of the term: each is shown elsewhere, and passes.
            Err(Failure::History(duely_history::Error::Behind { .. })) => {}
            Err(Failure::Leader(Refusal { kind: RefusalKind::NotLeader, .. })) => {}
            Err(failure) => trouble.failed(failure),
        }
    }
}

async fn pass(shared: &Shared) -> Result<(), Failure> {
    if shared.format.load(Relaxed) < formats::STEPS {
        return Ok(());
    }
    // An index that is behind would show chunks as old that have been renewed since.
    shared.history.reached(shared.position()).await?;
    let mut stale = shared.history.stale_chunks();
    while let Some(chunks) = stale.next().await? {
        let offsets = try_join_all(chunks.into_iter().map(|chunk| renew(shared, chunk))).await?;
        if let Some(offset) = offsets.into_iter().max() {
            shared.history.reached(offset).await?;
        }
        sleep(BETWEEN_BATCHES).await;
    }
    Ok(())
}

/// Gives the offset by which it is committed.
async fn renew(shared: &Shared, chunk: BodyChunk) -> Result<i64, Failure> {
    let bytes = chunk.data.len() as u64;
    let committed = shared.command(String::new(), Command::RenewChunk(chunk)).await;
    let (_, offset) = committed.map_err(Failure::Leader)?;
    shared.stats.renewed_bytes.fetch_add(bytes, Relaxed);
    Ok(offset)
}
