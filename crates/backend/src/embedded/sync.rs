//! Getting a log's records onto the disk, without holding up those who append to it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::{Error, Result, lock};

/// A segment that is being written to.
pub(super) struct SegmentFile {
    pub(super) file: File,
    path: PathBuf,
    /// The offset below which records are on the disk, or why that will never be known: after a
    /// failed sync the kernel may drop the pages, and report the next sync as a success.
    synced: Mutex<Result<u64>>,
}

impl SegmentFile {
    /// Whatever the file holds may be only in the page cache, left by a process that was killed.
    pub(super) fn new(file: File, path: PathBuf) -> Arc<Self> {
        Arc::new(Self { file, path, synced: Mutex::new(Ok(0)) })
    }
}

/// The end of a log at one moment. Earlier segments than the last are on the disk already.
pub(super) struct Written {
    pub(super) segment: Arc<SegmentFile>,
    pub(super) end: u64,
}

impl Written {
    /// Returns when every record below `offset` is on the disk. One sync serves all that is written.
    pub(super) fn sync_to(&self, offset: u64) -> Result<()> {
        let SegmentFile { file, path, synced } = &*self.segment;
        let mut synced = lock(synced);
        if synced.clone()? < offset {
            *synced = file.sync_data().map(|()| self.end).map_err(|error| {
                Error::storage(path, format!("{error}; mend the disk, and start Duely again"))
            });
        }
        synced.clone().map(drop)
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.sync_to(self.end)
    }
}

/// Creates a directory and its parents so that they outlast a power cut.
pub(super) fn create_dirs(dir: &Path) -> std::io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let missing = dir.ancestors().take_while(|it| !it.exists()).count();
    std::fs::create_dir_all(&dir)?;
    dir.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}
