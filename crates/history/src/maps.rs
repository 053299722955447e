//! Where an index of maps alone begins in the journal.
//!
//! An index that is being built anew comes to the unfinished maps last. So a second one begins at
//! their items, and takes nothing but what their tasks read.

use std::time::Duration;

use duely_backend::Topics;
use duely_proto::fence::{EncodedBatch, Fence, Read};
use duely_proto::store::event::Kind;

/// The batch is among those that were in flight at the floor, so it comes well before this many.
const MOST_RECORDS: u64 = 1_000;
const PATIENCE: Duration = Duration::from_secs(2);

/// The start of the batch that brought items with this `floor`. It blocks.
///
/// The record at the floor itself may be a deposed leader's, which a reader that began there would
/// trust. But only the leader of the time can have written that floor. A restored run has no such
/// batch.
pub(crate) fn find_start(topics: &dyn Topics, journal: &str, floor: i64) -> Option<u64> {
    let from = u64::try_from(floor).ok()?;
    let (mut reader, mut fence) = (topics.reader(journal, from).ok()?, Fence::after_trim());
    while reader.position() < from + MOST_RECORDS {
        let records = reader.poll(PATIENCE).ok().filter(|records| !records.is_empty())?;
        for record in records {
            let (offset, mut afresh) = (record.offset as i64, Fence::after_trim());
            let read = match afresh.read(offset, &record.payload) {
                // It is the first piece of a batch, or a whole one.
                Ok(read @ (Read::Piece | Read::Batch { .. })) => {
                    fence = afresh;
                    Ok(read)
                }
                _ => fence.read(offset, &record.payload),
            };
            if let Ok(Read::Batch { start, batch }) = read
                && has_items(&batch, floor)
            {
                return Some(start as u64);
            }
        }
    }
    None
}

fn has_items(batch: &EncodedBatch, floor: i64) -> bool {
    let mut events = batch.decode().into_iter().flat_map(|batch| batch.events);
    events.any(|event| matches!(event.kind, Some(Kind::ItemsAdded(added)) if added.floor == floor))
}
