//! The reads of map and reduce tasks.

use duely_core::State;
use duely_proto::TaskId;
use duely_proto::wire::{AttemptRef, Items, Lines, ReadItemsRequest};
use futures::stream::{self, StreamExt};
use tonic::Status;

use super::calls::{Replies, Result, Running, running};
use crate::Master;
use crate::api::Caller;
use crate::bodies::unreadable;

pub(crate) async fn items(
    master: &Master,
    caller: &Caller,
    ReadItemsRequest { attempt, range }: ReadItemsRequest,
) -> Result<Replies<Items>> {
    let (attempt, range) = (attempt.unwrap_or_default(), range.unwrap_or_default());
    let Running { run, partition, seen: fanout, offset } =
        running(master, caller, &attempt, State::fanout).await?;
    let end = range.first.checked_add(range.count);
    let end = end.filter(|end| *end <= fanout.items && range.list == fanout.list);
    let end = end.ok_or_else(|| Status::invalid_argument("range: it is not in this run's list"))?;
    let chunks = stream::try_unfold(range.first, move |next| {
        let history = partition.history().clone();
        async move {
            if next >= end {
                return Ok(None);
            }
            // A list never changes, so wait for history only when it lacks the item.
            let chunk = match history.items(run, range.list, next).await {
                Ok(chunk) => chunk,
                Err(_) => {
                    history.reached(offset).await.map_err(unreadable)?;
                    history.items(run, range.list, next).await.map_err(unreadable)?
                }
            };
            let after = chunk.first + chunk.items.len() as u32;
            Ok(Some((chunk, after)))
        }
    });
    Ok(chunks.boxed())
}

pub(crate) async fn outcomes(
    master: &Master,
    caller: &Caller,
    attempt: AttemptRef,
) -> Result<Replies<Lines>> {
    let Running { run, partition, seen: fanout, offset } =
        running(master, caller, &attempt, State::fanout).await?;
    let (history, stage) = (partition.history(), TaskId(attempt.task).stage());
    history.reached(offset).await.map_err(unreadable)?;
    let outcomes = history.outcomes(run, stage, fanout.list, fanout.items, fanout.batch);
    let blocks = stream::try_unfold(outcomes, async |mut outcomes| {
        let block = outcomes.next().await.map_err(unreadable)?;
        Ok(block.map(|data| (Lines { data }, outcomes)))
    });
    Ok(blocks.boxed())
}
