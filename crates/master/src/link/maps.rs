//! The reads of map and reduce tasks.

use std::sync::Arc;

use duely_core::{Fanout, State};
use duely_history::Error;
use duely_proto::wire::{AttemptRef, Items, Lines, ReadItemsRequest};
use duely_proto::{RunId, TaskId};
use futures::stream::{self, StreamExt};
use tonic::Status;

use super::calls::{Replies, Result, Running, running};
use crate::api::Caller;
use crate::bodies::unreadable;
use crate::partition::MapIndex;
use crate::{Master, Partition};

/// The attempt's items, and the journal offset before which no run has any.
type Seen = (Fanout, Option<i64>);

fn look(state: &State, attempt: &AttemptRef) -> Option<Seen> {
    Some((state.fanout(attempt)?, state.items_offset()))
}

async fn map_index(partition: &Partition, (fanout, oldest): &Seen) -> Option<Arc<MapIndex>> {
    partition.map_index(fanout.floor?, (*oldest)?).await
}

/// What an index of maps lacks is not lost: history may have it.
fn not_yet(error: Error) -> Status {
    Status::unavailable(error.to_string())
}

pub(crate) async fn items(
    master: &Master,
    caller: &Caller,
    ReadItemsRequest { attempt, range }: ReadItemsRequest,
) -> Result<Replies<Items>> {
    let (attempt, range) = (attempt.unwrap_or_default(), range.unwrap_or_default());
    let Running { run, partition, seen, offset } = running(master, caller, &attempt, look).await?;
    let end = range.first.checked_add(range.count);
    let end = end.filter(|end| *end <= seen.0.items && range.list == seen.0.list);
    let end = end.ok_or_else(|| Status::invalid_argument("range: it is not in this run's list"))?;
    let chunks = stream::try_unfold(range.first, move |next| {
        let (partition, seen) = (partition.clone(), seen.clone());
        async move {
            if next >= end {
                return Ok(None);
            }
            let chunk = chunk(&partition, &seen, (run, next), offset).await?;
            let after = chunk.first + chunk.items.len() as u32;
            Ok(Some((chunk, after)))
        }
    });
    Ok(chunks.boxed())
}

/// A list never changes, so this waits for an index only while that lacks the item.
async fn chunk(
    partition: &Partition,
    seen: &Seen,
    (run, item): (RunId, u32),
    offset: i64,
) -> Result<Items> {
    let (history, list) = (partition.history(), seen.0.list);
    if let Ok(chunk) = history.items(run, list, item).await {
        return Ok(chunk);
    }
    let Some(index) = map_index(partition, seen).await else {
        history.reached(offset).await.map_err(unreadable)?;
        return history.items(run, list, item).await.map_err(unreadable);
    };
    loop {
        let position = index.history.position();
        match index.history.items(run, list, item).await {
            Err(_) if position < offset => {
                index.history.reached(position + 1).await.map_err(not_yet)?
            }
            found => return found.map_err(not_yet),
        }
    }
}

pub(crate) async fn outcomes(
    master: &Master,
    caller: &Caller,
    attempt: AttemptRef,
) -> Result<Replies<Lines>> {
    let Running { run, partition, seen, offset } = running(master, caller, &attempt, look).await?;
    let (index, stage) = (map_index(&partition, &seen).await, TaskId(attempt.task).stage());
    let history = index.as_ref().map_or(partition.history(), |index| &index.history);
    let failed = if index.is_some() { not_yet } else { unreadable };
    history.reached(offset).await.map_err(failed)?;
    let Fanout { list, items, batch, .. } = seen.0;
    let outcomes = history.outcomes(run, stage, list, items, batch);
    // The stream holds the index, which keeps its files.
    let blocks = stream::try_unfold((outcomes, index), move |(mut outcomes, index)| async move {
        let block = outcomes.next().await.map_err(failed)?;
        Ok(block.map(|data| (Lines { data }, (outcomes, index))))
    });
    Ok(blocks.boxed())
}
