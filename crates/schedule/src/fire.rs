//! From wall-clock matches to instants: the daylight-saving rules.
//!
//! When clocks go forward, the matches inside the gap fire once, at the transition. When they go
//! back, a fixed time fires in the first pass only, and an expression with `*`, a range or a step
//! in a time field fires in both. Spring's dialect only follows the wall clock, as Spring does: it
//! fires for no gap, and in both passes.

use crate::zone::Stretch;
use crate::{Cron, DAY_SECONDS, END_OF_TIME, SECOND, Zone};

impl Cron {
    /// The first instant strictly after `after`, and not before 1970.
    pub fn next_after(&self, zone: &Zone, after: i64) -> Option<i64> {
        let mut from = second_after(after);
        while from * SECOND <= END_OF_TIME {
            let stretch = zone.stretch(from);
            if from == stretch.start && self.matches_in_gap(&stretch) {
                return Some(from * SECOND);
            }
            match self.first_from(self.past_repeat(&stretch, from) + stretch.offset) {
                Some(wall) if wall - stretch.offset < stretch.end => {
                    return Some((wall - stretch.offset) * SECOND).filter(|&at| at <= END_OF_TIME);
                }
                // With no match ahead, only a clock that goes back soon can meet one again.
                None if stretch.end > from + DAY_SECONDS => return None,
                _ => from = stretch.end,
            }
        }
        None
    }

    /// How many instants lie in `(after, until]`, and the last of them. The cost grows with the
    /// days in the range, not with the instants.
    pub fn count_between(&self, zone: &Zone, after: i64, until: i64) -> (u64, Option<i64>) {
        let (mut from, end) = (second_after(after), second_after(until));
        let (mut count, mut last) = (0, None);
        while from < end {
            let stretch = zone.stretch(from);
            if from == stretch.start && self.matches_in_gap(&stretch) {
                (count, last) = (count + 1, Some(from));
                from += 1;
            }
            let to = stretch.end.min(end);
            from = self.past_repeat(&stretch, from);
            let (more, wall) = self.count_in(from + stretch.offset, to + stretch.offset);
            count += more;
            last = wall.map(|wall| wall - stretch.offset).or(last);
            from = to;
        }
        (count, last.map(|second| second * SECOND))
    }

    /// Whether a time of day that it names fires twice when the zone's clocks go back.
    pub fn fires_twice_in(&self, zone: &Zone) -> bool {
        // The zone's present rules run on into the far future: here, two changes in the year 2100.
        let first = zone.stretch(4_102_444_800);
        let stretches = [zone.stretch(first.end.min(END_OF_TIME / SECOND)), first];
        self.both_passes
            && stretches.iter().filter(|it| it.offset < it.offset_before).any(|stretch| {
                let hour = (stretch.start + stretch.offset).rem_euclid(DAY_SECONDS) / 3600;
                self.hours >> hour & 1 == 1
            })
    }

    fn matches_in_gap(&self, stretch: &Stretch) -> bool {
        let gap = stretch.start + stretch.offset_before..stretch.start + stretch.offset;
        self.fires_for_gap
            && !gap.is_empty()
            && self.first_from(gap.start).is_some_and(|wall| gap.contains(&wall))
    }

    /// Moves `from` past the repeated time at a stretch's start, if it is not to fire again.
    fn past_repeat(&self, stretch: &Stretch, from: i64) -> i64 {
        if self.both_passes {
            return from;
        }
        from.max(stretch.start + (stretch.offset_before - stretch.offset))
    }
}

fn second_after(at: i64) -> i64 {
    at.clamp(-1, END_OF_TIME).div_euclid(SECOND) + 1
}
