use duely_proto::store::event::Kind;
use duely_proto::time::timestamp;
use duely_proto::v1::*;
use duely_proto::{RunId, TaskId};

use crate::rig::*;

/// A finished run with an attempt and an item, and an audit entry.
fn activity(namespace: &str, id: u64) -> [Kind; 4] {
    let (namespace, time) = (namespace.to_owned(), Some(timestamp(now())));
    let attempt = Attempt {
        namespace: namespace.clone(),
        due: time,
        started: time,
        ended: time,
        ..attempt(id, 1, AttemptState::Succeeded)
    };
    [
        items(id, 0, ["1"]),
        settled(TaskId(id % 2), attempt),
        ended(Run { namespace: namespace.clone(), ..run(id, RunState::Succeeded) }),
        Kind::Audit(AuditEntry { namespace, ..AuditEntry::default() }),
    ]
}

/// How many runs, recent runs, attempts, audit entries and measured attempts a namespace has.
async fn counts(rig: &Rig, name: &str) -> [usize; 5] {
    let (history, all) = (&rig.history, RunFilter::default());
    let attempts = ListAttemptsRequest { namespace: name.into(), ..Default::default() };
    let latency = GetLatencyRequest { namespace: name.into(), ..Default::default() };
    let latency = history.latency(latency, Vec::new(), now()).await.unwrap().total;
    [
        history.list_runs(name, &all, RunId::MAX, 9).await.unwrap().rows.len(),
        history.recent(name, vec!["job".into()], 9).await.unwrap()[0].len(),
        history.list_attempts(&attempts).await.unwrap().attempts.len(),
        history.audit(name, 0, "").await.unwrap().entries.len(),
        latency.and_then(|row| row.lateness).map_or(0, |late| late.count as usize),
    ]
}

#[tokio::test]
async fn a_namespace_that_is_made_again_starts_empty_also_after_a_rebuild() {
    let mut rig = Rig::new().await;
    rig.commit([activity("a", 1), activity("b", 2)].concat()).await;
    let deleted = Kind::NamespaceDeleted("a".into());
    rig.commit([&activity("a", 1000)[..], &[deleted], &activity("a", 1001)].concat()).await;

    for _ in ["as followed", "rebuilt"] {
        assert_eq!((counts(&rig, "a").await, counts(&rig, "b").await), ([1; 5], [1; 5]));
        for (id, kept) in [(1, false), (2, true), (1000, false), (1001, true)] {
            assert_eq!(rig.history.run(RunId(id)).await.unwrap().is_some(), kept);
            assert_eq!(rig.history.attempts(RunId(id), 9).await.unwrap().len(), usize::from(kept));
            assert_eq!(rig.history.items(RunId(id), LIST, 0).await.is_ok(), kept);
        }
        rig.history.stop().await;
        std::fs::remove_dir_all(rig.index()).unwrap();
        rig.restart().await;
        rig.settle().await;
    }
}
