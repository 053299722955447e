use duely_proto::fence::Fence;
use duely_proto::store::event::Kind;
use duely_proto::store::{BackupRecord, RestoreDropped, RestoreStaged};
use duely_proto::v1::{AttemptState, AuditEntry, RunState};
use duely_proto::{RunId, TaskId};

use crate::rig::*;

fn audit(action: &str) -> Kind {
    Kind::Audit(AuditEntry { namespace: "default".into(), action: action.into(), ..<_>::default() })
}

async fn actions(rig: &Rig) -> Vec<String> {
    let entries = rig.history.audit("default", 0, "").await.unwrap().entries;
    entries.into_iter().map(|entry| entry.action).collect()
}

/// The records of an export, up to the journal's present end.
pub fn write(rig: &Rig, mut export: duely_history::Export) -> Vec<BackupRecord> {
    let mut reader = rig.backend.topics.reader(&rig.backend.names.journal(0), 0).unwrap();
    let mut fence = Fence::default();
    for record in reader.poll(std::time::Duration::ZERO).unwrap() {
        fence.read(record.offset as i64, &record.payload).unwrap();
    }
    export.advance_to(fence.position()).unwrap();
    let mut records = Vec::new();
    let keep = |record| {
        records.push(record);
        true
    };
    std::thread::scope(|scope| scope.spawn(|| export.write(keep)).join().unwrap()).unwrap();
    records
}

pub fn staged(records: Vec<BackupRecord>) -> impl Iterator<Item = Kind> {
    let event = |it: BackupRecord| RestoreStaged { history: it.history, ..<_>::default() };
    records.into_iter().map(event).map(Kind::RestoreStaged)
}

#[tokio::test]
async fn an_export_has_what_the_journal_added_after_the_index_was_held() {
    let mut source = Rig::new().await;
    let success = |run| settled(TaskId(0), attempt(run, 1, AttemptState::Succeeded));
    source.commit([success(1), succeeded(1), success(2), succeeded(2), audit("early")]).await;
    source.commit([items(3, 0, ["1"]), succeeded(3)]).await;
    let export = source.history.export().await.unwrap();
    let failed = ended(run(3, RunState::Failed));
    source.commit([reopened(2), failed, success(4), succeeded(4), audit("late")]).await;

    let mut target = Rig::new().await;
    target.commit(staged(write(&source, export))).await;
    assert_eq!(target.ids().await, [4, 3, 1]);
    for id in (1..=4).map(RunId) {
        let [old, new] = [&source.history, &target.history];
        assert_eq!(new.run(id).await, old.run(id).await);
        assert_eq!(new.attempts(id, 9).await, old.attempts(id, 9).await);
        assert_eq!(new.items(id, LIST, 0).await, old.items(id, LIST, 0).await);
    }
    assert_eq!(actions(&target).await, ["late", "early"]);
    // Old runs raise no alert, and count in no metric.
    assert!(target.history.totals().is_empty());
}

#[tokio::test]
async fn a_restore_that_is_dropped_leaves_only_the_targets_own_audit_trail() {
    let mut source = Rig::new().await;
    source.commit([items(1, 0, ["1"]), succeeded(1), audit("theirs")]).await;
    let records = write(&source, source.history.export().await.unwrap());

    let mut target = Rig::new().await;
    let floor = target.write(now(), [audit("before")]).await;
    target.commit(staged(records).chain([audit("during")])).await;
    assert!(target.history.has_runs().await.unwrap());
    target.commit([Kind::RestoreDropped(RestoreDropped { floor })]).await;
    assert!(!target.history.has_runs().await.unwrap());
    assert!(target.history.items(RunId(1), LIST, 0).await.is_err());
    assert_eq!(actions(&target).await, ["during", "before"]);
}
