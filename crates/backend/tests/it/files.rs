//! What the embedded back end keeps on disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use duely_backend::{Backend, Error, MAX_MESSAGE_BYTES, Offsets};
use duely_harness::Process;

use crate::support::*;

fn segments(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir.join("topics/duely.journal.0/0")).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let mut segments: Vec<_> =
        paths.filter(|p| p.extension().is_some_and(|e| e == "log")).collect();
    segments.sort();
    segments
}

/// Writes the records 0 to 2, and returns the one segment's path and content.
async fn three_records(dir: &Path) -> (PathBuf, Vec<u8>) {
    let backend = Backend::embedded(dir).unwrap();
    write(&backend, &journal(&backend).await, 0, 0..3).await;
    let path = segments(dir).remove(0);
    let content = fs::read(&path).unwrap();
    (path, content)
}

const RECORD_BYTES: usize = 21;

/// The test runs itself as the process to be killed, which this variable tells where to write.
const VICTIM_DIR: &str = "DUELY_TEST_VICTIM_DIR";

#[tokio::test]
async fn acknowledged_records_survive_a_kill_and_the_lock_does_not() {
    if let Some(dir) = std::env::var_os(VICTIM_DIR) {
        let backend = Backend::embedded(dir).unwrap();
        let topic = journal(&backend).await;
        for number in 0..20_000 {
            write(&backend, &topic, 0, number..number + 1).await;
            println!("acknowledged {number}.");
            std::thread::sleep(TICK / 20);
        }
        panic!("nobody killed this process");
    }
    let dir = tempfile::tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["acknowledged_records_survive_a_kill", "--nocapture"])
        .env(VICTIM_DIR, dir.path());
    let victim = Process::spawn("victim", command, dir.path());
    victim.wait_log("acknowledged 50.");
    let refusal = Backend::embedded(dir.path()).unwrap_err().to_string();
    assert!(refusal.ends_with("another process is using this directory"), "{refusal}");
    victim.kill9();

    let acknowledged = victim.log().matches("acknowledged ").count();
    let backend = Backend::embedded(dir.path()).unwrap();
    let records = read(&mut *backend.topics.reader("duely.journal.0", 0).unwrap(), acknowledged);
    assert_eq!(numbers(&records), Vec::from_iter(0..records.len() as u64));
}

#[tokio::test]
async fn a_torn_tail_is_cut_wherever_it_tore() {
    let dir = tempfile::tempdir().unwrap();
    let (path, whole) = three_records(dir.path()).await;
    let last = whole.len() - RECORD_BYTES;
    let cut = (last + 1..whole.len()).map(|length| whole[..length].to_vec());
    let zeroed = [&whole[..last], &[0; 100]].concat();
    for content in cut.chain([zeroed]) {
        fs::write(&path, content).unwrap();
        let backend = Backend::embedded(dir.path()).unwrap();
        write(&backend, "duely.journal.0", 0, 9..10).await;
        let records = read(&mut *backend.topics.reader("duely.journal.0", 0).unwrap(), 3);
        assert_eq!(numbers(&records), [0, 1, 9]);
    }
}

#[tokio::test]
async fn damage_before_the_tail_is_refused_and_nothing_is_cut() {
    let dir = tempfile::tempdir().unwrap();
    let (path, whole) = three_records(dir.path()).await;
    for index in whole.len() - 2 * RECORD_BYTES..whole.len() - RECORD_BYTES {
        let mut content = whole.clone();
        content[index] ^= 1;
        fs::write(&path, &content).unwrap();
        let cause = "the record at offset 1 is damaged".into();
        assert_eq!(
            Backend::embedded(dir.path()).err(),
            Some(Error::Storage { path: path.clone(), cause })
        );
        assert_eq!(fs::read(&path).unwrap(), content);
    }
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let (path, mut content) = three_records(dir.path()).await;
    content[8] = 2;
    fs::write(path, content).unwrap();
    let error = Backend::embedded(dir.path()).unwrap_err().to_string();
    assert!(error.contains("format 2, which needs a newer release"), "{error}");
}

#[tokio::test]
async fn trimming_frees_disk_and_it_and_commits_outlast_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let size = || segments(dir.path()).iter().map(|p| p.metadata().unwrap().len()).sum::<u64>();
    let backend = Backend::embedded(dir.path()).unwrap();
    let (journal, queue) = (journal(&backend).await, queue(&backend, 2).await);
    for _ in 0..20 {
        backend.topics.writer().unwrap().send(&journal, 0, &vec![0; MAX_MESSAGE_BYTES]).unwrap();
    }
    backend.topics.trim(&journal, 17).await.unwrap();
    assert!(size() < 6_000_000, "{} bytes are left", size());
    write(&backend, &queue, 1, 0..3).await;
    TestMember::join(&backend, &queue).member.commit(1, 2);
    drop(backend);

    let backend = Backend::embedded(dir.path()).unwrap();
    assert_eq!(backend.topics.offsets(&journal).await, Ok(Offsets { start: 17, end: 20 }));
    assert_eq!(read(&mut *backend.topics.reader(&journal, 17).unwrap(), 3).len(), 3);
    assert_eq!(TestMember::join(&backend, &queue).take(1), [2]);
    backend.topics.trim(&journal, 20).await.unwrap();
    assert!(size() < 100);
    drop(backend);

    let backend = Backend::embedded(dir.path()).unwrap();
    assert_eq!(backend.topics.offsets(&journal).await, Ok(Offsets { start: 20, end: 20 }));
}
