//! Reviews one shard's share of the documents.

use std::time::Duration;

use duely_worker::{Context, Failure};
use serde::Deserialize;

/// How long the reviewing service, which a pause stands in for, takes over a document.
const ANSWER_TIME: Duration = Duration::from_millis(250);

#[derive(Deserialize)]
pub struct Pile {
    documents: u32,
}

/// Gives how many documents the shard has reviewed. A second attempt goes on from the first's.
pub async fn shard(context: Context, pile: Pile) -> Result<usize, Failure> {
    let mine = (context.shard()..pile.documents).step_by(context.shards() as usize);
    let total = mine.len();
    let before = context.checkpoint()?.unwrap_or(0);
    context.log(format_args!("{} starts after {before} of {total}", context.task()));
    for (done, document) in (1..).zip(mine).skip(before) {
        tokio::select! {
            () = tokio::time::sleep(ANSWER_TIME) => {}
            () = context.cancelled() => {
                context.log(format_args!("stopped before document {document}"));
                return Err(Failure::new("stopped"));
            }
        }
        context.save_checkpoint(&done)?;
        context.progress(done as f64 / total as f64, &format!("reviewed document {document}"));
    }
    Ok(total)
}
