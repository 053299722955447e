//! Backups, and restoring one into a partition that has no job or run.
//!
//! A restore stages the backup's records in the journal, where they change nothing that is decided.
//! One event then puts the staged state in place, and the leader ends its term: the next leader
//! takes that state up as it would any other. A restore that stops half way is dropped.

mod checks;
mod counters;
mod restore;
mod taking;

pub(crate) use restore::{Restores, check_not_restoring, lose_former_attempts};
pub use taking::backup_records;
pub(crate) use taking::note_backup;
