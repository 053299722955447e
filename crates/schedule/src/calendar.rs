//! The days on which a schedule may fire.

/// A calendar of excluded weekdays and dates, with extra working days. Dates are days since
/// 1970-01-01.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Days {
    excluded_weekdays: u8,
    excluded: Box<[i32]>,
    included: Box<[i32]>,
}

impl Days {
    /// Bit 0 of `excluded_weekdays` is Sunday. An `included` date overrides both exclusions.
    pub fn new(excluded_weekdays: u8, mut excluded: Vec<i32>, mut included: Vec<i32>) -> Days {
        excluded.sort_unstable();
        included.sort_unstable();
        Days { excluded_weekdays, excluded: excluded.into(), included: included.into() }
    }

    /// Whether a schedule may fire on this date.
    pub fn allows(&self, day: i64) -> bool {
        let listed = |days: &[i32]| days.binary_search_by_key(&day, |&day| day.into()).is_ok();
        // 1970-01-01 was a Thursday.
        let weekday_is_open = self.excluded_weekdays & (1 << (day + 4).rem_euclid(7)) == 0;
        listed(&self.included) || (weekday_is_open && !listed(&self.excluded))
    }

    /// Whether only the weekday decides, from this date on.
    pub fn is_weekly_from(&self, day: i64) -> bool {
        let last = self.excluded.last().max(self.included.last());
        last.is_none_or(|&last| i64::from(last) < day)
    }
}
