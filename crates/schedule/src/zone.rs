//! Time zones, seen as stretches of time with one offset.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use crate::{DAY_SECONDS, END_OF_TIME, Error, SECOND};

/// The built-in database, not the machine's: masters of one release agree on every instant, and a
/// lookup reads no file.
static DATABASE: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// An IANA time zone. It is one pointer, and cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zone(TimeZone);

/// The time from one transition to the next, in Unix seconds.
pub(crate) struct Stretch {
    pub start: i64,
    pub end: i64,
    pub offset: i64,
    /// The offset until `start`.
    pub offset_before: i64,
}

impl Zone {
    /// Coordinated Universal Time.
    pub const UTC: Zone = Zone(TimeZone::UTC);

    /// Looks a zone up by its IANA name, in any letter case.
    pub fn named(name: &str) -> Result<Zone, Error> {
        let name = name.trim();
        if name.eq_ignore_ascii_case("UTC") {
            return Ok(Zone::UTC);
        }
        match DATABASE.get(name) {
            Ok(zone) if !zone.is_unknown() => Ok(Zone(zone)),
            _ => {
                let name: String = name.chars().take(64).collect();
                Err(Error::UnknownZone { suggestion: suggest(&name), name })
            }
        }
    }

    /// The name as the database spells it.
    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// The zone as jiff's type, for showing and reading local times.
    pub fn time_zone(&self) -> &TimeZone {
        &self.0
    }

    /// The local date at `at`, in days since 1970-01-01, and the next time at which it may differ:
    /// the coming midnight or change of offset.
    pub fn day_at(&self, at: i64) -> (i64, i64) {
        let second = at.clamp(0, END_OF_TIME) / SECOND;
        let stretch = self.stretch(second);
        let day = (second + stretch.offset).div_euclid(DAY_SECONDS);
        (day, ((day + 1) * DAY_SECONDS - stretch.offset).min(stretch.end) * SECOND)
    }

    pub(crate) fn stretch(&self, second: i64) -> Stretch {
        let mut stretch = Stretch { start: i64::MIN, end: i64::MAX, offset: 0, offset_before: 0 };
        if let Ok(offset) = self.0.to_fixed_offset() {
            stretch.offset = offset.seconds().into();
            stretch.offset_before = stretch.offset;
            return stretch;
        }
        let offset_at = |second| i64::from(self.0.to_offset(timestamp(second)).seconds());
        stretch.offset = offset_at(second);
        stretch.offset_before = stretch.offset;
        if let Some(last) = self.0.preceding(timestamp(second + 1)).next() {
            stretch.start = last.timestamp().as_second();
            stretch.offset_before = offset_at(stretch.start - 1);
        }
        if let Some(next) = self.0.following(timestamp(second)).next() {
            stretch.end = next.timestamp().as_second();
        }
        stretch
    }
}

/// Callers stay between the year 1800 and `END_OF_TIME`, well within jiff's range.
pub(crate) fn timestamp(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(Timestamp::MAX)
}

/// The zone whose name or city is closest to `name`.
fn suggest(name: &str) -> Option<String> {
    let name = name.to_lowercase().replace(' ', "_");
    let city = |name: &str| name.rsplit('/').next().unwrap_or_default().to_owned();
    // `UTC+8` is one letter from `Etc/GMT+8`, whose sign means the opposite.
    if name.contains(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let scored = DATABASE.available().map(|zone| {
        let known = zone.as_str().to_lowercase();
        let by_city = strsim::damerau_levenshtein(&city(&name), &city(&known));
        (by_city, strsim::damerau_levenshtein(&name, &known), zone.as_str().to_owned())
    });
    let (distance, _, zone) = scored.min()?;
    (distance <= city(&name).len() / 4).then_some(zone)
}
