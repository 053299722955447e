//! Cron expressions, time zones and calendars. Times are Unix microseconds; there is no clock.
//!
//! The cron engine is written on jiff rather than taken from a cron library, for three reasons.
//! Firing depends on exact daylight-saving rules and on `L-n`, `L-nW` and Vixie's day rule, whose
//! meaning must not change with a dependency's release. A leader holds a million expressions, so
//! one is a few bit sets. And after downtime the missed instants are counted, not enumerated.
//!
//! ```
//! use duely_schedule::{Cron, Dialect, Zone};
//!
//! let cron = Cron::parse("30 2 * * MON-FRI", Dialect::Unix)?;
//! assert_eq!(cron.describe(), "at 02:30 on Monday to Friday");
//! assert_eq!(cron.next_after(&Zone::named("utc")?, 0), Some(9_000_000_000));
//! # Ok::<(), duely_schedule::Error>(())
//! ```

mod calendar;
mod cron;
mod describe;
mod error;
mod field;
mod fire;
mod grammar;
mod parse;
mod warnings;
mod zone;

pub use calendar::Days;
pub use cron::{Cron, Dialect};
pub use error::Error;
pub use zone::Zone;

const SECOND: i64 = 1_000_000;
const DAY_SECONDS: i64 = 86_400;

/// Nothing fires after this time, the last second of the year 9998.
pub const END_OF_TIME: i64 = 253_370_764_799 * SECOND;

/// The positions of the set bits, rising.
fn bits(set: impl Into<u64>) -> impl Iterator<Item = u32> + Clone {
    let rest = std::iter::successors(Some(set.into()), |set| Some(set & set.wrapping_sub(1)));
    rest.take_while(|&set| set != 0).map(u64::trailing_zeros)
}
