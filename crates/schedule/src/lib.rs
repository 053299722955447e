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
mod fire;
mod parse;
mod zone;

pub use calendar::Days;
pub use cron::{Cron, Dialect};
pub use zone::Zone;

const SECOND: i64 = 1_000_000;
const DAY_SECONDS: i64 = 86_400;

/// Nothing fires after this time, the last second of the year 9998.
pub const END_OF_TIME: i64 = 253_370_764_799 * SECOND;

/// Why an expression or a zone was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The expression as a whole has the wrong form.
    #[error("{0}")]
    Form(String),
    /// One field is wrong.
    #[error("the {field} field `{text}`: {cause}")]
    Field { field: &'static str, text: String, cause: String },
    /// No date satisfies the expression.
    #[error("the expression never fires: no month that it names has such a day")]
    NeverFires,
    /// The name is not in the time-zone database.
    #[error("unknown time zone `{name}`; {}", match suggestion {
        Some(zone) => format!("did you mean `{zone}`?"),
        None => "use an IANA name such as `Europe/Berlin`".to_owned(),
    })]
    UnknownZone { name: String, suggestion: Option<String> },
}

/// The positions of the set bits, rising.
fn bits(set: impl Into<u64>) -> impl Iterator<Item = u32> + Clone {
    let rest = std::iter::successors(Some(set.into()), |set| Some(set & set.wrapping_sub(1)));
    rest.take_while(|&set| set != 0).map(u64::trailing_zeros)
}
