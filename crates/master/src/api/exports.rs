//! The backups that this master is writing out, one partition's part at a time.
//!
//! Each has a thread that stays a record ahead of its reader, and ends when that goes quiet.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use duely_core::{Snapshot, backup_records};
use duely_history::Export;
use duely_proto::backup;
use duely_proto::store::BackupRecord;
use duely_proto::v1::BackupPart;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::error::Result;

/// A part whose reader has asked for nothing for this long is given up.
const PATIENCE: Duration = Duration::from_secs(60);
/// Each holds an old state in memory, and keeps the index's write-ahead log from being shortened.
const AT_ONCE: usize = 4;

/// A record as it stands in the file.
#[derive(Clone)]
pub(super) struct Encoded {
    pub index: u64,
    pub bytes: Vec<u8>,
    pub is_last: bool,
}

/// Of a backup and a partition.
type Key = (u64, u32);
type SharedReader = Arc<tokio::sync::Mutex<Reader>>;

struct Reader {
    records: mpsc::Receiver<Result<Encoded>>,
    /// Kept in case its answer was lost.
    latest: Option<Encoded>,
}

pub(super) struct Exports {
    /// With the time at which each was last read.
    open: Mutex<HashMap<Key, (SharedReader, Instant)>>,
    turns: Arc<Semaphore>,
}

impl Default for Exports {
    fn default() -> Exports {
        Exports { open: Mutex::default(), turns: Arc::new(Semaphore::new(AT_ONCE)) }
    }
}

/// What a part is written from.
pub(super) struct Source {
    pub part: BackupPart,
    pub snapshot: Snapshot,
    pub history: Export,
    pub _turn: OwnedSemaphorePermit,
}

impl Exports {
    pub fn take_turn(&self) -> Result<OwnedSemaphorePermit> {
        self.turns.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "{AT_ONCE} backups are under way: try again when one is done. One that was cut off \
                 is given up after {PATIENCE:?}"
            ))
        })
    }

    pub fn start(&self, source: Source, stopping: CancellationToken) -> Result<()> {
        let key = (source.part.backup, source.part.partition);
        let (sender, records) = mpsc::channel(1);
        let runtime = Handle::current();
        let send = move |record| {
            let sent = stopping.run_until_cancelled(sender.send_timeout(record, PATIENCE));
            matches!(runtime.block_on(sent), Some(Ok(())))
        };
        let thread = std::thread::Builder::new().name("backup".into());
        (thread.spawn(move || write(source, send)))
            .map_err(|error| Status::internal(format!("cannot start a thread: {error}")))?;
        let reader = Arc::new(Reader { records, latest: None }.into());
        self.open().insert(key, (reader, Instant::now()));
        Ok(())
    }

    /// The next record of a part, or the latest one again. `None` for any other.
    pub async fn read(&self, key: Key, index: u64) -> Result<Option<Encoded>> {
        let gone = || {
            Status::aborted(format!(
                "the backup was interrupted, by a change of leader or a pause of {PATIENCE:?}"
            ))
        };
        let reader = self.open().get_mut(&key).map(|(reader, used)| {
            *used = Instant::now();
            reader.clone()
        });
        let mut reader = reader.ok_or_else(gone)?.lock_owned().await;
        if index == reader.latest.as_ref().map_or(0, |latest| latest.index + 1) {
            reader.latest = Some(reader.records.recv().await.ok_or_else(gone)??);
        }
        Ok(reader.latest.clone().filter(|latest| latest.index == index))
    }

    fn open(&self) -> MutexGuard<'_, HashMap<Key, (SharedReader, Instant)>> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|_, (_, used)| used.elapsed() < PATIENCE);
        open
    }
}

/// `send` says whether the reader is still there.
fn write(source: Source, send: impl Fn(Result<Encoded>) -> bool) {
    duely_service::give_way();
    let Source { part, snapshot, mut history, _turn } = source;
    let (backup, partition, mut index) = (part.backup, part.partition, 0);
    let format = snapshot.state().format().max(backup::FIRST_FORMAT);
    let mut send_record = |record: BackupRecord| {
        let record = BackupRecord { backup, partition, index, ..record };
        index += 1;
        let bytes = backup::encode(format, &record);
        send(Ok(Encoded { index: record.index, bytes, is_last: record.last }))
    };
    let written = history.advance_to(snapshot.position()).and_then(|()| {
        let is_wanted = backup_records(&snapshot, part).all(&mut send_record);
        drop(snapshot);
        if is_wanted {
            history.write(&mut send_record)?;
            send_record(BackupRecord { last: true, ..BackupRecord::default() });
        }
        Ok(())
    });
    if let Err(error) = written {
        send(Err(Status::aborted(error.to_string())));
    }
}
