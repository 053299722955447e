//! Adds to an attempt's record what the journal says elsewhere, or cannot say yet.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use duely_proto::store::TaskSettled;
use duely_proto::time::duration;
use prost::Message;
use rusqlite::Connection;

use super::changes::Change;
use crate::error::Fault;
use crate::lock;

/// Waits that no batch has come for were never committed, or the index is stuck.
const MOST_WAITS: usize = 100_000;

/// The waits for a CPU that this master has seen as leader, by their attempts' `log_id`, while the
/// journal's format has no field for them.
#[derive(Default)]
pub(crate) struct CpuWaits {
    waits: Mutex<HashMap<u64, i64>>,
    /// Spares the later formats, which never have one, the lock.
    has_any: AtomicBool,
}

impl CpuWaits {
    pub fn add(&self, log_id: u64, wait_us: i64) {
        let mut waits = lock(&self.waits);
        if waits.len() >= MOST_WAITS {
            tracing::warn!(
                attempts = waits.len(),
                "history is far behind, so latency will not show these attempts' waits for a CPU"
            );
            waits.clear();
        }
        waits.insert(log_id, wait_us);
        self.has_any.store(true, Relaxed);
    }

    /// Gives these attempts their waits. It is only for the figures in memory: a stored run is the
    /// same on every master.
    fn give(&self, changes: &mut [Change]) {
        if !self.has_any.load(Relaxed) {
            return;
        }
        let mut waits = lock(&self.waits);
        for change in changes {
            if let Change::Settled(TaskSettled { attempt: Some(attempt), .. }, _) = change {
                attempt.cpu_wait = attempt.cpu_wait.or(waits.remove(&attempt.log_id).map(duration));
            }
        }
        self.has_any.store(!waits.is_empty(), Relaxed);
    }
}

/// The rows of `detached`, once they have been read.
#[derive(Default)]
pub(super) struct Amender(Option<HashSet<(i64, i64)>>);

impl Amender {
    pub fn amend(
        &mut self,
        db: &Connection,
        waits: &CpuWaits,
        changes: &mut [Change],
    ) -> Result<(), Fault> {
        let detached = match &mut self.0 {
            Some(detached) => detached,
            unread => {
                let mut query = db.prepare("SELECT run, task FROM detached")?;
                let rows = query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
                unread.insert(rows.collect::<Result<_, _>>()?)
            }
        };
        for change in changes.iter_mut() {
            match change {
                Change::Detached(event) if event.leaves_worker => {
                    let task = (event.run as i64, event.task as i64);
                    db.prepare_cached("REPLACE INTO detached VALUES (?, ?)")?.execute(task)?;
                    detached.insert(task);
                }
                Change::Settled(settled, body) => {
                    let task = (settled.run as i64, settled.task as i64);
                    let has_left = !detached.is_empty() && detached.remove(&task);
                    if has_left {
                        db.prepare_cached("DELETE FROM detached WHERE run = ? AND task = ?")?
                            .execute(task)?;
                    }
                    let Some(attempt) = &mut settled.attempt else { continue };
                    if has_left {
                        attempt.left_worker = true;
                        *body = settled.encode_to_vec().into();
                    }
                }
                _ => {}
            }
        }
        waits.give(changes);
        Ok(())
    }
}
