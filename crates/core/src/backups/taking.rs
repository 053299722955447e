//! The state's share of a backup.

use duely_proto::backup::FIRST_FORMAT;
use duely_proto::store::BackupRecord;
use duely_proto::v1::BackupPart;

use crate::command::Reply;
use crate::context::Context;
use crate::snapshot::Snapshot;

/// Tells each namespace of the partition that its data is being copied.
pub(crate) fn note_backup(cx: &mut Context, actor: &str, backup: u64) -> Reply {
    audit_everywhere(cx, actor, "backup.create", backup, "");
    // The backup waits for the state after this batch, so there must be one.
    cx.write_now();
    Reply::Done
}

pub(super) fn audit_everywhere(
    cx: &mut Context,
    actor: &str,
    action: &str,
    backup: u64,
    detail: &str,
) {
    let here = cx.state().partition;
    for namespace in cx.state().directory.namespaces().iter().filter(|it| it.partition == here) {
        cx.audit(actor, &namespace.name, action, &format!("{backup:016x}"), detail.into());
    }
}

/// The records with which a partition's part begins: its summary, and then its state. They are not
/// numbered yet. `part` says which backup this is, of what, and when it was taken.
pub fn backup_records(snapshot: &Snapshot, part: BackupPart) -> impl Iterator<Item = BackupRecord> {
    let state = snapshot.state();
    let mut namespaces = state.directory.namespaces();
    namespaces.retain(|it| state.partition == 0 || it.partition == state.partition);
    let firing = state.jobs.values().filter(|job| job.pause_note.is_none());
    let summary = BackupPart {
        partition: state.partition,
        format: state.format().max(FIRST_FORMAT),
        namespaces,
        jobs: state.jobs.len() as u64,
        schedules: firing.filter(|job| job.next_due.if_set().is_some()).count() as u64,
        unfinished_runs: state.runs.len() as u64,
        running_attempts: state.runs.iter().map(|(_, run)| u64::from(run.running())).sum(),
        tokens: state.directory.tokens.len() as u64,
        ..part
    };
    let chunks = snapshot.unframed_chunks(summary.backup);
    std::iter::once(BackupRecord { summary: Some(summary), ..<_>::default() })
        .chain(chunks.map(|chunk| BackupRecord { state: Some(chunk), ..<_>::default() }))
}
