//! Drops from Kafka what no master will need again.
//!
//! Everything is measured from the second-newest verified snapshot, so that a master can still
//! start if the newest turns out to be unsound.

use duely_backend::Result;

use super::Shared;
use super::catalog::Catalog;

const MAX_POINTS: usize = 512;

#[derive(Default)]
pub(super) struct Trimmer {
    /// Rising offsets at which history has allowed the journal to be cut. Each is the start of a
    /// batch that counted, which is where a reader of a trimmed journal must begin.
    points: Vec<u64>,
    /// How far the journal, results, submit and snapshots have been trimmed.
    done: [u64; 4],
}

impl Trimmer {
    pub fn remember(&mut self, point: Option<u64>) {
        let Some(point) = point.filter(|point| self.points.last() < Some(point)) else { return };
        if self.points.len() == MAX_POINTS {
            self.points = self.points.iter().copied().step_by(2).collect();
        }
        self.points.push(point);
    }

    /// The furthest cut that keeps everything from `needed` on.
    fn cut(&mut self, needed: u64) -> Option<u64> {
        let last = self.points.partition_point(|point| *point <= needed).checked_sub(1)?;
        self.points.drain(..last);
        self.points.first().copied()
    }

    /// `items` is the offset of the oldest map items that an unfinished run needs. The last
    /// argument is how far `results` and `submit` have been read, which is less than a snapshot
    /// says once the topic has been made anew.
    pub async fn pass(
        &mut self,
        shared: &Shared,
        catalog: &Catalog,
        items: Option<u64>,
        [results, submit]: [u64; 2],
    ) -> Result<()> {
        let mut kept = catalog.newest_first();
        let (Some(newest), Some(second)) = (kept.next(), kept.next()) else { return Ok(()) };
        let (backend, p) = (shared.backend(), shared.number);
        let journal = self.cut(second.journal_offset.min(items.unwrap_or(u64::MAX)));
        let cuts = [
            (backend.names.journal(p), journal.unwrap_or(0)),
            (backend.names.results(p), second.results_offset.min(results)),
            (backend.names.submit(p), second.submit_offset.min(submit)),
            (backend.names.snapshots(p), second.chunks.start.min(newest.chunks.start)),
        ];
        for ((topic, before), done) in cuts.into_iter().zip(&mut self.done) {
            if before != *done {
                backend.topics.trim(&topic, before).await?;
                tracing::debug!(topic, before, "trimmed");
                *done = before;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_journal_is_cut_only_at_an_allowed_point_below_what_is_needed() {
        let mut trimmer = Trimmer::default();
        for point in [Some(10), None, Some(10), Some(20), Some(30)] {
            trimmer.remember(point);
        }
        assert_eq!(
            [9, 10, 29, 99].map(|needed| trimmer.cut(needed)),
            [None, Some(10), Some(20), Some(30)]
        );
    }

    #[test]
    fn a_long_wait_for_snapshots_keeps_the_points_bounded() {
        let mut trimmer = Trimmer::default();
        (1..=10_000).for_each(|point| trimmer.remember(Some(point)));
        assert!(trimmer.points.len() <= MAX_POINTS);
        assert_eq!((trimmer.cut(1), trimmer.cut(10_000)), (Some(1), Some(10_000)));
    }
}
