//! Expands references to bodies, where a text is about to leave the master.
//!
//! What comes back is the user's own text, and may look like a reference: never expand it again.

use duely_history::{Error, Result};
use duely_proto::bodies::{full_size, references};
use duely_proto::{RunId, limits};
use tonic::Status;

use crate::Partition;

/// How much one answer grows by expanding its small values.
const SMALL_VALUES: usize = 4 << 20;

pub(crate) fn has_body(text: &str) -> bool {
    references(text).next().is_some()
}

/// The whole of a text that the leader or history has given.
pub(crate) async fn expand(partition: &Partition, run: RunId, text: String) -> Result<String> {
    if !has_body(&text) {
        return Ok(text);
    }
    partition.history().expand(vec![(run, text)], partition.position()).await?.remove(0)
}

/// The whole of each of these texts that is small, until the answer is full. `None` for the others,
/// and for one whose body is lost: only a read of that one is to fail.
pub(crate) async fn expand_small(
    partition: &Partition,
    texts: Vec<(RunId, &str)>,
) -> Result<Vec<Option<String>>> {
    let (mut room, mut places, mut small) = (SMALL_VALUES, Vec::new(), Vec::new());
    for (place, (run, text)) in texts.iter().enumerate() {
        let size = full_size(text);
        if size <= limits::VALUE.min(room) {
            room -= size;
            places.push(place);
            small.push((*run, text.to_string()));
        }
    }
    let mut expanded = vec![None; texts.len()];
    if !small.is_empty() {
        let found = partition.history().expand(small, partition.position()).await?;
        places.into_iter().zip(found).for_each(|(place, text)| expanded[place] = text.ok());
    }
    Ok(expanded)
}

/// The failure to read what a run is known to have: a body, or an item.
pub(crate) fn unreadable(error: Error) -> Status {
    match error {
        Error::Invalid(_) => Status::invalid_argument(error.to_string()),
        Error::Missing(_) => Status::data_loss(error.to_string()),
        _ => Status::unavailable(error.to_string()),
    }
}
