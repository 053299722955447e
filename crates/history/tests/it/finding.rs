use std::collections::BTreeMap;

use duely_proto::RunId;
use duely_proto::store::event::Kind;
use duely_proto::time::timestamp;
use duely_proto::v1::{Run, RunFilter, RunState};

use crate::backups::{staged, write};
use crate::rig::*;

fn pairs<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

/// A run with the key `k`, the tag `team=a` and the parameter `order=7`.
fn labelled(id: u64, state: RunState) -> Run {
    let (tags, params) = (pairs([("team", "a")]), pairs([("order", "7")]));
    Run { key: "k".into(), tags, params, ..run(id, state) }
}

fn by_key() -> RunFilter {
    RunFilter { key: "k".into(), ..RunFilter::default() }
}

async fn found(rig: &Rig, filter: &RunFilter) -> Vec<u64> {
    let (mut ids, mut next) = (Vec::new(), Some(RunId::MAX));
    while let Some(before) = next {
        let page = rig.history.list_runs("default", filter, before, 700).await.unwrap();
        ids.extend(page.rows.iter().map(|ended| ended.id));
        next = page.next;
    }
    ids
}

fn index(rig: &Rig) -> rusqlite::Connection {
    rusqlite::Connection::open(rig.index().join("runs.db")).unwrap()
}

/// How many times runs are filed. One that is [`labelled`] is five times, with its job and its state.
fn filings(rig: &Rig) -> u32 {
    let db = index(rig);
    let mut words = db.prepare("SELECT runs FROM labels").unwrap();
    let counts = words.query_map([], |row| row.get(0).map(i64::count_ones)).unwrap();
    counts.map(Result::unwrap).inspect(|count| assert!(*count > 0, "an empty row")).sum()
}

#[tokio::test]
async fn keys_tags_and_parameters_agree_with_a_plain_filter() {
    let mut rig = Rig::new().await;
    // The ids lie in three spans, and a common label is on over a thousand runs of one span.
    let ids = || (1..5_000_u64).map(|number| number * 7);
    let made = |id: u64| Run {
        namespace: if id.is_multiple_of(5) { "other" } else { "default" }.into(),
        job: if id.is_multiple_of(11) { "rare" } else { "common" }.into(),
        key: format!("order-{id}"),
        attempt_count: 1 + id as u32 % 17 / 8,
        tags: pairs([("env", "prod"), ("team", ["a", "b", "c"][id as usize % 3])]),
        params: pairs([("customer", (id % 100).to_string().as_str()), ("blank", "")]),
        ..run(id, if id.is_multiple_of(13) { RunState::Failed } else { RunState::Succeeded })
    };
    for part in [1, 0] {
        rig.commit(ids().filter(|id| id % 2 == part).map(|id| ended(made(id)))).await;
    }
    let any = RunFilter::default;
    let tagged = |name: &str, value: &str| RunFilter { tags: pairs([(name, value)]), ..any() };
    let (since, until) = (Some(timestamp(16_000)), Some(timestamp(17_000)));
    let failed = vec![RunState::Failed.into()];
    let both = vec![RunState::Failed.into(), RunState::Succeeded.into()];
    type Keep = fn(u64) -> bool;
    let cases: [(RunFilter, Keep); 14] = [
        (RunFilter { key: "order-77".into(), ..any() }, |id| id == 77),
        (RunFilter { key: "order-35".into(), ..any() }, |_| false),
        (tagged("env", "prod"), |_| true),
        (tagged("team", "b"), |id| id % 3 == 1),
        (tagged("customer", "7"), |_| false),
        (tagged("en", "vprod"), |_| false),
        (RunFilter { params: pairs([("blank", "")]), ..tagged("env", "prod") }, |_| true),
        (RunFilter { params: pairs([("customer", "7")]), ..tagged("team", "a") }, |id| {
            id % 100 == 7 && id % 3 == 0
        }),
        (RunFilter { job: "rare".into(), states: failed, ..tagged("env", "prod") }, |id| {
            id % 11 == 0 && id % 13 == 0
        }),
        (RunFilter { since, until, ..tagged("team", "c") }, |id| {
            id % 3 == 2 && (16_000..=17_000).contains(&id)
        }),
        (RunFilter { min_attempts: 2, ..tagged("env", "prod") }, |id| id % 17 >= 8),
        (RunFilter { min_attempts: 3, ..tagged("env", "prod") }, |id| id % 17 == 16),
        (RunFilter { min_attempts: 4, ..tagged("env", "prod") }, |_| false),
        (RunFilter { states: both, ..tagged("team", "b") }, |id| id % 3 == 1),
    ];
    for (filter, keep) in cases {
        let expected = Vec::from_iter(ids().rev().filter(|id| id % 5 != 0 && keep(*id)));
        assert_eq!(found(&rig, &filter).await, expected, "{filter:?}");
    }
}

#[tokio::test]
async fn a_run_without_labels_has_no_row_and_a_reopened_one_is_found_as_it_last_ended() {
    let mut rig = Rig::new().await;
    rig.commit([succeeded(1), ended(labelled(2, RunState::Failed))]).await;
    assert_eq!((found(&rig, &by_key()).await, filings(&rig)), (vec![2], 5));

    rig.commit([reopened(2)]).await;
    assert_eq!((found(&rig, &by_key()).await, filings(&rig)), (vec![], 0));

    rig.commit([ended(labelled(2, RunState::Cancelled))]).await;
    rig.commit([RunState::Failed, RunState::Succeeded].map(|it| ended(labelled(2, it)))).await;
    assert_eq!((found(&rig, &by_key()).await, filings(&rig)), (vec![2], 5));
    let cancelled = RunFilter { states: vec![RunState::Cancelled.into()], ..by_key() };
    assert_eq!(found(&rig, &cancelled).await, [0; 0]);
}

#[tokio::test]
async fn labels_go_with_their_run_and_its_namespace_and_come_with_a_backup() {
    let mut rig = Rig::new().await;
    rig.write(now() - 48 * HOUR, [ended(labelled(1, RunState::Succeeded))]).await;
    let theirs = Run { namespace: "gone".into(), ..labelled(3, RunState::Succeeded) };
    let deleted = Kind::NamespaceDeleted("gone".into());
    rig.commit([ended(labelled(2, RunState::Succeeded)), ended(theirs), deleted]).await;
    eventually("the purge", async || rig.ids().await == [2]).await;
    assert_eq!((found(&rig, &by_key()).await, filings(&rig)), (vec![2], 5));

    let mut target = Rig::new().await;
    target.commit(staged(write(&rig, rig.history.export().await.unwrap()))).await;
    assert_eq!(found(&target, &by_key()).await, [2]);
}

#[tokio::test]
async fn the_runs_of_a_release_without_labels_are_found_at_once_and_then_get_them() {
    // The first is an index that never had them. The second was last written by such a release.
    for sql in [
        "DROP TABLE labels; DROP TABLE labelled",
        "DELETE FROM labels; UPDATE labelled SET time = time - 1",
    ] {
        let mut rig = Rig::new().await;
        rig.commit((1..=2_500).map(|id| ended(labelled(id, RunState::Succeeded)))).await;
        rig.commit([succeeded(2_501)]).await;
        rig.history.stop().await;
        index(&rig).execute_batch(sql).unwrap();
        rig.restart().await;

        let all = Vec::from_iter((1..=2_500).rev());
        let filter = RunFilter { params: pairs([("order", "7")]), ..by_key() };
        assert_eq!(found(&rig, &filter).await, all);
        let db = index(&rig);
        let mut done = db.prepare("SELECT 1 FROM labelled WHERE below ISNULL").unwrap();
        eventually("the labels", async || done.exists([]).unwrap()).await;
        assert_eq!((found(&rig, &filter).await, filings(&rig)), (all, 12_500));
        assert_eq!(rig.history.stats().rebuilds, 0);
    }
}
