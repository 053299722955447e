use std::time::Duration;

use duely_history::Settings;
use duely_proto::v1::{AttemptState, Run, RunState};
use duely_proto::{RunId, TaskId};

use crate::rig::*;

#[tokio::test]
async fn attempts_and_items_go_with_their_run_and_not_before() {
    let mut rig = Rig::new().await;
    let (old, failure) = (now() - 48 * HOUR, |run| attempt(run, 1, AttemptState::Failed));
    rig.history.stop().await;
    rig.write(old, [items(1, 0, ["1"]), settled(TaskId(1), failure(1))]).await;
    let held = rig.write(old + HOUR, [items(2, 0, ["2"]), settled(TaskId(1), failure(2))]).await;
    rig.write(old + 2 * HOUR, [succeeded(1), succeeded(2)]).await;
    let last_old = rig.write(old + 3 * HOUR, [reopened(2)]).await;
    rig.write(now(), [succeeded(3)]).await;
    rig.restart().await;

    eventually("the purge", async || rig.history.trim_point() == Some(held)).await;
    eventually("its commit", async || rig.ids().await == [3]).await;
    for (run, kept) in [(RunId(1), false), (RunId(2), true)] {
        assert_eq!(rig.history.attempts(run, 9).await.unwrap().len(), usize::from(kept));
        assert_eq!(rig.history.items(run, LIST, 0).await.is_ok(), kept);
    }

    rig.history.keep_items_from(Some(held));
    rig.write(old + 3 * HOUR, [succeeded(2)]).await;
    let gone = async || rig.history.attempts(RunId(2), 9).await.unwrap().is_empty();
    eventually("the attempts to go", gone).await;
    assert!(rig.history.items(RunId(2), LIST, 0).await.is_ok());

    rig.history.keep_items_from(None);
    eventually("the items to go", async || rig.history.trim_point() == Some(last_old)).await;
}

#[tokio::test]
async fn purging_gives_the_disk_back() {
    let mut rig = Rig::new().await;
    let text = "x".repeat(2_000);
    let big = |id| ended(Run { input: noise(id, 2_000), ..run(id, RunState::Succeeded) });
    rig.commit((1..3_000).map(big)).await;
    for run in 0..10 {
        rig.log(run, [1; 16], &Vec::from_iter((0..300).map(|n| (n, &text[..], false)))).await;
    }
    rig.history.stop().await;
    assert!(rig.history.stats().disk_bytes > 10_000_000);

    let brief = Duration::from_millis(1);
    let settings = Settings { run_retention: brief, log_retention: brief, ..Settings::default() };
    let backend = rig.backend.clone();
    rig.history = duely_history::History::start(rig.index(), backend, 0, settings).unwrap();
    eventually("small files", async || rig.history.stats().disk_bytes < 500_000).await;
    assert_eq!(rig.ids().await, [0; 0]);
    assert_eq!(rig.history.logs_of(RunId(9)).await.unwrap(), []);
}
