//! What Kafka may drop, because no master will need it again.
//!
//! Everything is measured from the second-newest verified snapshot, so that a master can still
//! start if the newest turns out to be unsound.

use crate::state::State;

const MOST_POINTS: usize = 512;

/// One offset in each of a partition's topics that are trimmed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TopicOffsets {
    pub journal: u64,
    pub results: u64,
    pub submit: u64,
    pub snapshots: u64,
}

impl TopicOffsets {
    /// What the committed state still needs, whatever the snapshots say: the items of unfinished
    /// maps, and the input that it has not read. A topic that was made anew has been read less far
    /// than a snapshot says.
    pub fn needed_by(committed: &State) -> TopicOffsets {
        TopicOffsets {
            journal: committed.items_offset().map_or(u64::MAX, |offset| offset as u64),
            results: committed.results_offset as u64,
            submit: committed.submit_offset as u64,
            snapshots: u64::MAX,
        }
    }
}

/// Decides where a partition's topics are cut.
#[derive(Debug, Default)]
pub struct Trimmer {
    /// Rising offsets at which history has allowed the journal to be cut. Each is the start of a
    /// batch that counted, which is where a reader of a trimmed journal must begin.
    points: Vec<u64>,
}

impl Trimmer {
    /// History no longer needs the journal before this offset.
    pub fn allow(&mut self, point: u64) {
        if self.points.last().is_some_and(|last| *last >= point) {
            return;
        }
        if self.points.len() == MOST_POINTS {
            self.points = self.points.iter().copied().step_by(2).collect();
        }
        self.points.push(point);
    }

    /// The first offset that each topic must keep, or `None` while there are not two snapshots.
    ///
    /// `snapshots` gives the verified ones, newest first, each as the offsets from which a master
    /// that starts on it would read.
    pub fn cuts(
        &mut self,
        needed: TopicOffsets,
        snapshots: impl IntoIterator<Item = TopicOffsets>,
    ) -> Option<TopicOffsets> {
        let mut snapshots = snapshots.into_iter();
        let (newest, second) = (snapshots.next()?, snapshots.next()?);
        Some(TopicOffsets {
            journal: self.point_before(second.journal.min(needed.journal)).unwrap_or(0),
            results: second.results.min(needed.results),
            submit: second.submit.min(needed.submit),
            snapshots: second.snapshots.min(newest.snapshots),
        })
    }

    /// The furthest cut that keeps everything from `needed` on.
    fn point_before(&mut self, needed: u64) -> Option<u64> {
        let last = self.points.partition_point(|point| *point <= needed).checked_sub(1)?;
        self.points.drain(..last);
        self.points.first().copied()
    }
}

#[cfg(test)]
mod tests {
    use duely_proto::RunId;

    use super::*;

    #[test]
    fn the_journal_is_cut_only_at_an_allowed_point_below_what_is_needed() {
        let mut trimmer = Trimmer::default();
        [10, 10, 20, 30].into_iter().for_each(|point| trimmer.allow(point));
        let cuts = [9, 10, 29, 99].map(|needed| trimmer.point_before(needed));
        assert_eq!(cuts, [None, Some(10), Some(20), Some(30)]);
    }

    #[test]
    fn a_long_wait_for_snapshots_keeps_the_points_bounded() {
        let mut trimmer = Trimmer::default();
        (1..=10_000).for_each(|point| trimmer.allow(point));
        assert!(trimmer.points.len() <= MOST_POINTS);
        assert_eq!(
            (trimmer.point_before(1), trimmer.point_before(10_000)),
            (Some(1), Some(10_000))
        );
    }

    #[test]
    fn the_older_snapshot_unread_input_and_a_maps_items_are_all_kept() {
        let all = |offset| TopicOffsets {
            journal: offset,
            results: offset,
            submit: offset,
            snapshots: offset,
        };
        let mut trimmer = Trimmer::default();
        (1..100).for_each(|point| trimmer.allow(point));
        let mut state = State { results_offset: 90, submit_offset: 3, ..State::default() };
        state.item_offsets.insert((20, RunId(1)));
        assert_eq!(trimmer.cuts(TopicOffsets::needed_by(&state), [all(80)]), None);
        let cuts = trimmer.cuts(TopicOffsets::needed_by(&state), [all(80), all(50), all(10)]);
        assert_eq!(cuts, Some(TopicOffsets { journal: 20, submit: 3, ..all(50) }));
    }
}
