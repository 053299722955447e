//! Keeps `--data-dir` within `--data-size`, a limit that its disk does not show.

use std::path::PathBuf;
use std::time::Duration;

use duely_history::Space;

use crate::Master;

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// From this part of the size on, the oldest output makes way.
const CROWDED: f64 = 0.8;
/// From this part on, history stands still. The rest is for what is written between two looks, and
/// for deleting, which takes room too.
const FULL: f64 = 0.9;

pub(crate) async fn watch(master: Master, dir: PathBuf, size: u64) {
    loop {
        let (master, dir) = (master.clone(), dir.clone());
        let _ = tokio::task::spawn_blocking(move || look(&master, &dir, size)).await;
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

fn look(master: &Master, dir: &std::path::Path, size: u64) {
    let histories = || master.partitions().iter().map(|partition| partition.history());
    let used = duely_service::dir_size(dir) as f64;
    let logs: u64 = histories().map(|history| history.stats().log_bytes).sum();
    let excess = used - CROWDED * size as f64;
    // Each partition gives up the same part of its output.
    let kept = (1. - excess / logs.max(1) as f64).max(0.);
    for history in histories() {
        let log_bytes = (excess > 0.).then(|| (kept * history.stats().log_bytes as f64) as u64);
        let full = (used >= FULL * size as f64).then(|| {
            let (used, size) = (used as u64 >> 20, size >> 20);
            format!("--data-dir holds {used} MiB, too near its --data-size of {size} MiB")
        });
        history.set_space(Space { log_bytes, full });
    }
}
