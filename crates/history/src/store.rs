//! One SQLite file: opening it, reading it from the blocking pool, and throwing it away.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use duely_backend::Record;
use duely_proto::fence::Position;
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use tokio::sync::{RwLock, watch};

use crate::error::{Error, Fault, Result};
use crate::lock;

/// How many queries run at once. The rest wait their turn.
const READERS: u32 = 4;
/// How many free pages one step gives back to the file system.
const SHRINK_STEP: i64 = 256;

const META: &str = "
    CREATE TABLE cursor (
        id INTEGER PRIMARY KEY, offset INTEGER, checksum INTEGER,
        epoch INTEGER, barrier INTEGER, sequence INTEGER);
    CREATE TABLE opened (boot TEXT);";

/// How far a file has read its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub position: Position,
    /// Of the record just before the position, to tell that the topic is still the same one.
    pub checksum: u32,
}

pub(crate) struct Store {
    pub path: PathBuf,
    /// Queries share it; whoever replaces the file has it alone.
    gate: Arc<RwLock<()>>,
    idle: Mutex<Vec<Connection>>,
    /// Whether the writer has checked the file, so that queries may use it.
    usable: watch::Sender<bool>,
    /// What a query found wrong, for the writer to act on.
    damage: Mutex<Option<String>>,
}

impl Store {
    pub fn new(path: PathBuf) -> Arc<Store> {
        Arc::new(Store {
            path,
            gate: Arc::new(RwLock::with_max_readers((), READERS)),
            idle: Mutex::default(),
            usable: watch::Sender::new(false),
            damage: Mutex::default(),
        })
    }

    /// Opens the file for its one writer, and creates it if need be. `added` brings a file of an
    /// earlier version up to this one.
    pub fn open(&self, version: i64, schema: &str, added: &str) -> Result<Connection, Fault> {
        self.path.parent().map(std::fs::create_dir_all).transpose()?;
        let db = Connection::open(&self.path)?;
        db.set_prepared_statement_cache_capacity(96);
        let found = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        match found {
            0 => db.execute_batch(&format!(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
                 BEGIN; {META} {schema} PRAGMA user_version = {version}; COMMIT;"
            ))?,
            _ if found == version => {}
            1.. if found < version => db.pragma_update(None, "user_version", version)?,
            _ => return Err(Fault::Damaged(format!("it has version {found}, not {version}"))),
        }
        // Nothing is synced while the file is open, so a machine that went down may have torn it
        // in ways that SQLite cannot see. The mark that tells is itself synced.
        let opened: Option<String> =
            db.query_row("SELECT boot FROM opened", [], |row| row.get(0)).optional()?;
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        match opened {
            Some(then) if then != boot => {
                return Err(Fault::Damaged("the machine went down while it was open".into()));
            }
            Some(_) => {}
            None => drop(db.execute("INSERT INTO opened VALUES (?)", [boot])?),
        }
        db.execute_batch(
            "PRAGMA synchronous = OFF; PRAGMA cache_size = -16384;
             PRAGMA wal_autocheckpoint = 4096; PRAGMA journal_size_limit = 33554432;",
        )?;
        db.execute_batch(added)?;
        self.usable.send_replace(true);
        Ok(db)
    }

    /// Makes the file durable, and marks it as closed in good order.
    pub fn close(&self, db: Connection) -> Result<(), Fault> {
        db.execute_batch("PRAGMA synchronous = FULL; PRAGMA wal_checkpoint(FULL);")?;
        db.execute_batch("DELETE FROM opened; PRAGMA wal_checkpoint(TRUNCATE);")?;
        lock(&self.idle).clear();
        Ok(())
    }

    /// Deletes the file, once no query uses it. The writer has closed its own connection.
    pub fn discard(&self) -> Result<(), Fault> {
        self.usable.send_replace(false);
        let _alone = self.gate.blocking_write();
        lock(&self.idle).clear();
        *lock(&self.damage) = None;
        for file in self.files() {
            match std::fs::remove_file(file) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }

    /// Fails if a query has found the file damaged.
    pub fn check(&self) -> Result<(), Fault> {
        lock(&self.damage).take().map_or(Ok(()), |cause| Err(Fault::Damaged(cause)))
    }

    pub fn disk_bytes(&self) -> u64 {
        self.files().iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
    }

    fn files(&self) -> [PathBuf; 3] {
        ["db-shm", "db-wal", "db"].map(|extension| self.path.with_extension(extension))
    }

    /// Gives a file that is being opened a few seconds. It may still not be open afterwards.
    pub async fn wait_until_open(&self) {
        let mut usable = self.usable.subscribe();
        drop(tokio::time::timeout(crate::PATIENCE, usable.wait_for(|usable| *usable)).await);
    }

    /// Runs a query on the blocking pool, against one snapshot of the file.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        operation: &'static str,
        query: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        let unavailable = move |cause| Error::Unavailable { operation, cause };
        self.wait_until_open().await;
        let permit = self.gate.clone().read_owned().await;
        if !*self.usable.borrow() {
            return Err(unavailable("this master's history index is not open".into()));
        }
        let store = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            store.query(query).map_err(|fault| match fault {
                Fault::Damaged(cause) => {
                    *lock(&store.damage) = Some(cause);
                    unavailable("this master's history index is damaged, and being rebuilt".into())
                }
                other => unavailable(other.to_string()),
            })
        });
        task.await.map_err(|error| unavailable(error.to_string()))?
    }

    fn query<T>(&self, query: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T, Fault> {
        let idle = lock(&self.idle).pop();
        let mut db = idle.map_or_else(|| self.open_to_read(), Ok)?;
        let answer = query(&*db.transaction()?)?;
        lock(&self.idle).push(db);
        Ok(answer)
    }

    /// A connection that sees the file as it is now, for as long as it is kept. It blocks.
    pub fn hold(&self) -> Result<Connection, Fault> {
        let _shared = self.gate.blocking_read();
        if !*self.usable.borrow() {
            return Err(Fault::Passing("this master's history index is not open".into()));
        }
        let db = self.open_to_read()?;
        db.execute_batch("BEGIN")?;
        // A transaction takes its view at its first read.
        Cursor::load(&db)?;
        Ok(db)
    }

    fn open_to_read(&self) -> rusqlite::Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        Connection::open_with_flags(&self.path, flags)
    }
}

impl Cursor {
    /// Whether this is the record just before the position.
    pub fn follows(&self, record: &Record) -> bool {
        self.position.offset == record.offset as i64 + 1
            && self.checksum == crc32fast::hash(&record.payload)
    }

    pub fn load(db: &Connection) -> Result<Option<Cursor>, Fault> {
        let sql = "SELECT offset, checksum, epoch, barrier, sequence FROM cursor";
        let cursor = db.query_row(sql, [], |row| {
            let unsigned = |column| row.get::<_, i64>(column).map(i64::cast_unsigned);
            let (epoch, barrier, sequence) = (unsigned(2)?, unsigned(3)?, unsigned(4)?);
            let position = Position { offset: row.get(0)?, epoch, barrier, sequence };
            Ok(Cursor { position, checksum: row.get(1)? })
        });
        Ok(cursor.optional()?)
    }

    pub fn save(&self, db: &Connection) -> Result<(), Fault> {
        let Position { offset, epoch, barrier, sequence } = self.position;
        db.prepare_cached("REPLACE INTO cursor VALUES (0, ?, ?, ?, ?, ?)")?.execute((
            offset,
            self.checksum,
            epoch as i64,
            barrier as i64,
            sequence as i64,
        ))?;
        Ok(())
    }
}

/// Gives some free pages back to the file system, and tells whether more could be.
///
/// A file that is purged as fast as it fills uses its free pages again, so a few are left alone.
pub(crate) fn shrink(db: &Connection) -> Result<bool, Fault> {
    let count = |pragma| db.pragma_query_value(None, pragma, |row| row.get::<_, i64>(0));
    let spare = count("page_count")? / 16 + 16;
    let free = count("freelist_count")?;
    if free <= spare {
        return Ok(false);
    }
    // The pragma frees one page for each row that is stepped to.
    db.pragma(None, "incremental_vacuum", SHRINK_STEP, |_| Ok(()))?;
    let more = free - SHRINK_STEP > spare;
    if !more {
        truncate_wal(db)?;
    }
    Ok(more)
}

/// The bytes of the pages that hold rows.
pub(crate) fn live_bytes(db: &Connection) -> Result<u64, Fault> {
    let count = |pragma| db.pragma_query_value(None, pragma, |row| row.get::<_, i64>(0));
    Ok(((count("page_count")? - count("freelist_count")?) * count("page_size")?) as u64)
}

/// Only a checkpoint shortens the files. One that meets a reader is left to the next time.
pub(crate) fn truncate_wal(db: &Connection) -> Result<(), Fault> {
    db.busy_timeout(std::time::Duration::ZERO)?;
    let outcome = db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    db.busy_timeout(crate::PATIENCE)?;
    Ok(outcome?)
}
