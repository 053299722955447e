use duely_history::Settings;
use duely_proto::{RunId, log_id};

use crate::rig::*;

const SECRET: [u8; 16] = [7; 16];

/// The text, the next sequence, whether there is more, and whether the log has ended.
async fn read(rig: &Rig, from: u32, max_bytes: usize) -> (String, u32, bool, bool) {
    let page = rig.history.log(RunId(1), log_id(&SECRET), from, max_bytes).await.unwrap();
    (String::from_utf8(page.data).unwrap(), page.next, page.more, page.ended)
}

#[tokio::test]
async fn a_log_is_read_from_a_sequence_on_without_its_duplicates() {
    let rig = Rig::new().await;
    let mut watch = rig.history.watch(RunId(1));
    rig.log(1, SECRET, &[(0, "a", false), (1, "b", false)]).await;
    watch.changed().await;
    assert_eq!(read(&rig, 0, 100).await, ("ab".into(), 2, false, false));

    rig.append_to_logs(b"\xff junk").await;
    rig.log(1, [8; 16], &[(0, "another attempt", false)]).await;
    rig.log(1, SECRET, &[(1, "b", false), (2, "c", true)]).await;
    assert_eq!(read(&rig, 0, 2).await, ("ab".into(), 2, true, false));
    assert_eq!(read(&rig, 2, 2).await, ("c".into(), 3, false, true));
    assert_eq!(rig.history.logs_of(RunId(1)).await.unwrap().len(), 2);
    assert_eq!(rig.history.stats().corrupt_logs, 1);
}

#[tokio::test]
async fn a_log_is_cut_at_its_cap() {
    let rig = Rig::with(Settings { max_log_bytes: 250, ..Settings::default() }).await;
    let line = "x".repeat(100);
    rig.log(1, SECRET, &[0, 1, 2, 3].map(|sequence| (sequence, &line[..], false))).await;
    assert_eq!(read(&rig, 0, 1_000).await, (line.repeat(2), 3, false, true));
    assert!(rig.history.logs_of(RunId(1)).await.unwrap()[0].cut);
}

#[tokio::test]
async fn logs_outlast_a_gap_in_their_topic() {
    let mut rig = Rig::new().await;
    rig.log(1, SECRET, &[(0, "a", false)]).await;
    rig.history.stop().await;
    rig.backend.topics.trim(&rig.backend.names.logs(0), 1).await.unwrap();
    rig.restart().await;
    rig.log(1, SECRET, &[(1, "b", true)]).await;
    assert_eq!(read(&rig, 0, 100).await, ("ab".into(), 2, false, true));
}

#[tokio::test]
async fn a_missing_chunk_is_marked() {
    let rig = Rig::new().await;
    rig.log(1, SECRET, &[(0, "a", false), (2, "c", true)]).await;
    let text = "a\n[duely: log cut, a part was lost or has expired]\nc";
    assert_eq!(read(&rig, 0, 100).await, (text.into(), 3, false, true));
}
