//! Small indexes of the unfinished maps alone, for as long as history is far behind.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use duely_backend::Backend;
use duely_history::History;
use tokio::sync::Mutex;
use tokio::time::sleep;

/// An index that is this far behind may take minutes to come to a map.
const FAR_BEHIND: Duration = Duration::from_secs(1);
/// Each has a thread and a reader. The last begins at the oldest map, and so serves all.
const MOST: usize = 4;
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Its files go once history has caught up, and nobody reads them any more.
pub(crate) struct MapIndex {
    floor: i64,
    pub history: History,
}

pub(super) struct MapIndexes {
    dir: PathBuf,
    backend: Backend,
    partition: u32,
    /// With how many there have been, which names their directories.
    open: Arc<Mutex<(Vec<Arc<MapIndex>>, u64)>>,
}

fn is_far_behind(history: &History) -> bool {
    // On a full disk, a second index would only make it worse.
    history.trouble().is_none() && (history.position() == 0 || history.lag() >= FAR_BEHIND)
}

impl MapIndexes {
    pub fn new(history_dir: &Path, backend: Backend, partition: u32) -> MapIndexes {
        let dir = history_dir.join("maps");
        // What an earlier process left, if anything.
        let _ = std::fs::remove_dir_all(&dir);
        MapIndexes { dir, backend, partition, open: Arc::default() }
    }

    /// One for a run whose items lie after `floor`, or `None` if `history` is the better choice.
    /// No run has items before `oldest`.
    pub async fn find(&self, history: &History, floor: i64, oldest: i64) -> Option<Arc<MapIndex>> {
        if !is_far_behind(history) {
            return None;
        }
        let (open, opened) = &mut *self.open.lock().await;
        let reach = |index: &Arc<MapIndex>| index.history.position().max(index.floor);
        let best = open.iter().filter(|index| index.floor <= floor).max_by_key(|it| reach(it));
        // A new index would begin at `floor`.
        if history.position() >= best.map_or(floor, |best| reach(best).max(floor)) {
            return None;
        }
        if let Some(best) = best.filter(|best| open.len() >= MOST || reach(best) >= floor) {
            return Some(best.clone());
        }
        let floor = if open.len() + 1 >= MOST { oldest } else { floor };
        *opened += 1;
        let (dir, partition) = (self.dir.join(opened.to_string()), self.partition);
        let started = History::start_for_maps(&dir, self.backend.clone(), partition, floor);
        let index = Arc::new(MapIndex { floor, history: started.await? });
        tracing::info!(partition, floor, "history is behind, so maps get an index of their own");
        open.push(index.clone());
        tokio::spawn(retire(self.open.clone(), history.clone(), index.clone(), dir));
        Some(index)
    }
}

async fn retire(
    open: Arc<Mutex<(Vec<Arc<MapIndex>>, u64)>>,
    history: History,
    index: Arc<MapIndex>,
    dir: PathBuf,
) {
    while is_far_behind(&history) {
        sleep(LOOK_EVERY).await;
    }
    open.lock().await.0.retain(|other| !Arc::ptr_eq(other, &index));
    while Arc::strong_count(&index) > 1 {
        sleep(LOOK_EVERY).await;
    }
    index.history.stop().await;
    if let Err(error) = tokio::fs::remove_dir_all(&dir).await {
        tracing::warn!(dir = %dir.display(), %error, "could not delete an index of maps");
    }
}
