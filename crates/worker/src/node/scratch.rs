//! The volume of `--temp-dir`, when `--temp-size` gives it a size that its disk does not show.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use duely_service::each_file;

use super::room::Room;
use crate::Settings;
use crate::host::lock;

/// A count is good for this many times as long as it took, so that a million files cost no more CPU
/// than ten.
const REST: u32 = 30;
/// The most that one file is taken to cost. A count that took longer was only waiting for the CPU.
const ONE_FILE: Duration = Duration::from_micros(20);

/// The last count of each directory, and until when it is good.
static COUNTS: Mutex<BTreeMap<PathBuf, (u64, Instant)>> = Mutex::new(BTreeMap::new());

pub(crate) fn room(settings: &Settings) -> Option<Room> {
    let (limit, dir) = (settings.temp_size?, settings.temp_dir());
    let (mut counts, began) = (lock(&COUNTS), Instant::now());
    if let Some((used, _)) = counts.get(&dir).filter(|(_, until)| began < *until) {
        return Some(Room { limit, used: *used });
    }
    let (mut used, mut cost) = (0, ONE_FILE);
    each_file(&dir, |_, _, bytes| (used, cost) = (used + bytes, cost + ONE_FILE));
    counts.insert(dir, (used, began + REST * cost.min(began.elapsed())));
    Some(Room { limit, used })
}

/// Has the next look count again, after files were deleted.
pub(crate) fn forget(settings: &Settings) {
    lock(&COUNTS).remove(&settings.temp_dir());
}

/// Deletes all that attempts have left in the volume. None may be running.
pub(crate) fn clear(settings: &Settings) {
    let (dir, mut paths, mut bytes) = (settings.temp_dir(), Vec::new(), 0);
    each_file(&dir, |path, found, size| {
        // Some tools leave directories that their owner cannot write to.
        if found.is_dir() {
            let _ = std::fs::set_permissions(path, Permissions::from_mode(0o700));
        }
        paths.push((path.to_owned(), found.is_dir(), size));
    });
    for (path, is_dir, size) in paths.into_iter().rev() {
        let removed = if is_dir { std::fs::remove_dir(path) } else { std::fs::remove_file(path) };
        bytes += removed.map_or(0, |()| size);
    }
    forget(settings);
    if bytes > 0 {
        let (dir, mib) = (dir.display(), bytes.div_ceil(1 << 20));
        tracing::warn!(%dir, mib, "deleted what earlier attempts left in --temp-dir, to make room");
    }
}
