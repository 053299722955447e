//! What is kept between the pieces of a state that is being loaded.

use std::collections::BTreeMap;
use std::sync::Arc;

use duely_proto::store::{RestoreBegun, SnapshotHeader};

use super::definition::Definition;
use super::ids::JobId;

/// How far a snapshot's chunks have been read.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Partial {
    pub next_chunk: u32,
    /// The start of an entry that the last chunk cut short.
    pub bytes: Vec<u8>,
    pub header: Option<SnapshotHeader>,
    /// The versions that runs use, and that their jobs no longer keep.
    pub orphans: BTreeMap<(JobId, u32), Arc<Definition>>,
    pub is_whole: bool,
}

/// A restore that has begun, and has been neither finished nor dropped.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Restoring {
    pub begun: RestoreBegun,
    /// How many of the backup's records have been staged.
    pub records: u64,
    pub has_last_record: bool,
    pub snapshot: Partial,
    /// Why the snapshot does not load.
    pub fault: Option<&'static str>,
}
