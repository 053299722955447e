use duely_proto::RunId;
use duely_proto::time::{Micros, timestamp};
use duely_proto::v1::{Run, RunFilter, RunState};

use crate::rig::*;

fn due(id: u64, state: RunState, at: i64) -> Run {
    Run { due: Some(timestamp(at)), ..run(id, state) }
}

/// The best run of `job` that is due, or has an instant, from `since` to `until`.
async fn best(rig: &Rig, since: i64, until: i64, newer_than: u64) -> Option<String> {
    let (first, last) = (Some(timestamp(since)), Some(timestamp(until)));
    let filter = RunFilter { job: "job".into(), since: first, until: last, ..RunFilter::default() };
    let is_wanted = move |run: &Run| run.due.micros().max(run.last_instant.micros()) >= since;
    let found = rig.history.best_run("default", filter, RunId(newer_than), is_wanted).await;
    found.unwrap().map(|run| run.id)
}

#[tokio::test]
async fn a_success_comes_before_a_newer_failure_unless_it_is_too_old() {
    let mut rig = Rig::new().await;
    let runs = [
        due(1, RunState::Succeeded, 10),
        due(2, RunState::Failed, 11),
        due(3, RunState::Cancelled, 12),
        due(4, RunState::Succeeded, 20),
        Run { job: "other".into(), ..due(5, RunState::Succeeded, 12) },
    ];
    rig.commit(runs.map(ended)).await;
    assert_eq!(best(&rig, 10, 19, 0).await.as_deref(), Some("r-1"));
    assert_eq!(best(&rig, 10, 19, 1).await.as_deref(), Some("r-3"));
    assert_eq!(best(&rig, 10, 19, 3).await, None);
    assert_eq!(best(&rig, 13, 19, 0).await, None);

    rig.commit([reopened(1)]).await;
    assert_eq!(best(&rig, 10, 11, 0).await.as_deref(), Some("r-2"));
}

#[tokio::test]
async fn a_record_of_many_instants_counts_although_it_begins_earlier() {
    let mut rig = Rig::new().await;
    let missed = |id, first, last| Run {
        last_instant: Some(timestamp(last)),
        ..due(id, RunState::Missed, first)
    };
    rig.commit([missed(1, 10, 50), missed(2, 12, 14), missed(3, 60, 60)].map(ended)).await;
    assert_eq!(best(&rig, 30, 39, 0).await.as_deref(), Some("r-1"));
    assert_eq!(best(&rig, 51, 59, 0).await, None);

    // Such a record grows while instants go on being skipped.
    rig.commit([ended(missed(3, 60, 90))]).await;
    assert_eq!(best(&rig, 80, 89, 0).await.as_deref(), Some("r-3"));
}

#[tokio::test]
async fn each_filter_gives_its_own_newest_runs_in_brief() {
    let mut rig = Rig::new().await;
    rig.commit((1..=9).map(succeeded)).await;
    let until = |time| RunFilter { until: Some(timestamp(time)), ..RunFilter::default() };
    let briefs = rig.history.briefs("default", &[until(5), until(0), until(1)], 2).await.unwrap();
    let ids = briefs.iter().map(|runs| Vec::from_iter(runs.iter().map(|run| run.id.as_str())));
    assert_eq!(Vec::from_iter(ids), [vec!["r-5", "r-4"], vec![], vec!["r-1"]]);
}
