use std::os::unix::fs::FileExt;

use duely_history::{History, Settings};
use duely_proto::fence::Pen;
use duely_proto::store::{Batch, Event, Record};
use duely_proto::wire::MasterInfo;
use duely_proto::{RunId, frame};
use prost::Message;

use crate::rig::*;

/// A stopped history that holds runs 1 and 2.
async fn filled() -> Rig {
    let mut rig = Rig::new().await;
    rig.commit([succeeded(1)]).await;
    rig.commit([succeeded(2)]).await;
    rig.history.stop().await;
    rig
}

async fn comes_back(mut rig: Rig, rebuilds: u64) {
    rig.restart().await;
    rig.commit([succeeded(3)]).await;
    assert_eq!((rig.ids().await, rig.history.stats().rebuilds), (vec![3, 2, 1], rebuilds));
}

fn tamper(rig: &Rig, sql: &str) {
    rusqlite::Connection::open(rig.index().join("runs.db")).unwrap().execute_batch(sql).unwrap();
}

#[tokio::test]
async fn a_sound_index_goes_on_where_it_stopped() {
    comes_back(filled().await, 0).await;
}

#[tokio::test]
async fn an_index_that_cannot_be_trusted_is_rebuilt() {
    for sql in [
        "PRAGMA user_version = 99",
        "UPDATE cursor SET checksum = checksum + 1",
        "UPDATE cursor SET offset = 1000",
        "INSERT INTO opened VALUES ('an earlier boot')",
        "DROP TABLE zones",
    ] {
        let rig = filled().await;
        tamper(&rig, sql);
        comes_back(rig, 1).await;
    }
    let rig = filled().await;
    let file = std::fs::File::options().write(true).open(rig.index().join("runs.db")).unwrap();
    file.write_all_at(&[0x55; 20_000], 4_096).unwrap();
    comes_back(rig, 1).await;
}

#[tokio::test]
async fn damage_that_a_query_finds_is_mended() {
    let mut rig = filled().await;
    tamper(&rig, "UPDATE runs SET body = x'ff'");
    rig.restart().await;
    let error = rig.history.run(RunId(1)).await.unwrap_err().to_string();
    assert!(error.contains("being rebuilt"), "{error}");
    eventually("the run", async || matches!(rig.history.run(RunId(1)).await, Ok(Some(_)))).await;
}

#[tokio::test]
async fn another_clusters_index_is_thrown_away() {
    let (theirs, mut ours) = (filled().await, Rig::new().await);
    for id in 7..10 {
        ours.commit([succeeded(id)]).await;
    }
    let backend = ours.backend.clone();
    ours.history = History::start(theirs.index(), backend, 0, Settings::default()).unwrap();
    ours.settle().await;
    assert_eq!(ours.ids().await, [9, 8, 7]);
}

#[tokio::test]
async fn an_index_behind_a_trimmed_journal_starts_again_at_its_start() {
    let mut rig = filled().await;
    rig.write(now(), [reopened(2)]).await;
    let start = rig.write(now(), [succeeded(3)]).await;
    rig.backend.topics.trim(&rig.backend.names.journal(0), start as u64).await.unwrap();
    rig.restart().await;
    rig.commit([succeeded(4)]).await;
    assert_eq!(rig.ids().await, [4, 3]);
}

#[tokio::test]
async fn corrupt_and_inert_records_are_passed_over_and_a_newer_one_is_not() {
    let mut rig = Rig::new().await;
    let forged = Batch { time_us: now(), events: vec![Event { kind: Some(succeeded(9)) }] };
    let (mut rival, _) = Pen::open(0, 1, 5, MasterInfo::default());
    rig.append(&rival.write(&forged.encode_to_vec())[0]).await;
    rig.append(b"junk").await;
    rig.write(now(), [succeeded(1)]).await;
    let newer =
        rig.append(&frame::encode_as(frame::FORMAT + 1, frame::JOURNAL, &Record::default())).await;
    rig.write(now(), [succeeded(2)]).await;

    eventually("the stop", async || rig.history.trouble().is_some()).await;
    assert!(rig.history.trouble().unwrap().contains("upgrade this master"));
    assert_eq!((rig.ids().await, rig.history.position()), (vec![1], newer));
    assert_eq!(rig.history.stats().corrupt_journal, 1);
}

#[tokio::test]
async fn a_directory_that_cannot_be_written_is_tried_again() {
    let mut rig = filled().await;
    std::fs::remove_dir_all(rig.index()).unwrap();
    std::fs::write(rig.index(), "in the way").unwrap();
    rig.restart().await;
    eventually("the trouble", async || rig.history.trouble().is_some()).await;
    eventually("a refusal that names the file", async || {
        rig.history.reached(1).await.is_err_and(|error| error.to_string().contains("runs.db"))
    })
    .await;

    std::fs::remove_file(rig.index()).unwrap();
    rig.settle().await;
    assert_eq!(rig.ids().await, [2, 1]);
    eventually("the all-clear", async || rig.history.trouble().is_none()).await;
}
